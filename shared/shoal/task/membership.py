"""An epoch of an elastic set, as one process sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Member:
    index: int
    attempt: int
    node: str
    address: str


@dataclass(frozen=True, kw_only=True)
class Subscription:
    name: str
    members: tuple[int, ...]
    """Indexes, in the order of their ranks."""
    master: int | None
    """An index. None if there is no member."""


@dataclass(frozen=True, kw_only=True)
class Membership:
    epoch: int
    state: Literal["running", "paused", "finishing"]
    members: tuple[Member, ...]
    """The longest-serving first."""
    processes: int
    """Of each member."""
    rank: int | None
    """Of this process. None if its attempt is no longer a member, and is being stopped."""
    subscriptions: Mapping[str, Subscription]
    subscriptions_id: str
    subscribed: tuple[str, ...]
    """The subscriptions that this member is in."""
    master_of: tuple[str, ...]
    """The subscriptions that this member is master of."""
    rendezvous: tuple[str, int]
    """A host and port on which rank 0 may listen in this epoch, if it is `running`."""

    @property
    def world_size(self) -> int:
        return len(self.members) * self.processes


def read_membership(
    sent: Mapping[str, Any], index: int, attempt: int, local_rank: int
) -> Membership:
    """`sent` is a `shoal.wire.tasks.Membership`, from the channel."""
    members = tuple(
        Member(index=m["index"], attempt=m["attempt"], node=m["node"], address=m["address"])
        for m in sent["members"]
    )
    groups = [
        Subscription(name=group["name"], members=tuple(group["members"]), master=group["master"])
        for group in sent["subscriptions"]
    ]
    place = {(m.index, m.attempt): at for at, m in enumerate(members)}.get((index, attempt))
    mine = [] if place is None else [group for group in groups if index in group.members]
    return Membership(
        epoch=sent["epoch"],
        state=sent["state"],
        members=members,
        processes=sent["processes"],
        rank=None if place is None else place * sent["processes"] + local_rank,
        subscriptions={group.name: group for group in groups},
        subscriptions_id=sent["subscriptions_id"],
        subscribed=tuple(group.name for group in mine),
        master_of=tuple(group.name for group in mine if group.master == index),
        rendezvous=(sent["host"], sent["port"]),
    )
