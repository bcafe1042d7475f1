"""Where `CachedExpert` keeps its answers: an SQLite table of JSON, keyed by a hash."""

import base64
import dataclasses
import hashlib
import json
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from coordination.experts._dispatch import never_ignored
from coordination.experts._types import Answer

_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"cExp")
_BUSY_SECONDS = 60
_FLUSH_SECONDS = 0.5
_DISK_TROUBLES = ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY")
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {_VERSION};
    CREATE TABLE IF NOT EXISTS answers (
        question TEXT PRIMARY KEY, answer TEXT NOT NULL, checksum INTEGER NOT NULL
    ) WITHOUT ROWID;
    COMMIT;
"""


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
        raise never_ignored(
            TypeError(
                f"CachedExpert cannot store a {type(value).__name__}. Use arrays, numbers, text, "
                "or tuples, lists, dicts and dataclasses of these."
            )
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


class AnswerFile:
    """Threads and processes may share one. Without a path it lives in memory.

    Only SQLite may open the file: any other close() would drop all of this process's locks on it.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._last_flush = 0.0
        #: Answers that could not be written, which each later write tries again.
        self._unsaved: dict[str, str] = {}
        self._is_writable = False
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
        with self._using(), ExitStack() as on_error:
            self._database = database = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_SECONDS, check_same_thread=False
            )
            on_error.callback(database.close)
            if self._is_empty():
                database.executescript(_SCHEMA)
            if (verdict := self._pragma("quick_check")) != "ok":
                raise sqlite3.DatabaseError(verdict)
            self._select()
            on_error.pop_all()
        weakref.finalize(self, database.close).atexit = False  # A late call may still write.

    def _pragma(self, name: str) -> Any:
        return self._database.execute(f"PRAGMA {name}").fetchone()[0]

    def _is_empty(self) -> bool:
        """Refuses a file that is neither empty nor one of ours."""
        with self._database:
            self._database.execute("BEGIN")  # Another process may be setting it up.
            owner, version = self._pragma("application_id"), self._pragma("user_version")
            if self._path is None or self._path.stat().st_size == 0:
                return True
        if owner != _APPLICATION_ID:
            raise self._foreign()
        if version > _VERSION:
            raise ValueError(
                f"{self._path} has answers of format version {version}, newer than the {_VERSION} "
                "that this release reads. Upgrade coordination-rl."
            )
        return False

    def _foreign(self) -> ValueError:
        return ValueError(
            f"{self._path} is not a file of cached answers, or its start is damaged. It was left "
            "as it is. Give another path."
        )

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Hold the lock, and turn SQLite's errors into ones that name the file and the fix."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            explained: Exception = ValueError(
                f"{self._path} is damaged ({error}), and was left as it is. Restore it from a "
                "copy, or give another path."
            )
            if name == "SQLITE_NOTADB":
                explained = self._foreign()
            elif any(trouble in name for trouble in _DISK_TROUBLES):
                explained = OSError(
                    f"Cannot use {self._path} for cached answers: {error}. No new question is "
                    "asked until it can be written. Check the disk's space and the permissions."
                )
            raise never_ignored(explained) from error

    def _select(self, condition: str = "", *values: str) -> dict[str, str]:
        query = f"SELECT question, answer, checksum FROM answers {condition}"
        rows = self._database.execute(query, values).fetchall()
        if any(checksum != _checksum(key, text) for key, text, checksum in rows):
            raise sqlite3.DatabaseError("an answer does not match its checksum")
        return {key: text for key, text, _ in rows}

    def everything(self) -> dict[str, str]:
        with self._using():
            return self._select()

    def get(self, key: str) -> str | None:
        with self._using():
            return self._select("WHERE question = ?", key).get(key) or self._unsaved.get(key)

    def check_writable(self) -> None:
        """Call it before paying for an answer."""
        if not self._is_writable:
            self.add({})

    def add(self, answers: Mapping[str, str]) -> None:
        """In the file when this returns. A question that has an answer keeps it."""
        with self._using():
            self._unsaved = dict(answers) | self._unsaved
            rows = [(key, text, _checksum(key, text)) for key, text in self._unsaved.items()]
            was_writable, self._is_writable = self._is_writable, False
            # Waiting for the disk takes some 20 ms, and only guards against a power cut. It is
            # worth that for answers that come slowly, and would hold up those that come in floods.
            slow = bool(rows) and time.monotonic() - self._last_flush > _FLUSH_SECONDS
            self._database.execute(f"PRAGMA synchronous = {'FULL' if slow else 'OFF'}")
            if slow:
                self._last_flush = time.monotonic()
            with self._database:
                self._database.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", rows)
                if not was_writable:  # A write that changes nothing, to see whether one can.
                    self._database.execute(f"PRAGMA user_version = {_VERSION}")
            self._unsaved, self._is_writable = {}, True
