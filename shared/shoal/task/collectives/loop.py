"""The iteration loop, which forms a group in each epoch and carries the state across.

Every iteration begins with a vote of all processes. It keeps them within one iteration of each
other, and lets them leave an epoch at the same boundary. The loop ends only on a unanimous
vote, so nobody returns before everyone has the final state and knows it.
"""

import logging
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

import torch

from shoal.task.collectives.groups import Group
from shoal.task.collectives.mesh import WORLD, BrokenGroupError, Mesh
from shoal.task.collectives.state import State
from shoal.task.handle import Task, TaskError, current
from shoal.task.membership import Membership

MAX_FRUITLESS_EPOCHS = 3
"""If the same members break so many groups in a row with no iteration done, no loss is to blame."""

_log = logging.getLogger("shoal.task")


class Iteration:
    """What a step is given."""

    def __init__(self, number: int, membership: Membership, groups: Mapping[str, Group]) -> None:
        self.number, self.membership = number, membership
        self._groups, self._stops = groups, False

    def group(self, subscription: str | None = None) -> Group:
        """The name may be left out if this member is in only one."""
        if subscription is None and len(self._groups) == 1:
            (subscription,) = self._groups
        if subscription is None or subscription not in self._groups:
            names = ", ".join(self._groups) or "none"
            raise TaskError(
                f"name one of this member's subscriptions ({names}), not {subscription!r}"
            )
        return self._groups[subscription]

    def stop(self) -> None:
        """Make this iteration the last, for every member."""
        self._stops = True


def iterate(
    step: Callable[[Iteration], object],
    state: Mapping[str, Any],
    count: int | None = None,
    *,
    start: int = 0,
    timeout: float = 300,
    roll_back: bool = True,
) -> Membership:
    """Call `step` for each iteration from `start` to `count` - 1, with every other member.

    `state` names the models, optimisers, tensors and dicts that the steps change. If the group
    breaks during a step they are rolled back, unless `roll_back` is false. Each new group takes the
    newest state that any of its processes has, and goes on from there.

    Returns the membership that ended the loop. If the set finishes before this process has the
    final state, it exits with 0 instead.
    """
    if not 0 < timeout < inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
    last = inf if count is None else count
    return _Loop(current(), step, State(state, start), last, roll_back).run(timeout)


class _Loop:
    def __init__(
        self,
        task: Task,
        step: Callable[[Iteration], object],
        state: State,
        count: float,
        roll_back: bool,
    ) -> None:
        self._task, self._step, self._state = task, step, state
        self._count, self._roll_back = count, roll_back
        self._ended_in: Membership | None = None
        """Set once this process has the final state."""

    def run(self, timeout: float) -> Membership:
        epoch, fruitless = 0, 0
        last_break: object = None
        while (membership := self._task.wait_for_epoch(epoch)).state != "finishing":
            epoch = membership.epoch
            if membership.state != "running" or membership.rank is None:
                continue
            mesh = Mesh(self._task, membership, timeout)
            try:
                if self._run_epoch(mesh):
                    return membership
            except BrokenGroupError as error:
                _log.warning("at iteration %d, %s", self._state.number, error)
                this_break = (membership.members, self._state.number)
                if this_break != last_break:
                    last_break, fruitless = this_break, 0
                fruitless += not mesh.superseded
                if fruitless >= MAX_FRUITLESS_EPOCHS:
                    if self._ended_in:
                        break  # The others passed the last vote, and have left the loop.
                    raise TaskError(
                        f"iteration {self._state.number} failed in {fruitless} epochs of the same "
                        f"members. Do they all make the same calls? Last, {error}"
                    ) from None
                self._task.regroup(epoch)
            finally:
                mesh.close()
        if self._ended_in is None:
            raise SystemExit(0)
        return self._ended_in

    def _run_epoch(self, mesh: Mesh) -> bool:
        """True at the end of the loop, and False when a later epoch has begun."""
        state, membership = self._state, mesh.membership
        mesh.connect()
        world = Group(mesh, WORLD)
        groups = {name: Group(mesh, name) for name in membership.subscribed}
        state.agree(world)
        while True:
            if ended := state.stopped or state.number >= self._count:
                self._ended_in = membership
            latest = self._task.membership
            outdated = latest.epoch > membership.epoch and latest.state != "finishing"
            votes = world.all_reduce(torch.tensor([ended, outdated], dtype=torch.int64))
            for_ending, for_leaving = votes.tolist()
            if for_ending == world.size:
                return True
            if for_ending:
                state.stopped = True
            elif for_leaving:
                return False
            else:
                self._run_step(mesh, Iteration(state.number, membership, groups))

    def _run_step(self, mesh: Mesh, iteration: Iteration) -> None:
        before = self._state.snapshot() if self._roll_back else {}
        try:
            self._step(iteration)
            mesh.check()  # The step may have caught the error.
        except BrokenGroupError:
            self._state.restore(before)
            raise
        self._state.number += 1
        self._state.stopped = iteration._stops
