"""The experiment's options, and their limits."""

from dataclasses import dataclass
from numbers import Integral

from mmdet_diou.errors import UserError, suggest

GRADIENTS = {"true": "true gradients", "paper": "the authors' gradients"}

MAX_RADIUS = 1000
MAX_POINTS = 1_000_000
MAX_STEPS = 100_000


@dataclass(frozen=True)
class Settings:
    gradient: str = "true"
    radius: float = 3.0
    points: int = 5000
    steps: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        if self.gradient not in GRADIENTS:
            hint = suggest(str(self.gradient), GRADIENTS)
            raise UserError(f"Unknown gradient {self.gradient!r}. {hint}")
        if not 0 <= self.radius <= MAX_RADIUS:
            raise UserError(f"radius must be from 0 to {MAX_RADIUS:,}, not {self.radius}.")
        _check_count("points", self.points, 1, MAX_POINTS)
        _check_count("steps", self.steps, 1, MAX_STEPS)
        _check_count("seed", self.seed, 0, 2**63 - 1)

    @property
    def as_paper(self) -> bool:
        return self.gradient == "paper"


def _check_count(name: str, value: int, lowest: int, highest: int) -> None:
    if not isinstance(value, Integral) or not lowest <= value <= highest:
        raise UserError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value}.")
