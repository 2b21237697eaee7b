"""What Shoal publishes to `shoal.allocations` and `shoal.dead-letters`.

Cores write events as plain dictionaries, which is faster; tests hold them to these models.
Readers ignore fields that they do not know, and reasons are open sets of words.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from shoal.quantities import Quantity


class Output(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class Allocation(Output):
    id: str
    node: str
    rack: str
    gpus: tuple[int, ...] = ()
    """The indexes of the node's devices."""


class AppEvent(Output):
    app: str
    request_id: str | None
    """Null in an event about the whole app."""
    time: float


class SchedulerEvent(AppEvent):
    sub_cluster: str
    seq: int
    """Rises by one with each event of the sub-cluster."""


class Accepted(AppEvent):
    """A valid request, or a repeat of one, has been recorded."""

    type: Literal["accepted"]
    count: int
    queue: str


class Rejected(AppEvent):
    """A message was refused, and changed nothing."""

    type: Literal["rejected"]
    reason: str
    message: str
    sub_cluster: str | None = None
    seq: int | None = None


class Allocated(SchedulerEvent):
    type: Literal["allocated"]
    queue: str
    resources: dict[str, Quantity]
    allocations: tuple[Allocation, ...]
    execution_type: str = "guaranteed"
    """`guaranteed` or `opportunistic`."""


class Promoted(SchedulerEvent):
    """These opportunistic allocations are now guaranteed."""

    type: Literal["promoted"]
    allocations: tuple[Allocation, ...]


class Preempting(SchedulerEvent):
    """The allocations will be ended at the deadline, unless they are reprieved."""

    type: Literal["preempting"]
    allocations: tuple[Allocation, ...]
    deadline: float
    reason: str
    """What their `released` event will give."""


class Reprieved(SchedulerEvent):
    """The room of these allocations is no longer needed, so they go on."""

    type: Literal["reprieved"]
    allocations: tuple[Allocation, ...]


class Released(SchedulerEvent):
    """The allocations have ended, and nothing that an agent ran in them is left."""

    type: Literal["released"]
    allocations: tuple[Allocation, ...]
    reason: str


class RequestState(Output):
    request_id: str
    count: int
    ended: int
    """How many of its allocations have ended."""
    queue: str
    resources: dict[str, Quantity]


class Synced(AppEvent):
    """The router's answer to `sync`: the app's unfinished requests, and who serves them."""

    type: Literal["synced"]
    requests: tuple[RequestState, ...]
    sub_clusters: tuple[str, ...]
    last: bool
    """False while more `synced` events follow."""


class Holding(SchedulerEvent):
    """One sub-cluster's answer to `sync`: an event or more for each request, then a last one."""

    type: Literal["holding"]
    allocations: tuple[Allocation, ...]
    last: bool


class Wait(Output):
    request_id: str
    count: int
    reason: str
    message: str
    expected_start: float | None = None
    """When the next will have room, going by the durations of what runs."""


class Waiting(AppEvent):
    """An answer to `why`: first the router's, then one from each sub-cluster that it names."""

    type: Literal["waiting"]
    requests: tuple[Wait, ...]
    omitted: int = 0
    """How many more requests wait than one event holds."""
    sub_clusters: tuple[str, ...] = ()
    sub_cluster: str | None = None
    seq: int | None = None


class Moved(AppEvent):
    """The router's answer to `move`, once no sub-cluster is left to answer."""

    type: Literal["moved"]
    queue: str


AllocationEvent = (
    Accepted
    | Rejected
    | Allocated
    | Promoted
    | Preempting
    | Reprieved
    | Released
    | Synced
    | Holding
    | Waiting
    | Moved
)


class DeadLetter(Output):
    """Points at a record that could not be read, and names no app or set to answer to."""

    type: Literal["dead_letter"]
    topic: str
    partition: int
    offset: int
    cause: str
    time: float
