"""Between routers and schedulers. Each message arrives once and in order.

A scheduler answers to the router partition that owns the app. Whatever a router adds either
ends (`Ended`) or comes back (`Returned`), exactly once.
"""

from dataclasses import dataclass, field
from typing import Literal

from shoal.constraints.model import Constraint
from shoal.quantities import Amounts
from shoal.wire.envelope import Unpacker
from shoal.wire.peers import FromPeer


def allocation_id(sub_cluster: str, number: int) -> str:
    return f"{sub_cluster}-{number}"


def sub_cluster_of(allocation: str) -> str:
    return allocation.rpartition("-")[0]


@dataclass(slots=True, kw_only=True)
class AboutApp:
    tenant: str
    app: str


@dataclass(slots=True, kw_only=True)
class Part:
    amounts: Amounts
    count: int


@dataclass(slots=True, kw_only=True)
class Terms:
    """All that a request says about its placement. Most requests say nothing."""

    tags: list[str] = field(default_factory=list)
    app_tags: list[str] = field(default_factory=list)
    constraint: Constraint | None = None
    """The request's `nodes`, `racks` and `gpu_models` included."""
    gang: bool = False
    gang_min: int | None = None
    within: str | None = None
    opportunistic: bool = False
    enforced: bool = False


@dataclass(slots=True, kw_only=True)
class Add(AboutApp):
    """Allocate `count` more. A request that the scheduler still has keeps its other fields."""

    type: Literal["add"] = "add"
    request_id: str
    count: int
    amounts: Amounts
    queue: str
    """A leaf's full name. The scheduler makes a queue that its configuration lacks."""
    user: str | None = None
    priority: int = 0
    duration: float | None = None
    needs_agent: bool = False
    terms: Terms | None = None
    parts: list[Part] = field(default_factory=list)
    """Those of the `count` that have other sizes. Only in a gang, and only in its first `Add`."""
    number: int = 0
    """Rises with each `Add` of one router partition; see `Load.seen`."""
    queued: int = 0
    """How many the router already counts as waiting. `Waiting` corrects a wrong guess."""
    waited: float = 0
    """For how long the request has waited in other sub-clusters."""


@dataclass(slots=True, kw_only=True)
class TakeBack(AboutApp):
    """Withdraw up to `count` that still wait, `parts` last. Always answered by one `Returned`."""

    type: Literal["take_back"] = "take_back"
    request_id: str
    count: int
    handover: Literal["part", "whole"] | None = None
    """They are wanted elsewhere, so any for which room is being cleared stay. With `whole` all
    stay, unless the count is all that the request has here and none of it has begun."""


@dataclass(slots=True, kw_only=True)
class EndRequest(AboutApp):
    """Return all that waits, and end every allocation with the reason."""

    type: Literal["end_request"] = "end_request"
    request_id: str
    reason: str


@dataclass(slots=True, kw_only=True)
class EndAllocations(AboutApp):
    type: Literal["end_allocations"] = "end_allocations"
    allocations: list[str]


@dataclass(slots=True, kw_only=True)
class PromoteAllocations(AboutApp):
    """Answered in public, by `promoted` or `rejected` events."""

    type: Literal["promote_allocations"] = "promote_allocations"
    allocations: list[str]


@dataclass(slots=True, kw_only=True)
class ListAllocations(AboutApp):
    """Answered in public, by `holding` events."""

    type: Literal["list_allocations"] = "list_allocations"


@dataclass(slots=True, kw_only=True)
class Explain(AboutApp):
    """Answered in public, by one `waiting` event."""

    type: Literal["explain"] = "explain"


@dataclass(slots=True, kw_only=True)
class MoveApp(AboutApp):
    """Move all that the app has here to a leaf. Always answered by one `MoveAnswer`."""

    type: Literal["move_app"] = "move_app"
    queue: str
    force: bool = False
    """Whatever the limits say: this undoes a move that another sub-cluster refused."""


ToScheduler = (
    Add
    | TakeBack
    | EndRequest
    | EndAllocations
    | PromoteAllocations
    | ListAllocations
    | Explain
    | MoveApp
)
unpack_to_scheduler = Unpacker[ToScheduler | FromPeer](ToScheduler | FromPeer)


@dataclass(slots=True, kw_only=True)
class Returned(AboutApp):
    """So many will never be allocated here."""

    type: Literal["returned"] = "returned"
    sub_cluster: str
    request_id: str
    count: int
    asked: bool
    """Whether this answers a `TakeBack`. If not, an `EndRequest` found some waiting."""
    handover: bool = False
    """Whether that `TakeBack` was one."""


@dataclass(slots=True, kw_only=True)
class Waiting(AboutApp):
    """So many more, or fewer, could be handed over. Work that starts as expected causes none."""

    type: Literal["waiting"] = "waiting"
    sub_cluster: str
    request_id: str
    change: int


@dataclass(slots=True, kw_only=True)
class Ended(AboutApp):
    type: Literal["ended"] = "ended"
    sub_cluster: str
    request_id: str
    count: int


@dataclass(slots=True, kw_only=True)
class MoveAnswer(AboutApp):
    type: Literal["move_answer"] = "move_answer"
    sub_cluster: str
    refusal: str | None = None
    """The limit that the move would break, in plain words; nothing was then moved."""


@dataclass(slots=True, kw_only=True)
class NodeShape:
    amounts: Amounts
    live: int
    """How many such nodes are up. A shape whose nodes are all lost is still known."""


@dataclass(slots=True, kw_only=True)
class AgentNode:
    """A node that has an agent has come, changed or gone. Sent on each change, for routing."""

    type: Literal["agent_node"] = "agent_node"
    sub_cluster: str
    node: str
    rack: str
    labels: dict[str, str]
    amounts: Amounts
    state: Literal["open", "closed", "gone"]
    """`closed` is draining or lost."""


@dataclass(slots=True, kw_only=True)
class AgentShapes:
    """The sizes of all nodes that have an agent; the others are in the configuration."""

    type: Literal["agent_shapes"] = "agent_shapes"
    sub_cluster: str
    shapes: list[NodeShape]


ToRouter = Returned | Waiting | Ended | MoveAnswer | AgentNode | AgentShapes
unpack_to_router = Unpacker[ToRouter](ToRouter)
