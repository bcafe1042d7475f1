"""An apprentice's file. `docs/formats.md` has the schema."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from coordination._encoding import decode, decode_space, encode, encode_space
from coordination._files import PathLike, read_archive, reporting_damage, write_archive
from coordination._observations import Observations
from coordination.learning import Bandit, part, under
from coordination.learning.expert_model import ExpertModel, ReleasedLessons
from coordination.policies import Spaces

if TYPE_CHECKING:
    from coordination.apprentice._apprentice import Apprentice

VERSION = 2
_SETTINGS = ("trust", "temperature", "learns", "cost", "is_set_aside")
_Apprentice = TypeVar("_Apprentice", bound="Apprentice")


def _outputs(apprentice: "Apprentice") -> np.ndarray:
    """What the novice does on the probes."""
    seen = Observations(apprentice._probes, apprentice._space)
    return apprentice._ask_afresh(seen)[1].astype(np.float32)


def _same(first: np.ndarray, second: np.ndarray, tolerance: float = 1e-3) -> bool:
    return first.shape == second.shape and np.allclose(first, second, tolerance, tolerance)


def _fingerprint(apprentice: "Apprentice") -> np.ndarray | None:
    if apprentice._space is None or not apprentice._probes:
        return apprentice._fingerprint
    outputs = _outputs(apprentice)
    # A novice that draws its own random numbers cannot be recognised by its actions.
    return outputs if all(_same(_outputs(apprentice), outputs) for _ in range(3)) else None


def recognised(apprentice: _Apprentice) -> _Apprentice:
    """A loaded apprentice meets its novice once it knows the spaces."""
    saved = apprentice._fingerprint
    if saved is not None and not _same(_outputs(apprentice), saved):
        raise ValueError(
            "This apprentice was saved with another novice: the two act differently on the "
            "same observations. Load it onto the novice that it was taught with. Behind a "
            "VecNormalize inside the wrapper, that was SB3Policy(model, normalize=False)."
        )
    return apprentice._with(fingerprint=None)


def save(apprentice: "Apprentice", path: PathLike) -> None:
    stored: list[np.ndarray] = []
    model, probes, encoder = apprentice._model, apprentice._probes, apprentice._users_encoder
    header: dict[str, Any] = {
        "settings": {name: getattr(apprentice, f"_{name}") for name in _SETTINGS},
        "memory": apprentice._options.memory,
        "has_novice": apprentice.novice is not None,
        "outline": apprentice._outline,
    }
    with suppress(TypeError):  # Observations that hold Python objects cannot be saved.
        header["probes"] = encode([list(probes), _fingerprint(apprentice)], stored)
    if apprentice._space is not None:
        header["spaces"] = [*map(encode_space, (apprentice._space, apprentice._actions.space))]
    arrays = under("trials", apprentice._bandit.get_state())
    arrays |= {f"probes.{place}": array for place, array in enumerate(stored)}
    if model is not None:
        prefix = "lessons" if isinstance(model, ReleasedLessons) else "model"
        arrays |= under(prefix, model.get_state())
    if encoder is not None:
        arrays |= under("own encoder", encoder.get_state())
        arrays["own encoder's indices"] = np.array(encoder.indices, bool)
        if probes:
            arrays["own encoder's features"] = encoder.features(Observations(probes, None).batch)
    write_archive(path, "apprentice", VERSION, header, arrays)


def load(made: _Apprentice, path: PathLike) -> _Apprentice:
    """`made` has the novice, the encoder and the device."""
    header, arrays = read_archive(path, "apprentice", VERSION)
    with reporting_damage(path, "apprentice"):
        probes, fingerprint = decode(header.get("probes"), arrays, "probes.") or ((), None)
        had_novice = header["has_novice"]
        own_spaces = [*map(decode_space, header.get("spaces", ()))]
    if had_novice != (made.novice is not None):
        fix = "with a novice. Give that novice" if had_novice else "without a novice. Give none"
        raise ValueError(f"The apprentice in {path} was taught {fix}.")
    encoder = _encoder(made._options.encoder, arrays, probes, path)
    options = made._options._replace(memory=header.get("memory"), encoder=encoder)
    model: Any = None
    with reporting_damage(path, "apprentice"):
        if state := part("model", arrays):
            model = ExpertModel.from_state(state, options)
        elif "count" in (state := arrays if header["version"] == 1 else part("lessons", arrays)):
            model = ReleasedLessons(state)
        loaded = made._with(
            **{name: header["settings"][name] for name in _SETTINGS},
            options=options,
            model=model,
            bandit=Bandit.from_state(part("trials", arrays)),
            outline=header["outline"],
            probes=probes,
            fingerprint=fingerprint,
        )
    return loaded._for_env(Spaces(*own_spaces)) if own_spaces else loaded


def _encoder(given: Any, arrays: dict[str, np.ndarray], probes: Any, path: PathLike) -> Any:
    """The user's module with the file's weights, if that then computes what the saved one did."""
    state = part("own encoder", arrays)
    if bool(state) != (given is not None):
        fix = "with an encoder. Give it as encoder=" if state else "without an encoder. Give none"
        raise ValueError(f"The apprentice in {path} was made {fix}.")
    if given is None:
        return None
    refusal = f"The apprentice in {path} was made with another encoder: {{}}. Give one like it."
    try:
        encoder = given.with_state(state).with_indices(arrays["own encoder's indices"].tolist())
    except (RuntimeError, ValueError) as error:
        raise ValueError(refusal.format("its weights have other names or shapes")) from error
    if (saved := arrays.get("own encoder's features")) is not None:
        # A GPU may round products to a few digits.
        tolerance = 0.01 * max(1.0, float(np.abs(saved).mean()))
        found = encoder.features(Observations(probes, None).batch)
        if found.shape != saved.shape or np.abs(found - saved).mean() > tolerance:
            raise ValueError(refusal.format("with the same weights it gives other features"))
    return encoder
