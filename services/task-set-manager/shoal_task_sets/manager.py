"""The core: finds the set that each input is about, and begins and ends its runs."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256
from math import inf
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from sortedcontainers import SortedList

from shoal.core import CoreInput, Step, Tables, row_key
from shoal.errors import NewerFormatError
from shoal.messages.events import Accepted, Allocated, Moved, Rejected, Released
from shoal.messages.intake import BadMessageError, Intake
from shoal.messages.task_sets import CancelSet, ResizeSet, SubmitSet, TaskSetMessage
from shoal.topics import DEFAULT_TENANT, SET_APP_PREFIX, Layout, Record, Topic
from shoal.validation import lower_case
from shoal.wire.envelope import Unpacker, WireError
from shoal.wire.tasks import SET_SECTION_PREFIX, SetSummary, TaskReport
from shoal_task_sets.effects import Effects, Settle
from shoal_task_sets.run import APP_CANCELLED, Run
from shoal_task_sets.state import (
    ATTEMPTS,
    META,
    NODES,
    RETRIES,
    SETS,
    SPECS,
    STATE_VERSION,
    Attempt,
    Retry,
    SetRow,
    State,
    as_row,
)

FINISHED_SETS_KEPT = 250
"""In each partition."""
REPEAT_SECONDS = 24 * 3600
"""For so long after a set has finished, the same `submit` is a repeat and not a new run."""

_Heard = Accepted | Rejected | Allocated | Released | Moved
_allocation_event: TypeAdapter[_Heard] = TypeAdapter(Annotated[_Heard, Field(discriminator="type")])
_intake = Intake[TaskSetMessage](TaskSetMessage, "set")
_unpack_reports = Unpacker[TaskReport | Settle](TaskReport | Settle)
_SET_APP_KEY = SET_APP_PREFIX.encode()


class RefusalError(Exception):
    """Its arguments are the `reason` and `message` of a `rejected` event."""


class TaskSetManager:
    def __init__(self, layout: Layout, partition: int, state: Tables) -> None:
        self._layout, self._partition = layout, partition
        self._effects = Effects(layout, partition)
        meta = state.get(META, {}).get("manager", {"version": STATE_VERSION, "last_run": 0})
        if meta["version"] > STATE_VERSION:
            raise NewerFormatError("the task-set journal", meta["version"], STATE_VERSION)
        self._last_run: int = meta["last_run"]
        self._sets = {key: SetRow(**row) for key, row in state.get(SETS, {}).items()}
        self._finished = SortedList(
            (row.finished, key) for key, row in self._sets.items() if row.finished is not None
        )
        nodes, attempts, retries = (_by_set(state, table) for table in (NODES, ATTEMPTS, RETRIES))
        self._nodes = {key: set(nodes[key]) for key in self._sets}
        self._runs = {
            key: Run(
                self._effects,
                key.partition("\t")[0],
                SubmitSet.model_validate(spec),
                self._sets[key],
                self._nodes[key],
                {allocation: Attempt(**row) for allocation, row in attempts[key].items()},
                (Retry(**row) for row in retries[key].values()),
            )
            for key, spec in state.get(SPECS, {}).items()
        }
        self._touched = set(self._runs)
        self._wake_at: dict[str, float] = {}
        self._alarms: SortedList[tuple[float, str]] = SortedList()
        self._stored = {key: as_row(self._sets[key]) for key in self._runs}
        """The row of each live set as last journalled."""

    def step(self, inputs: Sequence[CoreInput], now: float) -> Step:
        self._effects.now = now
        for item in inputs:
            if not isinstance(item, Record):
                continue
            match item.stream.topic:
                case Topic.TASK_SETS:
                    self._on_message(item)
                case Topic.TASK_REPORTS:
                    self._on_reports(item)
                case Topic.ALLOCATIONS if (item.key or b"").startswith(_SET_APP_KEY):
                    self._on_allocation_event(item)
        for at, key in self._alarms:
            if at > now:
                break
            self._touched.add(key)
        for key in sorted(self._touched):
            run = self._runs[key]
            self._set_alarm(key, run.adjust())
            if (row := as_row(run.row)) != self._stored.get(key):
                self._stored[key] = row
                self._effects.put(SETS, key, dict(row))
        self._touched.clear()
        return self._effects.drain(self._alarms[0][0] if self._alarms else None)

    def dump(self) -> Tables:
        runs = self._runs.items()
        tables: Tables = {
            META: {"manager": self._meta()} if self._last_run else {},
            SETS: {key: as_row(row) for key, row in self._sets.items()},
            SPECS: {key: _stored_spec(run.spec) for key, run in runs},
            ATTEMPTS: {
                row_key(key, allocation): as_row(attempt)
                for key, run in runs
                for allocation, attempt in run.attempts.items()
            },
            RETRIES: {
                row_key(key, str(retry.position)): as_row(retry)
                for key, run in runs
                for retry in run.policy.retries
            },
            NODES: {
                row_key(key, node): True
                for key, nodes in self._nodes.items()
                for node in sorted(nodes)
            },
        }
        return {name: rows for name, rows in tables.items() if rows}

    def summary(self) -> Mapping[str, object]:
        sections = {}
        for key, row in sorted(self._sets.items()):
            tenant, _, name = key.partition("\t")
            scope = "" if tenant == DEFAULT_TENANT else f"tenant.{tenant}."
            sections[scope + SET_SECTION_PREFIX + name] = SetSummary(
                name=name,
                run=row.run,
                kind=row.kind,
                state=row.state,
                counts=self._counts(key),
                queue=row.queue,
                user=row.user,
                nodes=sorted(self._nodes[key]),
                submitted=row.submitted,
                finished=row.finished,
                reason=row.reason,
            )
        return sections

    def _on_message(self, record: Record) -> None:
        try:
            name, fields = _intake.address(record.value)
        except BadMessageError as error:
            if self._partition == 0:
                self._effects.outbox.dead_letter(record, str(error), self._effects.now)
            return
        if self._layout.partition_of_set(name) != self._partition:
            return
        tenant = record.stream.tenant
        key = row_key(tenant, name)
        kind = lower_case(fields.get("type"))
        of = kind if kind in ("submit", "resize", "cancel") else None
        try:
            self._obey(tenant, key, fields)
        except RefusalError as refusal:
            reason, message = refusal.args
            self._effects.event(tenant, name, "rejected", of=of, reason=reason, message=message)
            return
        row = self._sets[key]
        self._effects.event(
            tenant, name, "accepted", run=row.run, of=of, state=row.state, counts=self._counts(key)
        )
        if run := self._runs.get(key):
            self._after_input(run)

    def _obey(self, tenant: str, key: str, fields: dict[str, Any]) -> None:
        try:
            message = _intake.validate(fields)
        except BadMessageError as error:
            raise RefusalError("invalid", str(error)) from None
        row, run = self._sets.get(key), self._runs.get(key)
        match message:
            case SubmitSet():
                self._submit(tenant, key, message)
            case _ if row is None:
                raise RefusalError("unknown_set", f"there is no set named {message.set!r}")
            case CancelSet() if run:
                run.stop(State.CANCELLED, "cancelled on request")
            case ResizeSet():
                assert row is not None
                if row.state != State.RUNNING:
                    raise RefusalError("finished", f"cannot be resized: its state is {row.state}")
                row.target = message.count

    def _submit(self, tenant: str, key: str, spec: SubmitSet) -> None:
        if spec.kind != "batch":
            raise RefusalError("unsupported", f"kind: {spec.kind} is not supported; use batch")
        now, stored = self._effects.now, _stored_spec(spec)
        digest = sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
        if (old := self._sets.get(key)) is not None:
            recent = old.finished is None or now < old.finished + REPEAT_SECONDS
            if recent and old.digest == digest:
                return
            if old.finished is None:
                raise RefusalError(
                    "conflict",
                    f"a different set named {spec.set!r} is {old.state}: "
                    "choose another name, or cancel it and wait for it to finish",
                )
            self._forget(old.finished, key)
        # From the time, because nodes keep logs by run and can outlive a cluster's journals.
        self._last_run = max(self._last_run + 1, int(now * 1000))
        row = self._sets[key] = SetRow(
            run=self._last_run,
            kind=spec.kind,
            digest=digest,
            queue=spec.queue,
            user=spec.user,
            submitted=now,
            target=spec.indexes().size,
        )
        self._nodes[key] = set()
        self._runs[key] = Run(self._effects, tenant, spec, row, self._nodes[key], {}, ())
        self._effects.put(META, "manager", self._meta())
        self._effects.put(SPECS, key, stored)

    def _on_reports(self, record: Record) -> None:
        try:
            reports = _unpack_reports(record.value)
        except WireError as error:
            if isinstance(error.args[0], NewerFormatError):
                raise error.args[0] from None  # Passing over it would lose a task's result.
            self._effects.outbox.dead_letter(record, str(error), self._effects.now)
            return
        for report in reports:
            run = self._runs.get(row_key(report.tenant, report.set))
            if run and run.row.run == report.run:
                run.on_report(report)
                self._after_input(run)

    def _on_allocation_event(self, record: Record) -> None:
        try:
            event = _allocation_event.validate_json(record.value)
        except ValidationError:
            return  # Of a type that does not matter here, or not an event at all.
        run = self._runs.get(row_key(record.stream.tenant, event.app.removeprefix(SET_APP_PREFIX)))
        if run is None or (event.request_id != run.request_id and not isinstance(event, Moved)):
            return
        match event:
            case Accepted() | Moved():
                run.row.queue = event.queue
            case Allocated():
                run.on_allocated(event.allocations)
            case Released():
                run.on_released(event.allocations, event.reason)
            case Rejected(reason="cancelled"):
                run.stop(State.CANCELLED, APP_CANCELLED)
            case Rejected():
                run.stop(State.FAILED, event.message)
        self._after_input(run)

    def _after_input(self, run: Run) -> None:
        if run.is_over:
            self._finish(run)
        else:
            self._touched.add(run.key)

    def _finish(self, run: Run) -> None:
        key, row = run.key, run.row
        run.end_request()
        if row.outcome is None and row.failed:
            row.outcome = State.FAILED.value
            row.reason = (
                f"{row.failed} of {row.launched} tasks failed; the first was {row.first_failure}"
            )
        row.state, row.finished = row.outcome or State.SUCCEEDED.value, self._effects.now
        del self._runs[key]
        self._touched.discard(key)
        self._stored.pop(key, None)
        self._set_alarm(key, inf)
        self._effects.delete(SPECS, key)
        self._effects.put(SETS, key, as_row(row))
        self._effects.event(
            run.tenant,
            run.name,
            "set_finished",
            run=row.run,
            state=row.state,
            counts=self._counts(key),
            reason=row.reason,
        )
        self._finished.add((row.finished, key))
        while len(self._finished) > FINISHED_SETS_KEPT:
            self._forget(*self._finished[0])

    def _forget(self, finished: float, key: str) -> None:
        self._finished.remove((finished, key))
        del self._sets[key]
        self._effects.delete(SETS, key)
        for node in sorted(self._nodes.pop(key)):
            self._effects.delete(NODES, row_key(key, node))

    def _set_alarm(self, key: str, at: float) -> None:
        if key in self._wake_at:
            self._alarms.remove((self._wake_at.pop(key), key))
        if at < inf:
            self._wake_at[key] = at
            self._alarms.add((at, key))

    def _counts(self, key: str) -> dict[str, int]:
        row = self._sets[key]
        total = max(row.target, row.launched)
        running = len(self._runs[key].attempts) if key in self._runs else 0
        rest = total - running - row.succeeded - row.failed
        waiting = rest if row.state == State.RUNNING else 0
        return {
            "total": total,
            "waiting": waiting,
            "running": running,
            "succeeded": row.succeeded,
            "failed": row.failed,
            "cancelled": rest - waiting,
        }

    def _meta(self) -> dict[str, int]:
        return {"version": STATE_VERSION, "last_run": self._last_run}


def _stored_spec(spec: SubmitSet) -> dict[str, Any]:
    """Without defaults, so that a field added later leaves the digest as it was."""
    return spec.model_dump(mode="json", exclude_defaults=True)


def _by_set(state: Tables, table: str) -> dict[str, dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, row in state.get(table, {}).items():
        tenant, name, rest = key.split("\t", 2)
        rows[row_key(tenant, name)][rest] = row
    return rows
