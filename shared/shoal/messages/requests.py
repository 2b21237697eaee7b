"""What may be published to `shoal.requests`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from shoal.quantities import PositiveDuration, Quantity, Resources
from shoal.validation import Input, Integer, Keyword, Name

MAX_COUNT = 1_000_000_000


def _not_nothing(resources: dict[str, Quantity]) -> dict[str, Quantity]:
    if not resources:
        raise ValueError('must ask for some of at least one resource, as in {"cpu": 1}')
    return resources


Count = Annotated[Integer, Field(ge=0, le=MAX_COUNT)]
Size = Annotated[Resources, AfterValidator(_not_nothing)]
Priority = Annotated[Integer, Field(ge=-(2**31), lt=2**31)]
Names = Annotated[tuple[Name, ...], Field(max_length=10_000)]


class SchedulingRequest(Input):
    """Ask for `count` allocations of one size. Sending it twice changes nothing."""

    type: Literal["request"] = "request"
    app: Name
    request_id: Name
    resources: Size
    """The size of each allocation. A resource left out is zero."""
    count: Count = 1
    """The total ever wanted under this id, ended allocations included."""
    queue: Name | None = None
    user: Name | None = None
    priority: Priority = 0
    """Higher goes first within a leaf queue."""
    duration: PositiveDuration | None = None
    """Each allocation expires this long after it is granted."""
    lease: PositiveDuration | None = None
    """The app is cancelled once it has published nothing for this long."""
    sub_clusters: Names = ()
    """Only these sub-clusters may serve the request."""
    needs_agent: bool = False
    """Only nodes that run an agent may serve the request."""
    execution_type: Keyword[Literal["guaranteed", "opportunistic"]] = "guaranteed"
    tags: Names = ()
    constraint: str | dict[str, Any] | None = None
    gang: bool = False
    nodes: Names = ()
    racks: Names = ()


class Release(Input):
    """Give allocations back. One that has already ended is passed over."""

    type: Literal["release"] = "release"
    app: Name
    allocations: Names


class Cancel(Input):
    """End a request and its allocations or, without `request_id`, all of the app's."""

    type: Literal["cancel"] = "cancel"
    app: Name
    request_id: Name | None = None


class Sync(Input):
    """Ask for the app's requests and live allocations, as after a restart."""

    type: Literal["sync"] = "sync"
    app: Name


class Why(Input):
    """Ask why the app's requests wait."""

    type: Literal["why"] = "why"
    app: Name


class Move(Input):
    """Move the app, with what it runs and what it waits for, to another queue."""

    type: Literal["move"] = "move"
    app: Name
    queue: Name
    user: Name | None = None
    """Who asks. Checked against the queues' ACLs."""


RequestMessage = SchedulingRequest | Release | Cancel | Sync | Why | Move
