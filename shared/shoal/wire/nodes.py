"""Between schedulers and agents. Agents write outside transactions, so may repeat anything."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from shoal.quantities import MAX_AMOUNT, MAX_SECONDS
from shoal.validation import Name
from shoal.wire.envelope import Unpacker

DEFAULT_RACK = "default"
DEFAULT_SUB_CLUSTER = "default"

Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]


@dataclass(slots=True, kw_only=True)
class AboutNode:
    node: Name
    incarnation: int
    """Higher for each new life of the node."""


@dataclass(slots=True, kw_only=True)
class Heartbeat(AboutNode):
    """Registers the node, or renews its lease. A higher incarnation ends the old one's work."""

    type: Literal["heartbeat"] = "heartbeat"
    sub_cluster: Name
    rack: Name = DEFAULT_RACK
    amounts: dict[Name, Annotated[int, Field(ge=0, le=MAX_AMOUNT)]]
    labels: dict[str, str] = field(default_factory=dict)
    lease: Seconds
    grace: Seconds
    """The longest that the agent takes to stop everything once its lease has lapsed."""


@dataclass(slots=True, kw_only=True)
class Stopped(AboutNode):
    """Answers `Revoke`, even of a grant that the agent never had: nothing runs in these."""

    type: Literal["stopped"] = "stopped"
    allocations: list[str]


@dataclass(slots=True, kw_only=True)
class Leave(AboutNode):
    """The incarnation has stopped everything, for good."""

    type: Literal["leave"] = "leave"


@dataclass(slots=True, kw_only=True)
class Join:
    """Sent to partition 0 by an agent whose sub-cluster has no partition yet."""

    type: Literal["join"] = "join"
    sub_cluster: Name


@dataclass(slots=True, kw_only=True)
class Probe(AboutNode):
    """A scheduler's note to itself. Read back with no heartbeat before it, it proves silence."""

    type: Literal["probe"] = "probe"
    heard: float
    """When the scheduler last heard from the node."""


FromNode = Heartbeat | Stopped | Leave | Join | Probe
unpack_from_node = Unpacker[FromNode](FromNode)


@dataclass(slots=True, kw_only=True)
class Grant:
    type: Literal["grant"] = "grant"
    incarnation: int
    allocation: str
    tenant: str
    app: str
    amounts: dict[str, int]
    gpus: list[int] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class Revoke:
    """Stop whatever runs in the allocation, forget its grant, and answer `Stopped`."""

    type: Literal["revoke"] = "revoke"
    incarnation: int
    allocation: str
    reason: str
    grace: Seconds | None = None
    """Between TERM and KILL, where the room is needed sooner than the node's own grace allows."""


@dataclass(slots=True, kw_only=True)
class Dismiss:
    """The incarnation is over: `lost` starts another, `superseded` means a twin has the name."""

    type: Literal["dismiss"] = "dismiss"
    incarnation: int
    reason: Literal["lost", "superseded"]
