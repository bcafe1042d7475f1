"""`Folder`: what one play saves, and what it takes to go on with it."""

import itertools
import json
import shutil
import uuid
import zipfile
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from coordination._encoding import decode_space, encode_space
from coordination._files import PathLike, atomic_write, check_version, reporting_damage, user_path
from coordination.core import Episodes, spec_of

_VERSION = 1
# A larger recording stays in pieces, since joining them takes several times this much memory.
_MOST_JOINED_BYTES = 200_000_000


class Folder:
    """The files of one play. Inside a `with`, no other play can write to them.

    A person's answers cannot be made again, so no earlier play is ever replaced.

    Args:
        path: None makes a new folder under `runs/play`.
        resume: Go on with the play that is there. Otherwise there must be none.

    Attributes:
        episodes: The recording: a folder of pieces during play, and afterwards one file unless it
            is large. `Episodes.load` opens both.
        rule: The rule, with what it has learned.
        apprentice: The apprentice, if one is taught.
        options: Those of the command, for `--resume`.
        seeds: The levels that have been used.
        history: The totals of the latest episodes, for the page.
    """

    def __init__(self, path: PathLike | None, resume: bool = False) -> None:
        self.path = _new_folder() if path is None else user_path(path)
        self.episodes, self.rule = self.path / "played.episodes", self.path / "learned.rule"
        self.apprentice, self._notes = self.path / "taught.apprentice", self.path / "play.json"
        self.options: dict[str, Any] = {}
        self.seeds: list[int] = []
        self.history: list[dict[str, Any]] = []
        self._env_spec: str | None = None
        self._resumes, self._is_ours = resume, path is None or not self.path.exists()
        if resume:
            self._read()

    def _read(self) -> None:
        if self._notes.exists():
            with reporting_damage(self._notes, "play"):
                notes = json.loads(self._notes.read_bytes())
                version = check_version(notes["version"])
                if version <= _VERSION:
                    self.options, self.seeds = dict(notes["options"]), list(notes["seeds"])
                    self.history = list(notes["history"])
                    return
            raise ValueError(
                f"{self._notes} has format version {version}, newer than the {_VERSION} that this "
                "release reads. Upgrade coordination-rl."
            )
        if not self.episodes.exists():
            raise FileNotFoundError(
                f"There is no play in {self.path}. Give --resume the folder that an earlier play "
                "was saved in, or begin a new one with --out."
            )
        self.seeds = [seed for seed in Episodes.load(self.episodes).seeds if seed is not None]

    def __enter__(self) -> Self:
        from filelock import FileLock, Timeout

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.path / ".lock", timeout=0)
            self._lock.acquire()
        except Timeout:
            raise FileExistsError(
                f"Another play is saving to {self.path}. Stop it, or give another folder."
            ) from None
        except OSError as error:
            raise OSError(
                f"{self.path} cannot be the folder for this play: "
                f"{'it is a file' if self.path.is_file() else error.strerror}. "
                "Give another folder with --out."
            ) from error
        if self._resumes:
            self._read()  # The other play may have saved more before it stopped.
        elif taken := [each for each in (*self.saved, self._notes) if each.exists()]:
            self._lock.release()
            raise FileExistsError(
                f"{taken[0]} exists. Go on with that play with --resume {self.path}, or give "
                "another folder with --out."
            )
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._join_pieces()
        finally:
            self._lock.release()
        if self._is_ours and not (self.saved or self._notes.exists()):
            with suppress(OSError):
                Path(self._lock.lock_file).unlink(missing_ok=True)
                self.path.rmdir()

    @property
    def saved(self) -> list[Path]:
        """Those of the recording, the rule and the apprentice that have been written."""
        return [path for path in (self.episodes, self.rule, self.apprentice) if path.exists()]

    def check(self, env: Any) -> None:
        """Refuse an env whose steps could not join the recording.

        Args:
            env: The one to be played.
        """
        piece = next(self.episodes.glob("*.episodes"), self.episodes)
        earlier, spec = Episodes.load(piece) if piece.is_file() else None, spec_of(env)
        self._env_spec = spec if earlier is None or earlier.env_spec == spec else None
        if earlier is not None and _spaces_of(earlier) != _spaces_of(env):
            raise ValueError(
                f"The play in {self.path} had other observations or actions than this env. Leave "
                "out the env to go on with the same one, or begin a new play with --out."
            )

    def write_notes(self) -> None:
        """Save `options`, `seeds` and `history`."""
        notes = {name: getattr(self, name) for name in ("options", "seeds", "history")}
        notes = {"format": "coordination.play", "version": _VERSION} | notes
        with atomic_write(self._notes) as file:
            file.write(json.dumps(notes, default=str).encode())

    def pieces(self) -> Path:
        """Make the recording a folder that more steps can be drained to.

        Returns:
            That folder.
        """
        if self.episodes.is_file():
            folder = self._spare_name()
            folder.mkdir()
            self.episodes.rename(folder / "earlier.episodes")
            folder.rename(self.episodes)
        return self.episodes

    def _spare_name(self) -> Path:
        """A new one each time, so that what a crash leaves behind is never in the way."""
        return self.path / f"moving-{uuid.uuid4().hex[:8]}"

    def _join_pieces(self) -> None:
        if not self.episodes.is_dir():
            return
        size = sum(map(_unpacked_size, self.episodes.glob("*.episodes")))
        if not size:
            shutil.rmtree(self.episodes)
        elif size <= _MOST_JOINED_BYTES:
            joined, pieces = self._spare_name(), self._spare_name()
            replace(Episodes.load(self.episodes), env_spec=self._env_spec).save(joined)
            self.episodes.rename(pieces)
            joined.rename(self.episodes)
            shutil.rmtree(pieces)


def _new_folder() -> Path:
    name = f"runs/play/{datetime.now():%Y-%m-%d-%H%M%S}"
    for count in itertools.count(1):
        with suppress(FileExistsError):  # Another play began in the same second.
            path = Path(name if count == 1 else f"{name}-{count}")
            path.mkdir(parents=True)
            break
    return path


def _spaces_of(owner: Any) -> list[Any]:
    """As they come back from a file, which does not hold a space's class."""
    spaces = owner.observation_space, owner.action_space
    return [encode_space(decode_space(encode_space(space))) for space in spaces]


def _unpacked_size(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
