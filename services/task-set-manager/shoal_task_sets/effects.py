"""What a step changes and publishes, gathered as it goes."""

from dataclasses import dataclass
from typing import Any, Literal

from shoal.core import Outbox, Step, Tables
from shoal.topics import Layout, Stream, Topic
from shoal.wire.tasks import AboutRun


@dataclass(slots=True, kw_only=True)
class Settle(AboutRun):
    """The manager's note to itself, among the agents' reports.

    An agent reports a task's end before its allocation is released. So once this is read back,
    any such report has been read too, however far behind the manager was.
    """

    type: Literal["settle"] = "settle"
    allocation: str


class Effects:
    def __init__(self, layout: Layout, partition: int) -> None:
        self.outbox = Outbox(layout)
        self.now = 0.0
        self._partition = partition
        self._changes: Tables = {}

    def put(self, table: str, key: str, row: object) -> None:
        self._changes.setdefault(table, {})[key] = row

    def delete(self, table: str, key: str) -> None:
        self.put(table, key, None)

    def event(self, tenant: str, name: str, kind: str, /, **fields: Any) -> None:
        stream = Stream(Topic.TASK_EVENTS, self._partition, tenant)
        self.outbox.publish(stream, name, {"type": kind, "set": name, **fields, "time": self.now})

    def request(self, tenant: str, app: str, kind: str, /, **fields: Any) -> None:
        stream = Stream(Topic.REQUESTS, 0, tenant)
        self.outbox.publish(stream, app, {"type": kind, "app": app, **fields})

    def note(self, note: Settle) -> None:
        self.outbox.send(Topic.TASK_REPORTS, self._partition, note)

    def drain(self, deadline: float | None) -> Step:
        changes, self._changes = self._changes, {}
        return Step(changes, self.outbox.drain(), deadline)
