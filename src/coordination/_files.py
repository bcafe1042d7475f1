"""Atomic writes, and the versioned archive that rules and pools are stored in."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

PathLike = str | os.PathLike[str]

_HEADER = "header.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that replaces `path` once it is complete, and leaves it alone otherwise."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Give the name of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Write a zip of one JSON header and `.npy` arrays. Nothing in it is pickled."""
    text = json.dumps(
        {"format": f"coordination.{kind}", "version": version, **header}, allow_nan=False, indent=1
    )
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_HEADER, text)
        for name, array in arrays.items():
            if array.dtype.hasobject:
                raise ValueError(
                    f"The {kind}'s {name} holds Python objects, which cannot be saved without "
                    "pickle. Turn them into arrays of numbers or text."
                )
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def reporting_damage(path: PathLike, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong while decoding a file into one clear error."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is damaged or is not a {kind} file ({type(error).__name__}: {error}). "
            "Restore it from a copy, or make it again."
        ) from error


def read_archive(
    path: PathLike, kind: str, newest_version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays that `write_archive` wrote."""
    with Path(path).open("rb") as file:
        with reporting_damage(path, kind):
            archive = zipfile.ZipFile(file)
            header = json.loads(archive.read(_HEADER))
            found, version = str(header["format"]), check_version(header["version"])
        if found != f"coordination.{kind}":
            found = found.removeprefix("coordination.")
            raise ValueError(f"{path} holds a {found}, not a {kind}. Give the {kind} file.")
        if version > newest_version:
            raise ValueError(
                f"{path} has {kind} format version {version}, newer than the {newest_version} "
                "that this release reads. Upgrade coordination-rl."
            )
        arrays = {}
        with reporting_damage(path, kind):
            for name in archive.namelist():
                if name != _HEADER:
                    with archive.open(name) as member:
                        array = np.lib.format.read_array(member, allow_pickle=False)
                        member.read()  # The checksum is only tested at the member's end.
                    arrays[name.removesuffix(".npy")] = array
    return header, arrays


def check_version(version: Any) -> int:
    if type(version) is not int or version < 1:
        raise ValueError(f"its version is {version!r}")
    return version
