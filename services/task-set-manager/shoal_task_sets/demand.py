"""A run's dealings with the router, as the app `set:<name>`."""

from collections.abc import Mapping
from math import inf
from typing import Any

from shoal.constraints.model import NODE
from shoal.messages.requests import Gang, SchedulingRequest
from shoal.messages.task_sets import MEMBER_TAG, SubmitSet
from shoal.quantities import describe_duration
from shoal.topics import app_of_set
from shoal_task_sets.effects import Effects
from shoal_task_sets.retrying import back_off
from shoal_task_sets.store import Store

RELEASES_PER_MESSAGE = 1000
EXACT_BELOW = 100
"""A larger demand may be overstated by a tenth, which spares a message for each few tasks."""
FORGOTTEN_SECONDS = 600
"""The router forgets a finished request in time, so one that has lain idle is not taken up."""

_SHARED_FIELDS = SchedulingRequest.model_fields.keys() & SubmitSet.model_fields.keys()
_PASSED_ON = _SHARED_FIELDS - {"type", "count", "constraint", "gang"}


def placement(spec: SubmitSet, avoided: list[str]) -> dict[str, Any]:
    """The request's `constraint` and `gang`."""
    terms = spec.model_dump(mode="json", include={"constraint", "gang"}, exclude_defaults=True)
    parts = [terms["constraint"]] if "constraint" in terms else []
    if spec.one_per_node:
        parts.append({"tag": MEMBER_TAG, "max": 0})
    if avoided:
        parts.append({"label": NODE, "values": avoided, "negate": True})
    if parts:
        terms["constraint"] = parts[0] if len(parts) == 1 else {"all": parts}
    return terms


def stays_together(spec: SubmitSet) -> bool:
    """Such a set keeps its request while it holds room: a new one could land in another rack."""
    return isinstance(spec.gang, Gang) and spec.gang.within is not None


class Demand:
    def __init__(self, effects: Effects, store: Store, spec: SubmitSet) -> None:
        self._effects, self._store, self._spec = effects, store, spec
        self._row = store.request
        self._fields = spec.model_dump(mode="json", include=_PASSED_ON, exclude_defaults=True)
        self._fields.setdefault("resources", dict(spec.resources))
        if spec.one_per_node:
            self._fields["tags"] = [*spec.tags, MEMBER_TAG]
        self._to_release: list[str] = []

    @property
    def request_id(self) -> str:
        generation = self._row.generation
        return f"run-{self._store.row.run}" + (f".{generation}" if generation else "")

    def owns(self, request_id: str | None) -> bool:
        """Whether it is of this run, in any generation."""
        return (request_id or "").partition(".")[0] == f"run-{self._store.row.run}"

    def count_grant(self) -> None:
        row = self._row
        row.granted, row.since, row.timeouts = row.granted + 1, self._effects.now, 0

    def release(self, allocation: str) -> None:
        self._to_release.append(allocation)

    def ask(self, wanted: int, terms: Mapping[str, Any]) -> float:
        """Have this many allocations waiting, on these terms. Says when to call again."""
        now, row, limit = self._effects.now, self._row, self._spec.request_timeout or inf
        self.flush()
        if wanted and self._owed and row.since + limit <= now:
            self._time_out(limit)
        if now < row.resume_at:
            return row.resume_at
        idle = not self._owed and not self._store.seats and row.since + FORGOTTEN_SECONDS < now
        if row.asked and (terms != row.terms or (wanted and idle)):
            self.renew()
        if isinstance(gang := terms.get("gang"), dict):
            wanted = self._for_gang(wanted, gang.get("min", 0))
        slack = wanted // 10 if wanted >= EXACT_BELOW else 0
        if not wanted <= self._owed <= wanted + slack:
            if not self._owed:
                row.since = now
            row.terms = dict(terms)
            self._send(row.granted + wanted)
        return row.since + limit if self._owed else inf

    def renew(self) -> None:
        """Withdraw what waits, and use another id from now on. What was granted stays."""
        row = self._row
        if self._owed and row.granted:
            self._send(0)
        elif self._owed:
            self._publish("cancel", request_id=self.request_id)
        row.generation, row.asked, row.granted = row.generation + 1, 0, 0

    def close(self) -> None:
        """This also ends any allocation that is on its way here."""
        self.flush()
        if self._row.open:
            self._row.open = False
            self._publish("cancel", request_id=None if self._row.generation else self.request_id)

    def flush(self) -> None:
        allocations, self._to_release = self._to_release, []
        for start in range(0, len(allocations), RELEASES_PER_MESSAGE):
            self._publish("release", allocations=allocations[start : start + RELEASES_PER_MESSAGE])

    @property
    def _owed(self) -> int:
        return max(0, self._row.asked - self._row.granted)

    def _for_gang(self, wanted: int, least: int) -> int:
        """Fewer than make up the gang's minimum would never start. The surplus is given back."""
        if 0 < wanted < least:
            held = sum(not (s.given_back or s.released) for s in self._store.seats.values())
            return max(wanted, least - min(held, self._row.granted))
        if self._row.granted:
            return max(wanted, least - self._row.granted)  # A lower count is invalid.
        return wanted

    def _time_out(self, limit: float) -> None:
        row, store = self._row, self._store
        row.timeouts += 1
        pause = back_off(self._spec.back_off, row.timeouts)
        row.resume_at = self._effects.now + pause
        if row.granted:
            self._send(0)
            row.asked = row.granted
        else:
            self.renew()
        self._effects.event(
            store.tenant,
            store.name,
            "notice",
            run=store.row.run,
            reason="request_timeout",
            message=f"given no room in {describe_duration(limit)}; "
            f"asking again in {describe_duration(pause)}",
        )

    def _send(self, count: int) -> None:
        self._row.asked, self._row.open = count, True
        fields = self._fields | self._row.terms
        self._publish(
            "request", request_id=self.request_id, count=count, needs_agent=True, **fields
        )

    def _publish(self, kind: str, **fields: Any) -> None:
        self._effects.request(self._store.tenant, app_of_set(self._store.name), kind, **fields)
