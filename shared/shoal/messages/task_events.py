"""What Shoal publishes to `shoal.task-events`."""

from typing import Literal

from shoal.messages.events import Output


class Counts(Output):
    """A set's tasks. The other five add up to `total`."""

    total: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


class SetEvent(Output):
    set: str
    time: float


class RunEvent(SetEvent):
    run: int
    """Tells this use of the set's name from earlier ones, whose numbers are lower."""


class AttemptEvent(RunEvent):
    index: int
    attempt: int
    """From 1."""
    node: str


class SetAccepted(RunEvent):
    """A valid message, or a repeat of one, has been recorded."""

    type: Literal["accepted"]
    of: str
    """The type of the message that this answers: `submit`, `resize`, `cancel`, ..."""
    state: str
    """`running`, `stopping`, `succeeded`, `failed` or `cancelled`."""
    counts: Counts


class SetRejected(SetEvent):
    """A message was refused, and changed nothing."""

    type: Literal["rejected"]
    of: str | None
    """The type of the message that this answers, if it had a known one."""
    reason: str
    """`invalid`, `unsupported`, `conflict`, `unknown_set`, `finished`, ..."""
    message: str


class Started(AttemptEvent):
    """The attempt is under way on its node. Each has this event, and then one result."""

    type: Literal["started"]


class Succeeded(AttemptEvent):
    type: Literal["succeeded"]


class Failed(AttemptEvent):
    type: Literal["failed"]
    exit_code: int | None
    cause: str
    """`exited`, `launch_failed`, `out_of_memory`, `expired`, `preempted`, `node_lost`,
    `cancelled`, `resized`, `restarted`, ..."""
    message: str
    final: bool
    """False if the index will be tried again."""


class TaskMessage(AttemptEvent):
    """Something that a running task has to say."""

    type: Literal["message"]
    message: str
    id: str | None = None
    """Given if the task awaits a reply: a `tell` to its index, with this as `reply_to`."""
    to: int | None = None
    """The index that it was passed on to, if it was meant for another task."""


class Progress(AttemptEvent):
    """How far a running task says it has come."""

    type: Literal["progress"]
    done: float
    total: float | None
    message: str


class Checkpointed(AttemptEvent):
    """The task's checkpoint has been stored, and later attempts will be given it."""

    type: Literal["checkpointed"]


class SetMember(Output):
    index: int
    attempt: int
    node: str


class MembershipChanged(RunEvent):
    """An elastic set has entered a new epoch."""

    type: Literal["membership"]
    epoch: int
    state: str
    """`running`, `paused` or `finishing`."""
    failure_state: str
    """`continue`, `reconfigure`, `reschedule`, `stop_and_reschedule` or `fail`."""
    members: tuple[SetMember, ...]
    """In the order of their ranks."""
    subscriptions_id: str
    """The names of the subscriptions, joined by `+`."""
    masters: dict[str, int]
    """The index of the master of each subscription that has a member."""


class SetNotice(RunEvent):
    """Something that slows the set down, in plain words."""

    type: Literal["notice"]
    reason: str
    """`request_timeout`, `node_avoided`, ..."""
    message: str


class SetFinished(RunEvent):
    """The last event of a run. None of its tasks is still running."""

    type: Literal["set_finished"]
    state: Literal["succeeded", "failed", "cancelled"]
    counts: Counts
    reason: str | None
    """In plain words, unless it succeeded."""


TaskEvent = (
    SetAccepted
    | SetRejected
    | Started
    | Succeeded
    | Failed
    | TaskMessage
    | Progress
    | Checkpointed
    | MembershipChanged
    | SetNotice
    | SetFinished
)
