"""A service: a task is kept alive at each index below the target."""

from shoal.messages.arrays import MAX_TASKS
from shoal.messages.task_sets import SubmitSet
from shoal_task_sets.effects import Effects
from shoal_task_sets.retrying import RetryQueue, back_off, one_more
from shoal_task_sets.run import Run
from shoal_task_sets.state import Attempt, Retry, Seat
from shoal_task_sets.store import Store

STEADY_SECONDS = 60.0
"""An attempt that lasts this long was in no crash loop, and clears its index's record."""


class ServiceRun(Run):
    """An index beyond the target keeps its `Retry`, so its attempt numbers never start again."""

    def __init__(self, effects: Effects, store: Store, spec: SubmitSet) -> None:
        super().__init__(effects, store, spec)
        self._retries = RetryQueue(store.retries, self.row.target)

    def begin(self) -> None:
        super().begin()
        self.store.pending.add(0, self.row.target)

    def resize(self, count: int) -> None:
        self._check_count(count)
        store, old = self.store, self.row.target
        self.row.target = count
        store.pending.remove(count, MAX_TASKS)
        store.pending.add(old, count)
        for position in sorted([*store.retries, *store.attempts]):
            if old <= position < count:
                store.pending.remove(position, position + 1)
        self._retries = RetryQueue(store.retries, count)
        for position in sorted(position for position in store.attempts if position >= count):
            attempt = store.attempts.edit(position)
            attempt.stopping = "resized"
            self._give_back(attempt.allocation)

    def total(self) -> int:
        alive = len(self._attempts) + len(self.store.pending) + len(self._retries)
        return alive + self.row.failed

    def _has_work(self) -> bool:
        """Resized to nothing, it waits to be resized again. It ends if every index has failed."""
        return not self.row.target or bool(self.store.pending or self._retries)

    def _wanted(self) -> int:
        return len(self.store.pending) + self._retries.due(self._effects.now)

    def _plan(self) -> float:
        return self._retries.wake_at(self._effects.now)

    def _occupy(self, allocation: str) -> None:
        if self._retries.due(self._effects.now):
            self._launch(allocation, self._retries.take())
        else:
            self._launch(allocation, Retry(position=self.store.pending.take(1)[0]))

    def _unseated(self, allocation: str, seat: Seat) -> None:
        """A seat serves one attempt, whose end has said all there is to say."""

    def _succeeded(self, attempt: Attempt) -> None:
        """It spends no retry, but a command that exits at once must not spin."""
        self._forgive(attempt)
        self._attempt_event("succeeded", attempt)
        failures = one_more(attempt.failures, "succeeded")
        pause = back_off(self.spec.back_off, sum(failures.values()))
        self._retries.add(
            Retry(
                position=attempt.position,
                attempts=attempt.number,
                failures=failures,
                at=self._effects.now + pause,
            )
        )

    def _failed(self, attempt: Attempt, cause: str) -> None:
        self._forgive(attempt)
        self._retries.add(self._judge(attempt, cause))

    def _forgive(self, attempt: Attempt) -> None:
        if self._effects.now - attempt.since >= STEADY_SECONDS:
            attempt.failures = {}
