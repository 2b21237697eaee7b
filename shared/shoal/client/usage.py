"""Resource-hours, as the gateway reports them."""

from datetime import date, datetime

from shoal.messages.events import Output


class UsageRow(Output):
    """What one group held in one period. A field that it was not grouped by is None."""

    start: datetime | None = None
    """Of the period."""
    tenant: str | None = None
    queue: str | None = None
    user: str | None = None
    sub_cluster: str | None = None
    hours: dict[str, float]
    """By resource, with `cpu`, `memory` and `gpu` always there. Memory is in GiB-hours."""


class UsageReport(Output):
    since: datetime | None
    """With `until`, the time that it covers. None is from the beginning."""
    until: datetime
    period: str | None
    by: tuple[str, ...]
    stale: bool
    """Accounting is away, so nothing is counted after it was last heard of."""
    rows: tuple[UsageRow, ...]


def moment(value: date | str | None) -> str | None:
    return value.isoformat() if isinstance(value, date) else value
