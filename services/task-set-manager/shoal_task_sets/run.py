"""One live use of a set's name: its request, its attempts and their results.

Two witnesses speak of an attempt, on different topics and so in any order. The agent knows how
the process ended, and the scheduler knows why the allocation did.

- A task that ended by itself needs only the agent's word.
- One that the agent interrupted waits for `released`, whose reason decides what it costs.
- `released` alone waits a moment for the agent, in case the task had just succeeded.

An attempt is forgotten with its result, so whatever is said of it later is passed over.
"""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

from sortedcontainers import SortedList

from shoal.core import row_key
from shoal.messages.events import Allocation
from shoal.messages.task_sets import SubmitSet
from shoal.quantities import describe_duration
from shoal.topics import app_of_set
from shoal.wire.tasks import Launch, TaskExited, TaskReport, TaskStarted
from shoal_task_sets.batch import BatchScheduler, back_off
from shoal_task_sets.effects import Effects, Settle
from shoal_task_sets.state import (
    ATTEMPTS,
    NODES,
    RETRIES,
    Attempt,
    Retry,
    SetRow,
    State,
    as_row,
)

SETTLE_SECONDS = 2.0
RELEASES_PER_MESSAGE = 1000
MAX_MESSAGE_CHARACTERS = 2000
APP_CANCELLED = "its app was cancelled"

_REQUEST_FIELDS = {"resources", "queue", "user", "priority", "duration", "sub_clusters"}


class Run:
    def __init__(
        self,
        effects: Effects,
        tenant: str,
        spec: SubmitSet,
        row: SetRow,
        nodes: set[str],
        attempts: Mapping[str, Attempt],
        retries: Iterable[Retry],
    ) -> None:
        self.tenant, self.name = tenant, spec.set
        self.key = row_key(tenant, spec.set)
        self.request_id = f"run-{row.run}"
        self.spec, self.row = spec, row
        self.attempts = dict(attempts)
        self.policy = BatchScheduler(row, spec.indexes(), retries)
        self._effects = effects
        self._nodes = nodes
        self._command = list(spec.command)
        self._request = spec.model_dump(mode="json", include=_REQUEST_FIELDS, exclude_none=True)
        self._to_release: list[str] = []
        self._unsettled = SortedList(
            (attempt.settle_at, allocation)
            for allocation, attempt in attempts.items()
            if attempt.settle_at is not None
        )

    @property
    def is_over(self) -> bool:
        return not self.attempts and not (self._is_running and self.policy.has_more_tasks())

    @property
    def _is_running(self) -> bool:
        return self.row.state == State.RUNNING

    def on_allocated(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            if allocation.id in self.attempts:
                continue
            self.row.granted += 1
            if self._is_running and self.policy.wanted(len(self.attempts), self._effects.now):
                self._launch(allocation)
            else:
                self._to_release.append(allocation.id)

    def on_released(self, allocations: Iterable[Allocation], reason: str) -> None:
        if reason == "cancelled":
            self.stop(State.CANCELLED, APP_CANCELLED)
        for allocation in allocations:
            attempt = self.attempts.get(allocation.id)
            if attempt is None or attempt.released is not None:
                continue
            attempt.released = reason
            if attempt.interrupted:
                self._end_interrupted(allocation.id)
            else:
                attempt.settle_at = self._effects.now + SETTLE_SECONDS
                self._unsettled.add((attempt.settle_at, allocation.id))
                self._save(allocation.id)

    def on_report(self, report: TaskReport | Settle) -> None:
        attempt = self.attempts.get(report.allocation)
        if attempt is None:
            return
        match report:
            case TaskStarted():
                self._announce(report.allocation)
            case TaskExited() if not attempt.interrupted:
                self._on_exited(attempt, report)
            case Settle() if attempt.released is not None:
                self._end_interrupted(report.allocation)

    def stop(self, outcome: State, reason: str) -> None:
        """Launch no more, and have what runs ended. The first reason stands."""
        if not self._is_running:
            return
        self.row.state, self.row.outcome = State.STOPPING.value, outcome.value
        self.row.reason = reason[:MAX_MESSAGE_CHARACTERS]
        for retry in self.policy.retries:
            self._effects.delete(RETRIES, row_key(self.key, str(retry.position)))
        self.policy.retries.clear()
        self.end_request()

    def end_request(self) -> None:
        """This also ends any allocation that is on its way here."""
        self._release()
        if self.row.requested:
            self.row.requested = False
            self._publish("cancel", request_id=self.request_id)

    def adjust(self) -> float:
        """Bring the request in line with what is wanted, and say when to do so again."""
        now, row = self._effects.now, self.row
        self._release()
        while self._unsettled and self._unsettled[0][0] <= now:
            _, allocation = self._unsettled.pop(0)
            self.attempts[allocation].settle_at = None
            self._save(allocation)
            self._effects.note(
                Settle(tenant=self.tenant, set=self.name, run=row.run, allocation=allocation)
            )
        wanted = self.policy.wanted(len(self.attempts), now)
        if self._is_running and wanted != max(0, row.asked - row.granted):
            row.asked, row.requested = row.granted + wanted, True
            self._publish(
                "request",
                request_id=self.request_id,
                count=row.asked,
                needs_agent=True,
                **self._request,
            )
        return min(self.policy.wake_at(now), self._unsettled[0][0] if self._unsettled else inf)

    def _launch(self, allocation: Allocation) -> None:
        task = self.policy.take(self._effects.now)
        if task.attempts:
            self._effects.delete(RETRIES, row_key(self.key, str(task.position)))
        attempt = self.attempts[allocation.id] = Attempt(
            position=task.position,
            number=task.attempts + 1,
            failures=task.failures,
            node=allocation.node,
        )
        self._save(allocation.id)
        if allocation.node not in self._nodes:
            self._nodes.add(allocation.node)
            self._effects.put(NODES, row_key(self.key, allocation.node), True)
        launch = Launch(
            tenant=self.tenant,
            set=self.name,
            run=self.row.run,
            index=self.policy.index(attempt.position),
            attempt=attempt.number,
            allocation=allocation.id,
            command=self._command,
            cwd=self.spec.cwd,
            env=self.spec.env,
        )
        self._effects.outbox.command(allocation.node, launch)

    def _on_exited(self, attempt: Attempt, report: TaskExited) -> None:
        allocation = report.allocation
        attempt.exit_code = report.exit_code
        attempt.message = report.message[:MAX_MESSAGE_CHARACTERS]
        if attempt.released is None:
            self._to_release.append(allocation)
        if report.cause == "exited" and report.exit_code == 0:
            self._forget(allocation)
            self.row.succeeded += 1
            self._event("succeeded", attempt)
        elif report.cause in ("exited", "launch_failed", "out_of_memory"):
            default = "could not start" if report.exit_code is None else "exit code {}"
            attempt.message = attempt.message or default.format(report.exit_code)
            self._fail(allocation, report.cause)
        else:
            attempt.interrupted = report.cause
            if attempt.released is None:
                self._save(allocation)
            else:
                self._end_interrupted(allocation)

    def _end_interrupted(self, allocation: str) -> None:
        attempt = self.attempts[allocation]
        reason = attempt.released
        assert reason is not None
        if reason == "expired":
            limit = describe_duration(self.spec.duration or 0)
            attempt.message = f"stopped at its time limit of {limit}"
            self._fail(allocation, reason)
        elif reason == "released" and attempt.interrupted:
            # The trouble is the node's own, and the next allocation may well be there again.
            attempt.message = attempt.message or f"{attempt.interrupted} by its node"
            self._end_unsuccessful(allocation, attempt.interrupted, back_off(attempt.number))
        else:
            attempt.message = f"its allocation ended: {reason}"
            self._end_unsuccessful(allocation, reason, 0.0)

    def _fail(self, allocation: str, cause: str) -> None:
        """An end that is the task's own doing, and spends a retry."""
        attempt = self.attempts[allocation]
        attempt.failures += 1
        if self._is_running and attempt.failures <= (self.spec.retries or 0):
            self._end_unsuccessful(allocation, cause, back_off(attempt.failures))
            return
        self.row.failed += 1
        if self.row.first_failure is None:
            index = self.policy.index(attempt.position)
            self.row.first_failure = f"index {index}: {attempt.message}"
        self._end_unsuccessful(allocation, cause, None)

    def _end_unsuccessful(self, allocation: str, cause: str, retry_after: float | None) -> None:
        attempt = self._forget(allocation)
        final = True
        if retry_after is not None and self._is_running:
            final = False
            retry = Retry(
                position=attempt.position,
                attempts=attempt.number,
                failures=attempt.failures,
                at=self._effects.now + retry_after,
            )
            self.policy.retries.add(retry)
            self._effects.put(RETRIES, row_key(self.key, str(retry.position)), as_row(retry))
        self._event(
            "failed",
            attempt,
            exit_code=attempt.exit_code,
            cause=cause,
            message=attempt.message,
            final=final,
        )

    def _announce(self, allocation: str) -> None:
        attempt = self.attempts[allocation]
        if not attempt.started:
            attempt.started = True
            self._save(allocation)
            self._event("started", attempt)

    def _forget(self, allocation: str) -> Attempt:
        self._announce(allocation)
        attempt = self.attempts.pop(allocation)
        if attempt.settle_at is not None:
            self._unsettled.remove((attempt.settle_at, allocation))
        self._effects.delete(ATTEMPTS, row_key(self.key, allocation))
        return attempt

    def _save(self, allocation: str) -> None:
        row = as_row(self.attempts[allocation])
        self._effects.put(ATTEMPTS, row_key(self.key, allocation), row)

    def _release(self) -> None:
        allocations, self._to_release = self._to_release, []
        for start in range(0, len(allocations), RELEASES_PER_MESSAGE):
            self._publish("release", allocations=allocations[start : start + RELEASES_PER_MESSAGE])

    def _publish(self, kind: str, **fields: Any) -> None:
        self._effects.request(self.tenant, app_of_set(self.name), kind, **fields)

    def _event(self, kind: str, attempt: Attempt, **fields: Any) -> None:
        self._effects.event(
            self.tenant,
            self.name,
            kind,
            run=self.row.run,
            index=self.policy.index(attempt.position),
            attempt=attempt.number,
            node=attempt.node,
            **fields,
        )
