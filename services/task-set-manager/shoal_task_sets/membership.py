"""What the members of an elastic set are told of an epoch."""

from collections.abc import Mapping, Sequence

from shoal.messages.arrays import parse_array
from shoal.messages.set_options import MAX_RETRIES, Subscription
from shoal.messages.task_sets import SubmitSet
from shoal.wire.tasks import Group, Member, Membership
from shoal_task_sets.retrying import allowed_retries


class Subscriptions:
    """Fixed when the run begins."""

    def __init__(self, given: Sequence[Subscription]) -> None:
        self._given = given or [Subscription(name="all")]
        self._parts = {s.name: parse_array(s.members).parts for s in self._given if s.members}
        self.id = "+".join(subscription.name for subscription in self._given)

    def groups(self, members: Sequence[Member], masters: Mapping[str, list[int]]) -> list[Group]:
        """`masters` has the index and attempt of each one's last master, who stays if it can."""
        groups = []
        for subscription in self._given:
            name = subscription.name
            within = [member for member in members if self._takes(name, member.index)]
            indexes = [member.index for member in within]
            if any([member.index, member.attempt] == masters.get(name) for member in within):
                master: int | None = masters[name][0]
            else:
                eldest = [member.index for member in within if member.joined == within[0].joined]
                chosen = subscription.master
                master = chosen if chosen in eldest else next(iter(eldest), None)
            groups.append(Group(name=name, members=indexes, master=master))
        return groups

    def _takes(self, name: str, index: int) -> bool:
        return name not in self._parts or any(index in part for part in self._parts[name])


def torchrun_variables(
    spec: SubmitSet, membership: Membership, place: int, restarts: int
) -> dict[str, str]:
    """All but the ranks of each process, which the agent adds."""
    world = len(membership.members) * spec.processes
    variables = {
        "WORLD_SIZE": world,
        "LOCAL_WORLD_SIZE": spec.processes,
        "MASTER_ADDR": membership.host,
        "MASTER_PORT": membership.port,
        "GROUP_RANK": place,
        "GROUP_WORLD_SIZE": len(membership.members),
        "ROLE_NAME": "default",
        "ROLE_WORLD_SIZE": world,
        "TORCHELASTIC_RUN_ID": f"{membership.set}-{membership.run}",
        "TORCHELASTIC_RESTART_COUNT": restarts,
        "TORCHELASTIC_MAX_RESTARTS": int(min(allowed_retries(spec), MAX_RETRIES)),
        "TORCHELASTIC_USE_AGENT_STORE": False,
        "SHOAL_EPOCH": membership.epoch,
    }
    return {name: str(value) for name, value in variables.items()}
