"""Where `CachedExpert` keeps its answers: an SQLite table of JSON, keyed by a hash."""

import base64
import dataclasses
import hashlib
import json
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from coordination.experts._types import Answer

_VERSION = 1
_APPLICATION_ID = b"cExp"
_BUSY_SECONDS = 60
_FLUSH_SECONDS = 0.5


def _plain(value: Any) -> Any:
    """As JSON can hold it. Equal values give equal JSON, in any process and on any machine."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    if isinstance(value, tuple):
        return {"tuple": [_plain(part) for part in value]}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(_plain, value), key=json.dumps)}
    if isinstance(value, Mapping):
        items = [[_plain(name), _plain(part)] for name, part in value.items()]
        return {"dict": sorted(items, key=lambda item: json.dumps(item[0]))}
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return _plain({field.name: getattr(value, field.name) for field in fields})
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    if not hasattr(value, "__array__"):
        raise TypeError(
            f"CachedExpert cannot store a {type(value).__name__}. Use arrays, numbers, text, "
            "or tuples, lists, dicts and dataclasses of these."
        )
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        return _plain(array.tolist())
    array = array.astype(array.dtype.newbyteorder("<"))
    return {"array": [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]}


def _restored(plain: Any) -> Any:
    match plain:
        case list():
            return [_restored(part) for part in plain]
        case {"bytes": data}:
            return base64.b64decode(data)
        case {"tuple": parts}:
            return tuple(_restored(parts))
        case {"set": parts}:
            return set(_restored(parts))
        case {"dict": items}:
            return dict(_restored(items))
        case {"array": [dtype, shape, data]}:
            return np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
    return plain


def question_key(observation: Any) -> str:
    return hashlib.sha256(json.dumps(_plain(observation)).encode()).hexdigest()


def encode_answer(answer: Any) -> str:
    if isinstance(answer, Answer):
        return json.dumps({"action": _plain(answer.action), "cost": _plain(answer.cost)})
    return json.dumps({"action": _plain(answer)})


def decode_answer(text: str) -> Any:
    stored = json.loads(text)
    action = _restored(stored["action"])
    return Answer(action, cost=stored["cost"]) if "cost" in stored else action


def _checksum(key: str, text: str) -> int:
    """SQLite checks its own structure, but not what a row holds."""
    return zlib.crc32(f"{key}{text}".encode())


def _check_header(path: Path) -> None:
    """Read by hand, because SQLite may write to a database that it only opens."""
    with path.open("rb") as file:
        header = file.read(100)
    if not header:
        return
    if not header.startswith(b"SQLite format 3\0") or header[68:72] != _APPLICATION_ID:
        raise ValueError(
            f"{path} is not a file of cached answers, and was left as it is. Give another path."
        )
    if (version := int.from_bytes(header[60:64])) > _VERSION:
        raise ValueError(
            f"{path} has answers of format version {version}, newer than the {_VERSION} that "
            "this release reads. Upgrade coordination-rl."
        )


class AnswerFile:
    """Threads and processes may share one. Without a path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._last_flush = 0.0
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
            if path.exists():
                _check_header(path)
        with self._explaining_errors():
            self._database = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_SECONDS, check_same_thread=False
            )
            if self._database.execute("PRAGMA application_id").fetchone()[0] == 0:
                self._database.executescript(f"""
                    BEGIN IMMEDIATE;
                    PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
                    PRAGMA user_version = {_VERSION};
                    CREATE TABLE IF NOT EXISTS answers (
                        question TEXT PRIMARY KEY, answer TEXT NOT NULL, checksum INTEGER NOT NULL
                    ) WITHOUT ROWID;
                    COMMIT;
                """)
            if (verdict := self._database.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
        self.everything()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if isinstance(error, sqlite3.OperationalError) and _is_trouble_with_disk(error):
                raise OSError(f"Cannot use {self._path} for cached answers: {error}.") from error
            raise ValueError(
                f"{self._path} is damaged ({error}), and was left as it is. Restore it from a "
                "copy, or give another path."
            ) from error

    def _select(self, condition: str = "", *values: str) -> dict[str, str]:
        with self._lock, self._explaining_errors():
            query = f"SELECT question, answer, checksum FROM answers {condition}"
            rows = self._database.execute(query, values).fetchall()
            if any(checksum != _checksum(key, text) for key, text, checksum in rows):
                raise sqlite3.DatabaseError("an answer does not match its checksum")
        return {key: text for key, text, _ in rows}

    def everything(self) -> dict[str, str]:
        return self._select()

    def get(self, key: str) -> str | None:
        return self._select("WHERE question = ?", key).get(key)

    def add(self, answers: Mapping[str, str]) -> None:
        """In the file when this returns. A question that has an answer keeps it."""
        rows = [(key, text, _checksum(key, text)) for key, text in answers.items()]
        with self._lock, self._explaining_errors(), self._database:
            # Waiting for the disk takes some 20 ms, and only guards against a power cut. It is
            # worth that for answers that come slowly, and would hold up those that come in floods.
            slow = time.monotonic() - self._last_flush > _FLUSH_SECONDS
            self._database.execute(f"PRAGMA synchronous = {'FULL' if slow else 'OFF'}")
            if slow:
                self._last_flush = time.monotonic()
            self._database.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", rows)

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()


def _is_trouble_with_disk(error: sqlite3.Error) -> bool:
    causes = ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY")
    return any(cause in getattr(error, "sqlite_errorname", "") for cause in causes)
