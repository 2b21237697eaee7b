"""Adds accounting's rows up by period and group. Values in, values out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from shoal.usage import (
    COLUMNS,
    DAY,
    DAYS,
    HOURS,
    Meter,
    Page,
    Reading,
    Shelf,
    Tier,
    Used,
    in_hours,
    month_start,
)
from shoal_gateway.errors import ApiError
from shoal_gateway.usage_query import Period, Stretch, iso

MAX_ROWS = 100_000

Group: TypeAlias = tuple[str, ...]

_FLOORS: dict[Period | None, Callable[[int], int]] = {
    None: lambda _: 0,
    "hour": HOURS.floor,
    "day": DAYS.floor,
    "month": lru_cache(maxsize=4096)(month_start),
}


class Totals:
    """Takes the readings first, and then the pages of `shelves`."""

    def __init__(
        self, by: Sequence[str], period: Period | None, stretches: Sequence[Stretch], now: float
    ) -> None:
        self._by, self._period, self._stretches, self._now = by, period, stretches, now
        self._floor = _FLOORS[period]
        self._meters: dict[Meter, tuple[Group, float]] = {}
        self._sums: dict[tuple[int, Group], Used] = defaultdict(lambda: defaultdict(int))

    def shelves(self) -> list[tuple[Tier, Shelf]]:
        days = (
            (tier, tier.shelf(day))
            for tier, start, end in self._stretches
            for day in range(DAYS.floor(start), end, DAY)
        )
        return list(dict.fromkeys(days))

    def add_readings(self, readings: Iterable[Reading]) -> None:
        for reading in readings:
            group = tuple(getattr(reading.meter, name) or "" for name in self._by)
            self._meters[reading.meter] = group, reading.time
            for tier, since, end in self._stretches:
                until = min(end, max(self._now, reading.time))
                for start, used in reading.periods(tier, since, until, reading.holding):
                    for name, amount in used.items():
                        self._add(start, group, name, amount)
            self._check_size()

    def add_pages(self, tier: Tier, pages: Iterable[Page]) -> None:
        stretches = [each for each in self._stretches if each.tier is tier]
        for page in pages:
            group, time = self._meters.get(page.meter, ((), 0))
            for _, since, end in stretches:
                # A page may be newer than the reading, which has counted from its own period on.
                until = min(end, tier.floor(time))
                for name, figures in page.used.items():
                    for index, amount in enumerate(figures):
                        if since <= (start := page.start + index * tier.seconds) < until:
                            self._add(start, group, name, amount)
            self._check_size()

    def _add(self, start: int, group: Group, name: str, amount: int) -> None:
        if amount:
            self._sums[self._floor(start), group][name] += amount

    def _check_size(self) -> None:
        if len(self._sums) > MAX_ROWS:
            raise ApiError(
                400,
                f"the answer has over {MAX_ROWS:,} rows: "
                "ask for less time, a longer period or fewer groups",
            )

    def rows(self) -> list[dict[str, Any]]:
        """In order of period and then of group. One that held nothing is left out."""
        return [
            ({"start": iso(start)} if self._period else {})
            | {field: name or None for field, name in zip(self._by, group, strict=True)}
            | {"hours": {name: in_hours(name, used[name]) for name in (*COLUMNS, *sorted(used))}}
            for (start, group), used in sorted(self._sums.items())
        ]
