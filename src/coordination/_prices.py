"""What help costs."""

from dataclasses import dataclass

from coordination._checks import check_non_negative


@dataclass(frozen=True)
class Prices:
    """The cost of a request whose answer names no price, and that of a change of hands."""

    cost: float = 0.0
    switch_cost: float = 0.0

    def __post_init__(self) -> None:
        for name in ("cost", "switch_cost"):
            vars(self)[name] = check_non_negative(name, getattr(self, name))


FREE = Prices()
