"""The geometry of the reports' charts. They are inline SVG, so a report needs no script or other file."""

import math
from collections.abc import Sequence
from typing import NamedTuple

HEIGHT = 170
_TICKS = 5

Point = tuple[float, float]


class Axis(NamedTuple):
    """The range of one axis, and the step between its ticks."""

    low: float
    high: float
    step: float

    @classmethod
    def over(cls, values: Sequence[float], *, from_zero: bool = True, snug: bool = False) -> "Axis":
        """Return an axis that covers the values.

        It ends on a round figure or, if `snug`, on the largest value.
        """
        low, high = 0 if from_zero else min(values), max(values)
        spread = high - low or abs(high) or 1
        unit = 10 ** math.floor(math.log10(spread / _TICKS))
        step = next(unit * times for times in (1, 2, 5, 10) if spread / (unit * times) <= _TICKS + 1e-9)
        low = math.floor(low / step) * step
        return cls(low, high if snug and high > low else max(math.ceil(high / step) * step, low + step), step)

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[float]:
        count = int((self.high - self.low) / self.step + 1e-6)
        return [self.low + index * self.step for index in range(count + 1)]


class Chart(NamedTuple):
    """Two axes and a height in pixels.

    Positions are percentages, so that a chart takes the page's width and its labels keep their size.
    """

    x: Axis
    y: Axis
    height: int = HEIGHT

    def across(self, value: float) -> float:
        return round(100 * self.x.share(value), 2)

    def down(self, value: float) -> float:
        return round(100 - 100 * self.y.share(value), 2)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in points)
