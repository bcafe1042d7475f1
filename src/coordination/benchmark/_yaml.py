"""A YAML file as people save it, read within limits and without guessing types."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import yaml

from coordination._numbers import number_in

MOST_BYTES = 100_000
MOST_DEPTH = 20
MOST_VALUES = 20_000

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_NOT_TEXT = "It is not text in a known encoding. Save it as UTF-8."
_INVISIBLE = str.maketrans({"\ufeff": None, "\u200b": None, "\x1a": None, "\xa0": " "})
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null")
_TUPLE = "python/tuple"
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "value", "merge", "seq", "map"}
_TOO_DEEP = f"It is nested more than {MOST_DEPTH} levels deep. Flatten it."


class Unquoted(str):
    """A scalar whose type is left to its key: `no` and `007` are good names for a task."""


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value.lower() in _NULLS)


def typed(value: Any) -> Any:
    """Free-form data, with each unquoted scalar as the number, truth value or null it spells."""
    if isinstance(value, dict):
        return {str(key): typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(typed, value))
    if not isinstance(value, Unquoted):
        return value
    if is_null(value):
        return None
    if match := re.fullmatch(r"\(([^()]*,[^()]*)\)", value):
        return tuple(typed(Unquoted(item.strip())) for item in match[1].split(",") if item.strip())
    number = number_in(value)
    return _WORDS.get(value.lower(), str(value)) if number is None else number


def _data(node: yaml.Node, depth: int, allowance: Iterator[int]) -> Any:
    if depth > MOST_DEPTH:
        raise ValueError(_TOO_DEEP)
    if next(allowance, None) is None:
        raise ValueError(f"It has more than {MOST_VALUES:,} values, counting aliases. Split it.")
    tag, line = node.tag.removeprefix("tag:yaml.org,2002:"), node.start_mark.line + 1
    if tag not in _PLAIN_TAGS and tag != _TUPLE:
        raise ValueError(f"Line {line} has the tag {node.tag!r}. Write a plain value, or quote it.")
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else Unquoted(node.value)
    if isinstance(node, yaml.SequenceNode):
        items = [_data(each, depth + 1, allowance) for each in node.value]
        return tuple(items) if tag == _TUPLE else items
    own: dict[str, Any] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"The key on line {line} is not a word. Write 'key: value'.")
        if key.value in own:
            raise ValueError(f"The key {key.value!r} is repeated on line {line}. Keep one.")
        own[key.value] = _data(value, depth + 1, allowance)
    merged = own.pop("<<", [])
    for base in merged if isinstance(merged, list) else [merged]:
        if not isinstance(base, dict):
            raise ValueError("'<<' merges keys and values. Give it the alias of a mapping.")
        own = base | own
    return own


def read_yaml(path: Path) -> Any:
    """Dicts, lists and strings. Each error is a ValueError that leaves the file unnamed."""
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"It is larger than the limit of {MOST_BYTES:,} bytes. Split it.")
    decoded = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, chunk_size=0).best()
    if decoded is None:
        raise ValueError(_NOT_TEXT)
    text = str(decoded).translate(_INVISIBLE)
    text = re.sub(r"[ \t]+(?=[\r\n]|\Z)|(?<=:)\t", " ", text) if "\t" in text else text
    try:
        documents = [each for each in yaml.compose_all(text, yaml.SafeLoader) if each.value]
    except RecursionError as error:
        raise ValueError(_TOO_DEEP) from error
    except yaml.reader.ReaderError as error:
        raise ValueError(_NOT_TEXT) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(
            f"Line {line} is not valid YAML: {error.problem}. Indent with spaces, not tabs, and "
            "put text that has special characters in single quotes."
        ) from error
    if len(documents) != 1:
        raise ValueError(f"It holds {len(documents)} YAML documents. Write one, with 'tasks:'.")
    return _data(documents[0], 0, iter(range(MOST_VALUES)))
