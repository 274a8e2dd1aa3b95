"""An axis with round ticks. It works in decimal, so no finite number overflows it."""

import math
from collections.abc import Iterable
from decimal import Decimal

_MOST_STEPS = 5
_LONGEST_LABEL = 7


class Axis:
    """Covers all of `values`, of which there is at least one."""

    def __init__(self, values: Iterable[Decimal]) -> None:
        ordered = sorted(values)
        low, high = ordered[0], ordered[-1]
        if low == high:
            low, high = min(low, Decimal(0)), max(high, Decimal(0)) if low else Decimal(1)
        least = (high - low) / _MOST_STEPS
        steps = (Decimal(x).scaleb(least.adjusted()) for x in (1, 2, 5, 10))
        step = next(x for x in steps if x >= least)
        self._ticks = [step * x for x in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def place(self, value: Decimal) -> float:
        """In hundredths of the axis's length."""
        low, high = self._ticks[0], self._ticks[-1]
        return round(float(100 * (value - low) / (high - low)), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Each place with its label. Only the ends, if labels would collide on a narrow page."""
        ticks = [(self.place(tick), _label(tick)) for tick in self._ticks]
        crowded = any(len(label) > _LONGEST_LABEL for _, label in ticks)
        return [ticks[0], ticks[-1]] if crowded else ticks


def _label(tick: Decimal) -> str:
    tick = tick.normalize()
    return f"{tick:,f}" if -6 < tick.adjusted() < 12 else f"{tick:e}"
