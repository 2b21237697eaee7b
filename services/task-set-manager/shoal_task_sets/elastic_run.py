"""An elastic set: members that run together, through a series of epochs.

Whatever changes the membership only marks the epoch stale; `_plan` then reconciles. A new epoch
begins with a roll call, in which each member's node gives its address and a free port. When all
have answered, everyone is told, and members without a process are launched. A member keeps its
allocation through a failure or a restart.
"""

from math import inf
from typing import Any, Literal

from shoal.messages.task_sets import SubmitSet
from shoal.wire.tasks import AboutRun, FromTask, Locate, Located, Member, Membership, Regroup
from shoal_task_sets.demand import stays_together
from shoal_task_sets.effects import Effects
from shoal_task_sets.failure import FailureState
from shoal_task_sets.membership import Subscriptions, torchrun_variables
from shoal_task_sets.notes import CallOver
from shoal_task_sets.retrying import CHARGED, NODE_TROUBLE
from shoal_task_sets.roster import Roster
from shoal_task_sets.run import Run
from shoal_task_sets.state import Attempt, Phase, Retry, Seat, Standing, State
from shoal_task_sets.store import Store

CALL_SECONDS = 30.0
GATHER_SECONDS = {"restart": 5.0, "reform": 1.0}
"""How long newcomers wait for others, so that a set that is running changes once for them all."""
LOOK_ELSEWHERE_SECONDS = 10.0
"""How long a paused set waits for room beside its members before any sub-cluster will do."""
START_OVER_SECONDS = 300.0
"""The same for a set that must stay together, which has to give its members up."""

_LOSSES = (*CHARGED, *NODE_TROUBLE, "node_lost", "unreachable")


class ElasticRun(Run):
    def __init__(self, effects: Effects, store: Store, spec: SubmitSet) -> None:
        super().__init__(effects, store, spec)
        self._epoch, self._members = store.epoch, store.members
        self._roster = Roster(store, spec.thresholds)
        self._subscriptions = Subscriptions(spec.subscriptions)
        self._restarts = spec.on_change == "restart"
        self._terms = store.request.terms or self._gang_terms(self._least)

    def resize(self, count: int) -> None:
        self._check_count(count)
        least, self.row.target = self._least, count
        if self._epoch.phase == Phase.FINISHING:
            return
        for position in sorted(position for position in self._members if position >= count):
            self._dismiss(position, "resized")
        if self._least != least:
            self._epoch.stale = True
            held = self._roster.held()
            if not (held and stays_together(self.spec)):
                self._ask_afresh(max(1, count - held))

    def total(self) -> int:
        row = self.row
        known = len(self._attempts) + row.succeeded + row.failed
        return known if self._epoch.phase == Phase.FINISHING else max(known, row.target)

    def conclude(self) -> None:
        """Members that were retired within `max_failures` do not fail a set that got through."""
        retired = len(self._roster.having(Standing.RETIRED))
        if self.row.outcome is None and self.row.failed <= retired:
            self.row.outcome = State.SUCCEEDED.value
        super().conclude()

    def on_report(self, report: AboutRun) -> None:
        calling = self._epoch.phase == Phase.CALLING and self.is_running
        if isinstance(report, Located):
            position = self._roster.in_seat(report.allocation)
            if calling and report.epoch == self._epoch.epoch and position is not None:
                member = self._roster.edit(position)
                member.answered = report.epoch
                member.address, member.port = report.address, report.port
        elif isinstance(report, CallOver):
            if calling and report.epoch == self._epoch.epoch and not self._epoch.stale:
                self._drop_the_silent()
        else:
            super().on_report(report)

    def _on_said(self, attempt: Attempt, report: FromTask) -> None:
        if not isinstance(report, Regroup):
            super()._on_said(attempt, report)
        elif report.epoch == self._epoch.epoch and not self._restarts:
            self._epoch.stale |= self._epoch.phase == Phase.RUNNING

    @property
    def _least(self) -> int:
        return self.spec.min or self.row.target

    def _gang_terms(self, least: int) -> dict[str, Any]:
        gang = self._terms.get("gang")
        return {**self._terms, "gang": (gang if isinstance(gang, dict) else {}) | {"min": least}}

    def _ask_afresh(self, least: int) -> None:
        """More of a gang goes where the rest is. A new request may go anywhere."""
        self.demand.renew()
        self._terms = self.store.request.terms = self._gang_terms(least)

    def _look_elsewhere(self) -> float:
        """Keep a paused set from waiting for ever where it is. Says when to call again."""
        epoch, now, held = self._epoch, self._effects.now, self._roster.held()
        missing = self._roster.missing(self._least) if epoch.phase == Phase.PAUSED else 0
        together = stays_together(self.spec)
        bound = held and (together or self.store.request.granted)
        if not (missing and (bound or self._terms != self._gang_terms(missing))):
            epoch.short_since = None
            return inf
        if epoch.short_since is None:
            epoch.short_since = now
        due = epoch.short_since + (START_OVER_SECONDS if together else LOOK_ELSEWHERE_SECONDS)
        if held and now < due:
            return due
        epoch.short_since = None
        if together:
            for position in sorted(set(self._members) - {*self._roster.having(Standing.RETIRED)}):
                self._dismiss(position, "restarted")
        self._ask_afresh(self._least if together else missing)
        return inf

    def _dismiss(self, position: int, cause: str) -> None:
        allocation = self._members[position].allocation
        self._depart(position, Standing.ABSENT)
        if position in self._attempts:
            self._attempts.edit(position).stopping = cause
        if allocation is not None:
            self._give_back(allocation)

    def _checkpoint_key(self, position: int) -> int:
        return 0

    def _has_work(self) -> bool:
        return self._epoch.phase != Phase.FINISHING

    def _wanted(self) -> int:
        return len(self._roster.vacant()) if self._has_work() else 0

    def _occupy(self, allocation: str) -> None:
        epoch, now, position = self._epoch, self._effects.now, self._roster.vacant()[0]
        member = self._roster.edit(position)
        member.allocation, member.answered = allocation, 0
        if epoch.phase == Phase.RUNNING and not epoch.stale:
            if epoch.grow_at <= now:
                epoch.grow_at = now + GATHER_SECONDS[self.spec.on_change]
            member.admit_at = max(member.admit_at, epoch.grow_at)

    def _tend(self, allocation: str) -> None:
        seat = self._seats[allocation]
        if seat.given_back or seat.released or not (self.is_running and self._has_work()):
            super()._tend(allocation)

    def _unseated(self, allocation: str, seat: Seat) -> None:
        if (position := self._roster.in_seat(allocation)) is not None:
            if self._members[position].standing == Standing.PRESENT:
                lost = seat.released in _LOSSES
                self._depart(position, Standing.LOST if lost else Standing.ABSENT)
            self._roster.edit(position).allocation = None

    def _succeeded(self, attempt: Attempt) -> None:
        """A member that exits because the epoch is ending has not finished the set's work."""
        warned = self._seats[attempt.allocation].warned
        if self._has_work() and (warned or attempt.stopping or self._is_restarting):
            cause = attempt.stopping or ("preempted" if warned else "restarted")
            attempt.message = f"exited as it was being {cause}"
            self._failed(attempt, cause)
            return
        self.row.succeeded += 1
        self._attempt_event("succeeded", attempt)
        if self._has_work() and self.is_running:
            self._epoch.phase, self._epoch.call_ends = Phase.FINISHING.value, None
            self._changed.update(self._seats)
            self._proclaim("finishing", new=True)

    @property
    def _is_restarting(self) -> bool:
        return self._restarts and (self._epoch.stale or self._epoch.phase != Phase.RUNNING)

    def _failed(self, attempt: Attempt, cause: str) -> None:
        position, seat = attempt.position, self._seats[attempt.allocation]
        if not self._has_work():
            self._publish_failure(attempt, cause, final=True)
            if cause in CHARGED or (self._restarts and self.is_running and cause != "resized"):
                self._count_failure(attempt)
            return
        # Under torchrun's rules one death brings down the rest, and only the first is to blame.
        others = (self._seats[self._allocation(at)] for at in self._roster.having(Standing.PRESENT))
        doomed = self._restarts and any(o.warned or o.released or o.given_back for o in others)
        free = cause != "expired" and (
            seat.warned or bool(attempt.stopping) or self._is_restarting or doomed
        )
        retry = self.store.retries.put(position, self._judge(attempt, cause, free=free))
        if not self.is_running or self._members[position].allocation != attempt.allocation:
            return
        self._roster.edit(position).admit_at = retry.at or 0
        if retry.at is None:
            self._retire(attempt)
        elif seat.warned or (seat.released and cause not in _LOSSES):
            self._depart(position, Standing.ABSENT)
            self._give_back(attempt.allocation)
        elif cause in _LOSSES and not (free and cause in CHARGED):
            self._depart(position, Standing.LOST)
        elif not attempt.stopping:
            self._epoch.stale |= self._epoch.phase == Phase.RUNNING
        if seat.released or seat.given_back:
            self._unseat(attempt.allocation)

    def _retire(self, attempt: Attempt) -> None:
        self._depart(attempt.position, Standing.RETIRED)
        self._give_back(attempt.allocation)
        left = self.row.target - len(self._roster.having(Standing.RETIRED))
        if self.spec.max_failures is None or left < self._least:
            self.stop(
                State.FAILED, f"index {attempt.position} has no retry left: {attempt.message}"
            )

    def _depart(self, position: int, standing: Standing) -> None:
        epoch, machine = self._epoch, self._roster.machine
        was_present = self._members[position].standing == Standing.PRESENT
        self._roster.move(position, standing)
        if standing != Standing.LOST:
            self._roster.edit(position).allocation = None
        if was_present:
            epoch.stale |= (
                standing == Standing.ABSENT
                or machine.state > FailureState.CONTINUE
                or epoch.phase != Phase.RUNNING
                or machine.total - machine.lost < self._least
                or any(master[0] == position for master in epoch.masters.values())
            )
        if machine.state == FailureState.FAIL and standing != Standing.ABSENT:
            lost = f"{machine.lost} of {machine.total} members were lost"
            self.stop(State.FAILED, f"{lost}, which is above the threshold for failing")

    def _plan(self) -> float:
        epoch, now = self._epoch, self._effects.now
        if not self._has_work():
            return inf
        self._replace_the_lost()
        for position in self._roster.waiting():
            if self._members[position].admit_at <= now:
                self._roster.move(position, Standing.PRESENT)
                epoch.stale = True
        admit_at = min((self._members[at].admit_at for at in self._roster.waiting()), default=inf)
        if epoch.stale and self._restarts:
            for _, attempt in sorted(self._attempts.items()):
                self._stop_attempt(attempt, "restarted")
        # Restarting without a member that is about to be admitted would mean restarting twice.
        if epoch.stale and not (self._restarts and admit_at < inf):
            self._next_epoch()
        if epoch.phase == Phase.CALLING and not epoch.stale:
            self._form()
        if epoch.call_ends is not None and epoch.call_ends <= now:
            epoch.call_ends = None
            self._effects.note(CallOver(**self._about, epoch=epoch.epoch))
        return min(admit_at, epoch.call_ends or inf, self._look_elsewhere())

    def _replace_the_lost(self) -> None:
        machine = self._roster.machine
        short = machine.total - machine.lost < self._least
        for position in self._roster.having(Standing.LOST):
            if short or machine.state >= FailureState.RESCHEDULE:
                self._roster.move(position, Standing.REPLACING)
            elif (allocation := self._members[position].allocation) is not None:
                self._give_back(allocation)

    def _next_epoch(self) -> None:
        epoch, machine = self._epoch, self._roster.machine
        present = self._roster.having(Standing.PRESENT)
        stopped = machine.state >= FailureState.STOP_AND_RESCHEDULE and self._roster.having(
            Standing.REPLACING
        )
        epoch.stale, epoch.call_ends = False, None
        if len(present) < self._least or stopped:
            if epoch.phase != Phase.PAUSED:
                epoch.phase = Phase.PAUSED.value
                self._proclaim("paused", new=True)
            return
        epoch.epoch, epoch.phase = epoch.epoch + 1, Phase.CALLING.value
        epoch.call_ends = self._effects.now + CALL_SECONDS
        for position in present:
            allocation = self._allocation(position)
            locate = Locate(**self._about, allocation=allocation, epoch=epoch.epoch)
            self._command(self._seats[allocation].node, locate)

    def _silent(self) -> list[int]:
        present = self._roster.having(Standing.PRESENT)
        return [at for at in present if self._members[at].answered != self._epoch.epoch]

    def _drop_the_silent(self) -> None:
        """Without this, one dead node would hold up the others until its lease ran out."""
        silent = self._silent()
        if len(silent) == len(self._roster.having(Standing.PRESENT)):
            self._epoch.call_ends = self._effects.now + CALL_SECONDS
            return  # More likely the log was away than every node.
        for position in silent:
            allocation = self._allocation(position)
            if attempt := self._attempts.get(position):
                attempt.message = "its node did not answer a roll call"
                self._failed(self._forget(attempt), "unreachable")
            else:
                self._depart(position, Standing.LOST)
            if allocation in self._seats:
                self._give_back(allocation)

    def _form(self) -> None:
        epoch, present = self._epoch, self._roster.having(Standing.PRESENT)
        ending = (self._attempts[at] for at in present if at in self._attempts)
        if self._silent() or any(attempt.stopping or attempt.interrupted for attempt in ending):
            return
        newcomers = [position for position in present if position not in self._attempts]
        for position in newcomers:
            self._roster.edit(position).joined = epoch.epoch
        epoch.phase, epoch.call_ends = Phase.RUNNING.value, None
        membership = self._proclaim("running")
        for place, member in enumerate(membership.members):
            if member.index not in self._attempts:
                self._launch(
                    member.allocation,
                    self.store.retries.drop(member.index) or Retry(position=member.index),
                    torchrun_variables(self.spec, membership, place, epoch.formed),
                    first_rank=place * self.spec.processes,
                )
        epoch.formed += 1

    def _proclaim(
        self, state: Literal["running", "paused", "finishing"], *, new: bool = False
    ) -> Membership:
        epoch, running = self._epoch, state == "running"
        epoch.epoch += new
        present = self._roster.having(Standing.PRESENT)
        members = [self._member(at) for at in present if running or at in self._attempts]
        members.sort(key=lambda member: (member.joined, member.index))
        groups = self._subscriptions.groups(members, epoch.masters)
        masters = {group.name: group.master for group in groups if group.master is not None}
        attempts = {member.index: member.attempt for member in members}
        epoch.masters = {name: [index, attempts[index]] for name, index in masters.items()}
        membership = Membership(
            **self._about,
            epoch=epoch.epoch,
            state=state,
            members=members,
            processes=self.spec.processes,
            host=members[0].address if running else "",
            port=self._members[members[0].index].port if running else 0,
            subscriptions=groups,
            subscriptions_id=self._subscriptions.id,
        )
        for node in sorted({member.node for member in members}):
            self._command(node, membership)
        self._event(
            "membership",
            epoch=epoch.epoch,
            state=state,
            failure_state=self._roster.machine.state.word,
            members=[{"index": m.index, "attempt": m.attempt, "node": m.node} for m in members],
            subscriptions_id=self._subscriptions.id,
            masters=masters,
        )
        return membership

    def _member(self, position: int) -> Member:
        row, allocation = self._members[position], self._allocation(position)
        if attempt := self._attempts.get(position):
            number = attempt.number
        else:
            number = self.store.retries.get(position, Retry(position=position)).attempts + 1
        return Member(
            index=position,
            attempt=number,
            allocation=allocation,
            node=self._seats[allocation].node,
            address=row.address,
            joined=row.joined,
        )

    def _allocation(self, position: int) -> str:
        allocation = self._members[position].allocation
        assert allocation is not None
        return allocation
