"""Nested values and Gymnasium spaces as JSON, for files that hold no pickle."""

import string
from typing import Any

import numpy as np
from gymnasium import spaces

from coordination._observations import object_array

_ARRAY_SPACES = {
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
    "Box": ("low", "high"),
}
_LONGEST_TEXT = 10_000


def encode(value: Any, arrays: list[np.ndarray] | None) -> Any:
    """The value as JSON. An array becomes its index in `arrays`, or without that list its text.

    Raises:
        TypeError: For anything but arrays, numbers, text, None and containers of these.
    """
    if value is None:
        return None
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return {"objects": [encode(each, None) for each in value]}
    if isinstance(value, np.ndarray) and arrays is not None:
        arrays.append(value)
        return len(arrays) - 1
    if isinstance(value, np.ndarray | np.generic):
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [value.dtype.str, value.shape, value.tobytes().hex()]}
    if isinstance(value, float):
        return {"float": repr(value)}  # JSON has no infinity.
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, int | str):
        return {"plain": value}
    if isinstance(value, dict) and all(isinstance(name, int | str) for name in value):
        return {"dict": [[name, encode(part, arrays)] for name, part in value.items()]}
    if kind := {tuple: "tuple", list: "list", spaces.GraphInstance: "graph"}.get(type(value), ""):
        return {kind: [encode(part, arrays) for part in value]}
    raise TypeError(f"a {type(value).__name__} cannot be saved without pickle")


def decode(stored: Any, arrays: dict[str, np.ndarray], prefix: str = "") -> Any:
    """The value that `encode` was given. Its nth array is `arrays[f"{prefix}{n}"]`."""
    if not isinstance(stored, dict):
        return None if stored is None else arrays[f"{prefix}{stored}"]
    ((kind, content),) = stored.items()
    if kind in ("array", "scalar"):
        dtype, shape, digits = content
        array = np.frombuffer(bytearray.fromhex(digits), dtype).reshape(shape)
        return array[()] if kind == "scalar" else array
    if kind in ("plain", "float"):
        return content if kind == "plain" else float(content)
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "dict":
        return {name: decode(part, arrays, prefix) for name, part in content}
    builders: dict[str, Any] = {
        "list": list,
        "tuple": tuple,
        "objects": object_array,
        "graph": spaces.GraphInstance._make,
    }
    return builders[kind]([decode(part, arrays, prefix) for part in content])


def encode_space(space: Any) -> dict[str, Any]:
    for kind, names in _ARRAY_SPACES.items():
        if isinstance(space, getattr(spaces, kind)):
            # As text, because JSON has no infinity.
            fields = {name: np.asarray(getattr(space, name)).astype(str).tolist() for name in names}
            return {"kind": kind, "dtype": str(space.dtype), **fields}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "names": list(space), "parts": _encoded(space.values())}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return {"kind": kind, "parts": _encoded(space.spaces)}
    if isinstance(space, spaces.Sequence):
        return {"kind": "Sequence", "stack": space.stack, "parts": _encoded([space.feature_space])}
    if isinstance(space, spaces.Graph):
        return {"kind": "Graph", "parts": _encoded([space.node_space, space.edge_space])}
    if isinstance(space, spaces.Text):
        lengths = [space.min_length, space.max_length]
        return {"kind": "Text", "lengths": lengths, "characters": space.characters}
    if space is not None and space.dtype is not None and space.dtype.kind == "U":
        # A space of text with a class of its own, such as MiniGrid's missions.
        return {"kind": "Text", "lengths": [0, _LONGEST_TEXT], "characters": string.printable}
    return {"kind": "unknown"}


def _encoded(parts: Any) -> list[dict[str, Any]]:
    return [encode_space(part) for part in parts]


def decode_space(stored: dict[str, Any]) -> Any:
    kind = stored["kind"]
    if kind in _ARRAY_SPACES:
        dtype = stored["dtype"] if kind == "Box" else "int64"
        fields = {name: _numbers(stored[name], dtype) for name in _ARRAY_SPACES[kind]}
        if kind in ("Box", "MultiDiscrete"):
            return getattr(spaces, kind)(**fields, dtype=np.dtype(stored["dtype"]).type)
        return getattr(spaces, kind)(**{name: value.tolist() for name, value in fields.items()})
    if kind == "Text":
        shortest, longest = stored["lengths"]
        return spaces.Text(longest, min_length=shortest, charset=stored["characters"])
    if kind == "unknown":
        return spaces.Space()
    parts = [decode_space(part) for part in stored["parts"]]
    if kind == "Dict":
        return spaces.Dict(list(zip(stored["names"], parts, strict=True)))
    if kind == "Sequence":
        return spaces.Sequence(parts[0], stack=stored["stack"])
    if kind == "Graph":
        return spaces.Graph(parts[0], None if type(parts[1]) is spaces.Space else parts[1])
    return {"Tuple": spaces.Tuple, "OneOf": spaces.OneOf}[kind](parts)


def _numbers(text: Any, dtype: str) -> np.ndarray:
    return np.array(text) == "True" if dtype == "bool" else np.array(text).astype(dtype)
