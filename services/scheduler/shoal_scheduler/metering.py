"""What each user has held in each queue, over time, for accounting."""

from dataclasses import dataclass, field, replace

from shoal.quantities import Amounts
from shoal.wire.usage import HOUR, Usage
from shoal_scheduler.shapes import add, nonzero

REPORT_EVERY = 5.0


@dataclass(slots=True, eq=False)
class Meter:
    tenant: str
    queue: str
    user: str | None
    time: float | None = None
    """None until it has held something."""
    total: dict[str, float] = field(default_factory=dict)
    """Amount-seconds up to `time`."""
    holding: Amounts = field(default_factory=dict)

    def change(self, amounts: Amounts, sign: int, now: float) -> None:
        if self.time is None:
            self.time = now
        elif now > self.time:
            for name, amount in self.holding.items():
                if amount:
                    self.total[name] = self.total.get(name, 0) + amount * (now - self.time)
            self.time = now
        add(self.holding, amounts, sign)


class Meters:
    def __init__(self) -> None:
        self.all: dict[tuple[str, str, str | None], Meter] = {}
        self.unreported: dict[Meter, None] = {}
        self._next_report = 0.0
        self._closing: list[Meter] = []
        """Copies of meters as an hour left them. They go out in the step that makes them."""

    def get(self, tenant: str, queue: str, user: str | None) -> Meter:
        key = (tenant, queue.casefold(), user)
        if key not in self.all:
            self.all[key] = Meter(tenant, queue, user)
        return self.all[key]

    def change(self, meter: Meter, amounts: Amounts, sign: int, now: float) -> None:
        if meter in self.unreported and meter.time is not None and meter.time // HOUR < now // HOUR:
            self._closing.append(
                replace(meter, total=dict(meter.total), holding=dict(meter.holding))
            )
        meter.change(amounts, sign, now)
        self.unreported[meter] = None

    def deadline(self) -> float | None:
        return self._next_report if self.unreported else None

    def report(self, sub_cluster: str, now: float) -> list[Usage]:
        meters, self._closing = self._closing, []
        if self.unreported and now >= self._next_report:
            meters += self.unreported
            self.unreported, self._next_report = {}, now + REPORT_EVERY
        return [
            Usage(
                sub_cluster=sub_cluster,
                tenant=meter.tenant,
                queue=meter.queue,
                user=meter.user,
                time=now if meter.time is None else meter.time,
                total=dict(meter.total),
                holding=nonzero(meter.holding),
            )
            for meter in meters
        ]
