"""Numbers in options and configs. Text that spells a number is that number."""

import re
import warnings
from contextlib import suppress


def number_in(text: str) -> int | float | None:
    """The number that the text spells in YAML, if any. As in YAML 1.2, `010` is ten."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[-+]?\.(inf|nan)", text):
        return float(text.replace(".", ""))
    # Python would also read words such as "inf", which are text in YAML.
    if not (text.isascii() and re.search("[0-9]", text)):
        return None
    with suppress(ValueError):
        return int(text, 0 if text.lstrip("+-").startswith(("0x", "0o", "0b")) else 10)
    with suppress(ValueError):
        number = float(text)
        return int(number) if "e" in text and number.is_integer() else number
    return None


def read_real(text: str) -> int | float:
    """Where only a number can be meant, `inf` is one too. Its range is the caller's to check."""
    if (number := number_in(text)) is not None:
        return number
    with suppress(ValueError):
        return float(text)
    raise ValueError(f"{text!r:.60} is not a number. Write it like 0.25, 100000 or 1e5.")


def read_whole(text: str) -> int:
    if (number := read_real(text)) % 1:
        raise ValueError(f"{text!r:.60} is not a whole number. Write it like 100000 or 1e5.")
    return int(number)


def read_reals(text: str) -> list[float]:
    return [float(read_real(item)) for item in text.split(",")]


def read_seeds(text: str) -> list[int]:
    """Seeds and ranges `START:STOP`, separated by commas."""
    seeds: list[int] = []
    empty = None
    for item in text.split(","):
        if not re.fullmatch(r"\s*\d[^:]*(:[^:]+)?", item) or "-" in item:
            raise ValueError(f"Cannot read the seeds {text!r}. Write 0:256, or 3,5,8.")
        ends = [read_whole(end) for end in item.split(":")]
        part = range(*ends) if len(ends) == 2 else ends
        seeds += part
        if not part:
            empty = f"No seeds lie in {item!r}. Write START:STOP with STOP above START."
    if not seeds:
        raise ValueError(empty)
    if empty:
        warnings.warn(empty, stacklevel=2)
    return seeds
