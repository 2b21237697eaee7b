"""A run's allocations and attempts, and how each attempt comes by its one result.

Two witnesses speak of an attempt, on different topics and so in any order. The agent knows how
the process ended, and the scheduler knows why the allocation did.

- A task that ended by itself, or that the manager stopped, needs only the agent's word.
- One that the agent interrupted waits for `released`, whose reason decides what it costs.
- `released` alone waits a moment for the agent, in case the task had just succeeded.

An attempt is forgotten with its result, so whatever is said of it later is passed over.
"""

from abc import ABC, abstractmethod
from math import inf
from typing import Any

from sortedcontainers import SortedList

from shoal.messages.task_sets import SubmitSet
from shoal.quantities import describe_duration
from shoal.wire.tasks import StopTask, TaskCommand, TaskExited, Warn
from shoal_task_sets.demand import Demand
from shoal_task_sets.effects import Effects
from shoal_task_sets.indexes import Indexes
from shoal_task_sets.notes import Settle
from shoal_task_sets.retrying import CHARGED
from shoal_task_sets.state import Attempt, NodeRow, Retry, Seat
from shoal_task_sets.store import Store

SETTLE_SECONDS = 2.0
MAX_MESSAGE_CHARACTERS = 2000


class Seats(ABC):
    def __init__(self, effects: Effects, store: Store, spec: SubmitSet) -> None:
        self.store, self.spec, self.row = store, spec, store.row
        self.demand = Demand(effects, store, spec)
        self.indexes = Indexes(spec.indexes())
        self._effects = effects
        self._seats, self._attempts = store.seats, store.attempts
        self._about: dict[str, Any] = {
            "tenant": store.tenant,
            "set": store.name,
            "run": store.row.run,
        }
        self._changed: set[str] = set()
        """The seats to be tended before the step ends."""
        self._alarms = SortedList(
            (seat.wake_at, allocation)
            for allocation, seat in store.seats.items()
            if seat.wake_at is not None
        )

    @abstractmethod
    def _succeeded(self, attempt: Attempt) -> None:
        """The attempt, already forgotten, exited with 0."""

    @abstractmethod
    def _failed(self, attempt: Attempt, cause: str) -> None:
        """The attempt, already forgotten, ended in any other way."""

    @abstractmethod
    def _unseated(self, allocation: str, seat: Seat) -> None:
        """The seat, already forgotten, will run nothing more."""

    def _drain(self, allocation: str) -> None:
        self._seats.edit(allocation).draining = True

    def on_warning(self, allocation: str, deadline: float | None) -> None:
        if allocation in self._seats:
            seat = self._seats.edit(allocation)
            seat.warned = deadline is not None
            self._drain(allocation)
            for attempt in self._attempts_in(seat):
                self._command(attempt.node, Warn(**self._about_attempt(attempt), deadline=deadline))

    def on_released(self, allocation: str, reason: str) -> None:
        seat = self._seats.get(allocation)
        if seat is None or seat.released is not None:
            return
        self._seats.edit(allocation).released = reason
        if seat.queue or not all(attempt.interrupted for attempt in self._attempts_in(seat)):
            self._set_alarm(allocation, self._effects.now + SETTLE_SECONDS)
        else:
            self._settle(allocation)

    def _on_exited(self, attempt: Attempt, report: TaskExited) -> None:
        if attempt.interrupted:
            return
        self._attempts.edit(attempt.position)
        attempt.exit_code = report.exit_code
        attempt.message = report.message[:MAX_MESSAGE_CHARACTERS]
        seat = self._seats[attempt.allocation]
        if report.cause == "exited" and report.exit_code == 0:
            self._succeeded(self._forget(attempt))
        elif report.cause in CHARGED:
            plain = report.cause.replace("_", " ")
            attempt.message = attempt.message or (
                f"exit code {report.exit_code}" if report.cause == "exited" else plain
            )
            self._failed(self._forget(attempt), report.cause)
        else:
            attempt.interrupted = report.cause
            if attempt.stopping or seat.released is not None:
                self._end_interrupted(attempt, seat.released)
            else:
                self._give_back(attempt.allocation)

    def _settle(self, allocation: str) -> None:
        """Nothing more will be heard of a seat."""
        seat = self._seats[allocation]
        for attempt in self._attempts_in(seat):
            self._end_interrupted(attempt, seat.released)
        self._unseat(allocation)

    def _end_interrupted(self, attempt: Attempt, reason: str | None) -> None:
        if attempt.stopping and reason in (None, "released"):
            cause, attempt.message = attempt.stopping, f"stopped: {attempt.stopping}"
        elif reason == "expired" and self.spec.duration:
            limit = describe_duration(self.spec.duration)
            cause, attempt.message = "expired", f"stopped at its time limit of {limit}"
        elif reason == "released" and attempt.interrupted:
            cause = attempt.interrupted
            attempt.message = attempt.message or f"{cause} by its node"
        else:
            assert reason is not None
            cause, attempt.message = reason, f"its allocation ended: {reason}"
        self._failed(self._forget(attempt), cause)

    def _ring_alarms(self) -> None:
        while self._alarms and self._alarms[0][0] <= self._effects.now:
            allocation = self._alarms[0][1]
            self._set_alarm(allocation, None)
            if self._seats[allocation].released is None:
                self._drain(allocation)
            else:
                self._effects.note(Settle(**self._about, allocation=allocation))

    def _next_alarm(self) -> float:
        return self._alarms[0][0] if self._alarms else inf

    def _set_alarm(self, allocation: str, at: float | None) -> None:
        seat = self._seats.edit(allocation)
        if seat.wake_at is not None:
            self._alarms.remove((seat.wake_at, allocation))
        seat.wake_at = at
        if at is not None:
            self._alarms.add((at, allocation))

    def _seat(self, allocation: str, node: str) -> None:
        self._seats.put(allocation, Seat(node=node, since=self._effects.now))
        if node not in self.store.nodes:
            self.store.nodes.put(node, NodeRow())

    def _give_back(self, allocation: str) -> None:
        """Release the allocation, which stops whatever runs in it."""
        seat = self._seats.edit(allocation)
        if not seat.given_back and seat.released is None:
            self.demand.release(allocation)
        seat.given_back = True
        if not seat.running and not seat.queue:
            self._unseat(allocation)

    def _unseat(self, allocation: str) -> None:
        if seat := self._seats.get(allocation):
            self._set_alarm(allocation, None)
            self._seats.drop(allocation)
            self._unseated(allocation, seat)

    def _begin(self, allocation: str, task: Retry) -> Attempt:
        seat = self._seats.edit(allocation)
        seat.running.append(task.position)
        attempt = Attempt(
            position=task.position,
            number=task.attempts + 1,
            failures=task.failures,
            allocation=allocation,
            node=seat.node,
            since=self._effects.now,
        )
        return self._attempts.put(task.position, attempt)

    def _stop_attempt(self, attempt: Attempt, cause: str) -> None:
        """End it, and keep its allocation."""
        if not attempt.stopping and not attempt.interrupted:
            self._attempts.edit(attempt.position).stopping = cause
            self._command(attempt.node, StopTask(**self._about_attempt(attempt), reason=cause))

    def _announce(self, attempt: Attempt) -> None:
        if not attempt.started:
            self._attempts.edit(attempt.position).started = True
            self._attempt_event("started", attempt)

    def _forget(self, attempt: Attempt) -> Attempt:
        self._announce(attempt)
        self._attempts.drop(attempt.position)
        self._seats.edit(attempt.allocation).running.remove(attempt.position)
        self._changed.add(attempt.allocation)
        return attempt

    def _attempts_in(self, seat: Seat) -> list[Attempt]:
        return [self._attempts[position] for position in seat.running]

    def _about_attempt(self, attempt: Attempt) -> dict[str, Any]:
        return self._about | {
            "index": self.indexes.index(attempt.position),
            "attempt": attempt.number,
            "allocation": attempt.allocation,
        }

    def _command(self, node: str, command: TaskCommand) -> None:
        self._effects.outbox.command(node, command)

    def _event(self, kind: str, **fields: Any) -> None:
        self._effects.event(self.store.tenant, self.store.name, kind, run=self.row.run, **fields)

    def _attempt_event(self, kind: str, attempt: Attempt, **fields: Any) -> None:
        index = self.indexes.index(attempt.position)
        self._event(kind, index=index, attempt=attempt.number, node=attempt.node, **fields)
