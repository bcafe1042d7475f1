"""Nested values and Gymnasium spaces as JSON, for files that hold no pickle."""

import itertools
import string
from collections.abc import Hashable, Sequence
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
_CONTAINERS = {tuple: "tuple", list: "list", spaces.GraphInstance: "graph"}
_BUILDERS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "objects": object_array,
    "graph": spaces.GraphInstance._make,
}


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
    if isinstance(value, dict):
        return {"dict": [[_encode_key(key), encode(part, arrays)] for key, part in value.items()]}
    if kind := _CONTAINERS.get(type(value), ""):
        return {kind: [encode(part, arrays) for part in value]}
    raise TypeError(f"a {type(value).__name__} cannot be saved without pickle")


def _encode_key(key: Hashable) -> Any:
    return key if isinstance(key, int | str) else encode(key, None)


def _decode_key(stored: Any) -> Any:
    return stored if isinstance(stored, int | str) else decode(stored, {})


def encode_table(table: Any, arrays: list[np.ndarray]) -> Any:
    """As `encode`, for long columns: like values in a list or an object array share one array."""
    if isinstance(table, dict):
        return {"dict": [[_encode_key(k), encode_table(v, arrays)] for k, v in table.items()]}
    if isinstance(table, tuple):
        return {"tuple": [encode_table(part, arrays) for part in table]}
    if isinstance(table, list):
        return {"rows": ["list", _encode_rows(table, arrays)]}
    if isinstance(table, np.ndarray) and table.dtype.hasobject and table.ndim == 1:
        return {"rows": ["objects", _encode_rows(table.tolist(), arrays)]}
    return encode(table, arrays)


def _likeness(value: Any) -> tuple[str, Any]:
    """How a row is stored, and what it has in common with the rows that it is stored with."""
    if value is None or isinstance(value, str | bytes):
        return "each", None
    if isinstance(value, np.generic):
        return "scalars", value.dtype
    if isinstance(value, int | float):
        is_huge = isinstance(value, int) and value.bit_length() > 63
        return ("each", None) if is_huge else ("numbers", type(value))
    if isinstance(value, dict):
        return "dicts", tuple(value)
    if isinstance(value, tuple | list):
        return _CONTAINERS.get(type(value), "tuple" if isinstance(value, tuple) else "list"), None
    array = np.asarray(value)
    return ("each", None) if array.dtype.hasobject else ("arrays", (array.dtype, array.ndim))


def _encode_rows(rows: Sequence[Any], arrays: list[np.ndarray]) -> list[Any]:
    groups: dict[tuple[str, Any], list[int]] = {}
    for place, row in enumerate(rows):
        groups.setdefault(_likeness(row), []).append(place)
    stored = []
    for (kind, common), places in groups.items():
        alike, content = [rows[place] for place in places], list[Any]()
        if kind == "each":
            content = [encode(row, None) for row in alike]
        elif kind in ("scalars", "numbers"):
            content = [encode(np.array(alike), arrays)]
        elif kind == "arrays":
            shapes = np.array([np.shape(row) for row in alike], dtype=np.int64)
            entries = np.concatenate([np.ravel(np.asarray(row)) for row in alike])
            content = [encode(shapes, arrays), encode(entries, arrays)]
        elif kind == "dicts":
            for key in common:
                content.append(
                    [_encode_key(key), _encode_rows([row[key] for row in alike], arrays)]
                )
        else:
            lengths, parts = np.array([len(row) for row in alike]), [*itertools.chain(*alike)]
            content = [encode(lengths, arrays), _encode_rows(parts, arrays)]
        where = len(places) if len(groups) == 1 else {"at": encode(np.array(places), arrays)}
        stored.append([kind, where, content])
    return stored


def _decode_rows(stored: list[Any], arrays: dict[str, np.ndarray], prefix: str) -> list[Any]:
    rows: dict[int, Any] = {}
    for kind, where, content in stored:
        places = range(where) if isinstance(where, int) else decode(where["at"], arrays, prefix)
        if kind == "each":
            alike = [decode(row, {}) for row in content]
        elif kind in ("scalars", "numbers"):
            values = decode(content[0], arrays, prefix)
            alike = list(values) if kind == "scalars" else values.tolist()
        elif kind == "arrays":
            shapes, entries = (decode(each, arrays, prefix) for each in content)
            pieces = np.split(entries, shapes.prod(axis=1).cumsum()[:-1])
            alike = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        elif kind == "dicts":
            columns = {_decode_key(k): _decode_rows(v, arrays, prefix) for k, v in content}
            alike = [{k: v[row] for k, v in columns.items()} for row in range(len(places))]
        else:
            parts = iter(_decode_rows(content[1], arrays, prefix))
            lengths = decode(content[0], arrays, prefix).tolist()
            alike = [_BUILDERS[kind](itertools.islice(parts, length)) for length in lengths]
        rows.update(zip(places, alike, strict=True))
    return [rows[place] for place in range(len(rows))]


def decode(stored: Any, arrays: dict[str, np.ndarray], prefix: str = "") -> Any:
    """What `encode` or `encode_table` was given. Its nth array is `arrays[f"{prefix}{n}"]`."""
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
        return {_decode_key(key): decode(part, arrays, prefix) for key, part in content}
    if kind == "rows":
        return _BUILDERS[content[0]](_decode_rows(content[1], arrays, prefix))
    return _BUILDERS[kind]([decode(part, arrays, prefix) for part in content])


def encode_space(space: Any) -> dict[str, Any]:
    for kind, names in _ARRAY_SPACES.items():
        if isinstance(space, getattr(spaces, kind)):
            fields = {name: _as_text(np.asarray(getattr(space, name))) for name in names}
            return {
                "kind": kind,
                "dtype": str(space.dtype),
                "shape": [*map(int, space.shape)],
                **fields,
            }
    if isinstance(space, spaces.Dict):
        keys = [_encode_key(key) for key in space]
        return {"kind": "Dict", "names": keys, "parts": _encoded(space.values())}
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
        return encode_space(spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable))
    return {"kind": "unknown"}


def _as_text(values: np.ndarray) -> Any:
    """Each axis along which nothing varies shrinks to one entry. JSON has no infinity."""
    for axis in range(values.ndim):
        first = values[(slice(None),) * axis + (slice(1),)]
        values = first if (values == first).all() else values
    return values.astype(str).tolist()


def _encoded(parts: Any) -> list[dict[str, Any]]:
    return [encode_space(part) for part in parts]


def decode_space(stored: dict[str, Any]) -> Any:
    kind = stored["kind"]
    if kind in _ARRAY_SPACES:
        return _array_space(kind, stored)
    if kind == "Text":
        shortest, longest = stored["lengths"]
        return spaces.Text(longest, min_length=shortest, charset=stored["characters"])
    if kind == "unknown":
        return spaces.Space()
    parts = [decode_space(part) for part in stored["parts"]]
    if kind == "Dict":
        return spaces.Dict(list(zip(map(_decode_key, stored["names"]), parts, strict=True)))
    if kind == "Sequence":
        return spaces.Sequence(parts[0], stack=stored["stack"])
    if kind == "Graph":
        return spaces.Graph(parts[0], None if type(parts[1]) is spaces.Space else parts[1])
    return {"Tuple": spaces.Tuple, "OneOf": spaces.OneOf}[kind](parts)


def _array_space(kind: str, stored: dict[str, Any]) -> Any:
    dtype = np.dtype(stored["dtype"])
    texts = [np.array(stored[name]) for name in _ARRAY_SPACES[kind]]
    if kind == "MultiBinary":
        shape = stored.get("shape", texts[0].astype(int).tolist())
        return spaces.MultiBinary(shape if texts[0].ndim else int(texts[0]))
    if kind == "Discrete":
        # Older versions of Gymnasium take no dtype here.
        own: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}
        return spaces.Discrete(int(texts[0]), start=int(texts[1]), **own)
    # Without a shape, as in the first format, every entry is listed.
    shape = stored.get("shape", texts[0].shape)
    values = [text == "True" if dtype.kind == "b" else text.astype(dtype) for text in texts]
    fields = zip(_ARRAY_SPACES[kind], values, strict=True)
    whole = {name: np.broadcast_to(each, shape).copy() for name, each in fields}
    return getattr(spaces, kind)(**whole, dtype=dtype.type)
