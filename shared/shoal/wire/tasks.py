"""Between the task-set manager, agents and the gateway."""

from dataclasses import dataclass, field
from typing import Literal

from shoal.wire.envelope import Unpacker
from shoal.wire.nodes import Dismiss, Grant, Revoke

TASK_SET_MANAGER = "task-set-manager"
SET_SECTION_PREFIX = "set:"


@dataclass(slots=True, kw_only=True)
class AboutRun:
    tenant: str
    set: str
    run: int
    """Unique to this use of the set's name; a later use has a higher one."""


@dataclass(slots=True, kw_only=True)
class AboutAttempt(AboutRun):
    index: int
    attempt: int
    allocation: str


@dataclass(slots=True, kw_only=True)
class Launch(AboutAttempt):
    """Run the command in the allocation, whose `Grant` came earlier on the same partition."""

    type: Literal["launch"] = "launch"
    command: list[str]
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class ReadLogs(AboutRun):
    """From the gateway. Answered by `LogChunk`s, of which the last is marked."""

    type: Literal["read_logs"] = "read_logs"
    query: str
    index: int | None = None
    """Without it, every task of the run that ran on the node."""
    offset: int = 0
    """The byte of each log to start from."""
    limit: int = 32 * 1024 * 1024
    """The most bytes to send of each log. An asker that gets this many must ask for the rest."""


ToNode = Grant | Revoke | Dismiss | Launch | ReadLogs
unpack_to_node = Unpacker[ToNode](ToNode)


@dataclass(slots=True, kw_only=True)
class LogChunk:
    """On the topic `task-logs`, keyed by the query."""

    type: Literal["log_chunk"] = "log_chunk"
    query: str
    node: str
    index: int | None = None
    """None in a chunk that only marks the end."""
    attempt: int = 0
    offset: int = 0
    data: str = ""
    """Base64."""
    last: bool = False
    """The node has no more to say to this query."""


unpack_log_chunks = Unpacker[LogChunk](LogChunk)


@dataclass(slots=True, kw_only=True)
class TaskStarted(AboutAttempt):
    """Reports go to `task-reports`, at the set's partition, and are safe to repeat."""

    type: Literal["task_started"] = "task_started"
    node: str


ExitCause = Literal["exited", "launch_failed", "stopped", "refused", "lost"]


@dataclass(slots=True, kw_only=True)
class TaskExited(AboutAttempt):
    """Have the broker acknowledge this before answering the allocation's `Revoke`."""

    type: Literal["task_exited"] = "task_exited"
    node: str
    cause: ExitCause
    """`exited` by itself, `stopped` by the agent, `refused` for want of a grant, or `lost`
    with its exit code unknown."""
    exit_code: int | None = None
    message: str = ""


TaskReport = TaskStarted | TaskExited
unpack_task_reports = Unpacker[TaskReport](TaskReport)


@dataclass(slots=True, kw_only=True)
class SetSummary:
    """The section `set:<name>` of a manager's snapshot."""

    name: str
    run: int
    kind: str = "batch"
    state: str
    """`running`, `stopping`, `succeeded`, `failed` or `cancelled`."""
    counts: dict[str, int]
    """The fields of `shoal.messages.task_sets.Counts`."""
    queue: str | None
    user: str | None
    nodes: list[str]
    """Every node that has been given one of its tasks."""
    submitted: float
    finished: float | None = None
    reason: str | None = None
