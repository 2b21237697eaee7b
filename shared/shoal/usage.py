"""What accounting stores, in its changelog and in Redis alike.

Each meter has one `Reading`, which covers the periods still open, and `Page`s of closed ones.
Figures are amount-seconds, in the units of `Amounts`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pydantic import TypeAdapter

from shoal.errors import NewerFormatError
from shoal.quantities import Amounts
from shoal.wire.usage import HOUR

USAGE_VERSION = 1
DAY = 24 * HOUR
HOURLY_DAYS = 31
"""Hours are told apart for so many days, today among them. Days are for ever."""

ACCOUNTING = "accounting"
READINGS = "readings"
"""A section of accounting's snapshot, in partition 0: a list of `Reading`."""
SHELVES = "shelves"
"""Another: for each shelf its service and partition, and the least epoch and offset it may have."""
PAGES = "pages"
"""The section of a shelf's snapshot: a list of `Page`."""

Used: TypeAlias = dict[str, int]

_UNITS = {"cpu": 1000, "memory": 1024**3, "gpu": 1000}
COLUMNS = {"cpu": "cpu_hours", "memory": "memory_gib_hours", "gpu": "gpu_hours"}


class Meter(NamedTuple):
    tenant: str
    queue: str
    user: str | None
    sub_cluster: str


class Shelf(NamedTuple):
    """One page of every meter: in Redis, a snapshot."""

    service: str
    partition: int


def month_start(time: float) -> int:
    day = datetime.fromtimestamp(time // DAY * DAY, UTC)
    return int(day.replace(day=1).timestamp())


class Tier(NamedTuple):
    """Periods of one length. A page holds the hours of a day, or the days of a month."""

    name: str
    seconds: int

    def floor(self, time: float) -> int:
        return int(time // self.seconds) * self.seconds

    def page_start(self, time: float) -> int:
        return DAYS.floor(time) if self is HOURS else month_start(time)

    def shelf(self, time: float) -> Shelf:
        """Those of hours form a ring, so old pages are overwritten and none has to be deleted."""
        if self is HOURS:
            return Shelf(self.service, int(time // DAY) % (HOURLY_DAYS + 1))
        day = datetime.fromtimestamp(time, UTC)
        return Shelf(self.service, day.year * 100 + day.month)

    def oldest(self, now: float) -> int:
        """The start of the first period that is still kept."""
        return max(0, DAYS.floor(now) - (HOURLY_DAYS - 1) * DAY) if self is HOURS else 0

    @property
    def service(self) -> str:
        return f"{ACCOUNTING}.{self.name}"


HOURS, DAYS = Tier("hours", HOUR), Tier("days", DAY)


@dataclass(slots=True, kw_only=True)
class Reading:
    """A meter's latest report. At a later time t its total is `total + holding * (t - time)`."""

    v: int = USAGE_VERSION
    meter: Meter
    time: float
    total: dict[str, float]
    holding: Amounts
    opened: dict[str, Used] = field(default_factory=dict)
    """By tier: the total at the start of the period that `time` is in."""
    carried: dict[str, float] = field(default_factory=dict)
    """The part of `total` from before its scheduler last began to count from nothing."""

    def total_at(self, time: float, rates: Mapping[str, float]) -> Used:
        """Rounded here, and so once, which makes periods add up to the total exactly."""
        since = max(0.0, time - self.time)
        return {
            name: round(self.total.get(name, 0) + rates.get(name, 0) * since)
            for name in {**self.total, **rates}
        }

    def periods(
        self, tier: Tier, since: int, until: float, rates: Mapping[str, float]
    ) -> Iterator[tuple[int, Used]]:
        """The start and use of each period from its own on, of those from `since` to `until`."""
        own = tier.floor(self.time)
        start = max(own, since)
        before = self.opened.get(tier.name, {}) if start == own else self.total_at(start, rates)
        while start < until and (rates or start == own):
            after = self.total_at(min(start + tier.seconds, until), rates)
            yield start, {name: n - before.get(name, 0) for name, n in after.items()}
            start, before = start + tier.seconds, after


@dataclass(slots=True, kw_only=True)
class Page:
    v: int = USAGE_VERSION
    meter: Meter
    start: int
    used: dict[str, list[int]] = field(default_factory=dict)
    """By resource, a figure for each period from `start`. Zeros at the end are left out."""


Row = TypeVar("Row", Reading, Page)

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def read_row(kind: type[Row], row: Mapping[str, Any]) -> Row:
    if row["v"] > USAGE_VERSION:
        raise NewerFormatError("a row of accounting", row["v"], USAGE_VERSION)
    read: Row = _adapter(kind).validate_python(row)
    return read


def in_hours(name: str, amount_seconds: float) -> float:
    """Memory in GiB-hours, and any other resource in hours of one of it."""
    return amount_seconds / (_UNITS.get(name, 1) * HOUR)


def resource_hours(readings: Iterable[Reading], now: float) -> dict[str, dict[str, float]]:
    """`cpu_hours`, `memory_gib_hours` and `gpu_hours` by leaf queue, what still runs included."""
    queues: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(COLUMNS.values(), 0.0))
    for reading in readings:
        total = reading.total_at(now, reading.holding)
        for name, column in COLUMNS.items():
            queues[reading.meter.queue][column] += in_hours(name, total.get(name, 0))
    return dict(sorted(queues.items()))
