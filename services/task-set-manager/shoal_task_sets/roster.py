"""Who belongs to an elastic set, with the failure machine kept in step."""

from shoal.messages.set_options import Thresholds
from shoal_task_sets.failure import FailureMachine, FailureState
from shoal_task_sets.state import MemberRow, Standing
from shoal_task_sets.store import Store

_MISSED = (Standing.LOST, Standing.REPLACING, Standing.RETIRED)
_OPEN = (Standing.ABSENT, Standing.REPLACING)


class Roster:
    def __init__(self, store: Store, thresholds: Thresholds) -> None:
        self._store, self._members = store, store.members
        epoch = store.epoch
        self.machine = FailureMachine(
            thresholds, epoch.total, epoch.lost, FailureState(epoch.level)
        )

    def having(self, standing: Standing) -> list[int]:
        return sorted(at for at, member in self._members.items() if member.standing == standing)

    def vacant(self) -> list[int]:
        """The positions that want an allocation."""
        return [
            position
            for position in range(self._store.row.target)
            if position not in self._store.attempts
            and (
                (member := self._members.get(position)) is None
                or (member.allocation is None and member.standing in _OPEN)
            )
        ]

    def waiting(self) -> list[int]:
        """Those that have one, and have yet to be admitted."""
        return sorted(
            position
            for position, member in self._members.items()
            if member.allocation is not None and member.standing in _OPEN
        )

    def held(self) -> int:
        return sum(member.allocation is not None for member in self._members.values())

    def missing(self, least: int) -> int:
        """How many more allocations it takes to run at all."""
        stopped = self.machine.state >= FailureState.STOP_AND_RESCHEDULE
        unreplaced = (
            self._members[at].allocation is None for at in self.having(Standing.REPLACING)
        )
        return max(least - self.held(), sum(unreplaced) if stopped else 0)

    def in_seat(self, allocation: str) -> int | None:
        return next((at for at, row in self._members.items() if row.allocation == allocation), None)

    def edit(self, position: int) -> MemberRow:
        if position not in self._members:
            self._members.put(position, MemberRow())
        return self._members.edit(position)

    def move(self, position: int, standing: Standing) -> None:
        member, machine = self.edit(position), self.machine
        was, member.standing = member.standing, standing.value
        if was == Standing.ABSENT and standing != Standing.ABSENT:
            machine.add()
            was = Standing.PRESENT
        if was != Standing.ABSENT and standing == Standing.ABSENT:
            machine.remove(lost=was in _MISSED)
        elif was == Standing.PRESENT and standing in _MISSED:
            machine.lose()
        elif was in _MISSED and standing == Standing.PRESENT:
            machine.regain()
        epoch = self._store.epoch
        epoch.total, epoch.lost, epoch.level = machine.total, machine.lost, int(machine.state)
