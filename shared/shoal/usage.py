"""Resource-hours, from the rows that accounting keeps."""

from collections import defaultdict
from collections.abc import Iterable

from shoal.wire.usage import Usage

ACCOUNTING = "accounting"
USAGE = "usage"
"""The section of accounting's snapshot, in partition 0: a list of `Usage`."""

_UNITS = {
    "cpu_hours": ("cpu", 1000),
    "memory_gib_hours": ("memory", 1024**3),
    "gpu_hours": ("gpu", 1000),
}


def resource_hours(rows: Iterable[Usage], now: float) -> dict[str, dict[str, float]]:
    """`cpu_hours`, `memory_gib_hours` and `gpu_hours` by leaf queue, what still runs included."""
    queues: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_UNITS, 0.0))
    for row in rows:
        since = max(0.0, now - row.time)
        for column, (name, unit) in _UNITS.items():
            used = row.total.get(name, 0.0) + row.holding.get(name, 0) * since
            queues[row.queue][column] += used / unit / 3600
    return dict(sorted(queues.items()))
