"""What may be published to `shoal.task-sets`, and what comes back on `shoal.task-events`."""

import re
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from shoal.messages.events import Output
from shoal.messages.requests import Names, Priority, Size
from shoal.quantities import PositiveDuration
from shoal.topics import SET_APP_PREFIX
from shoal.validation import Input, Integer, Keyword, Name

MAX_TASKS = 100_000_000
MAX_INDEX = 2**53 - 1
MAX_ARRAY_PARTS = 10_000
MAX_RETRIES = 1000
MAX_SET_NAME = 255 - len(SET_APP_PREFIX)
MAX_LAUNCH_BYTES = 128 * 1024
"""Of command, directory and environment together, which travel to a node with each task."""

_PART = re.compile(r"\s*(\d{1,16})\s*(?:-\s*(\d{1,16})\s*(?::\s*(\d{1,16})\s*)?)?", re.ASCII)
_CAP = re.compile(r"\s*\d{1,9}\s*", re.ASCII)


class Array(NamedTuple):
    parts: tuple[range, ...]
    """Rising, and none of them empty."""
    cap: int | None = None
    """The most tasks that run at once."""

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


def parse_array(text: str) -> Array:
    """Read `1-1000`, `1,3,5` or `1-7:2`, with an optional `%N`. Raises ValueError."""
    body, capped, cap = text.partition("%")
    if capped and not (_CAP.fullmatch(cap) and int(cap)):
        raise ValueError("the limit after % must be a whole number of 1 or more")
    if body.count(",") >= MAX_ARRAY_PARTS:
        raise ValueError(f"may have at most {MAX_ARRAY_PARTS} parts")
    parts = sorted(map(_parse_part, body.split(",")), key=lambda part: part.start)
    for before, after in pairwise(parts):
        if after.start <= before[-1]:
            raise ValueError(f"the parts that start at {before.start} and {after.start} overlap")
    array = Array(tuple(parts), int(cap) if capped else None)
    if array.size > MAX_TASKS:
        raise ValueError(f"has {array.size} tasks, and the limit is {MAX_TASKS}")
    return array


def _parse_part(text: str) -> range:
    match = _PART.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not an index or a range: write 1-1000, 1,3,5 or 1-7:2")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first or not step:
        raise ValueError(f"{text.strip()[:60]!r} must rise, in steps of 1 or more")
    if last > MAX_INDEX:
        raise ValueError(f"an index may be at most {MAX_INDEX}")
    return range(first, last + 1, step)


def _array(text: str) -> str:
    parse_array(text)
    return "".join(text.split())


def _set_name(name: str) -> str:
    if len(name) > MAX_SET_NAME:
        raise ValueError(f"may have at most {MAX_SET_NAME} characters")
    return name


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("a variable's name must not be empty or contain =")
    return _no_nul(name)


def _command(command: tuple[str, ...]) -> tuple[str, ...]:
    if not command or not command[0]:
        raise ValueError('must start with a program, as in ["python", "fit.py"]')
    return command


Text = Annotated[str, AfterValidator(_no_nul)]
TaskCount = Annotated[Integer, Field(ge=0, le=MAX_TASKS)]


class SubmitSet(Input):
    """Run a command once for each index. Sent again, up to a day after its end, it does nothing."""

    type: Literal["submit"] = "submit"
    set: Annotated[Name, AfterValidator(_set_name)]
    kind: Keyword[Literal["batch", "service", "elastic"]] = "batch"
    """Only `batch` is supported."""
    count: TaskCount | None = None
    """Run the indexes from 0 to count - 1. With neither this nor `array`, one task runs."""
    array: Annotated[str, AfterValidator(_array)] | None = None
    """The indexes, as `1-1000`, `1,3,5` or `1-7:2`. With `%N` after them, N run at once at most."""
    command: Annotated[tuple[Text, ...], AfterValidator(_command)]
    """The program and its arguments. No shell reads them."""
    resources: Size = Field(default={"cpu": 1})
    """The size of each task."""
    cwd: Text | None = None
    env: dict[Annotated[str, AfterValidator(_variable)], Text] = Field(default={})
    queue: Name | None = None
    user: Name | None = None
    priority: Priority = 0
    duration: PositiveDuration | None = None
    """An attempt that takes longer is stopped, and has failed."""
    sub_clusters: Names = ()
    retries: Annotated[Integer, Field(ge=0, le=MAX_RETRIES)] = 0
    """How many more times a task that fails is tried. Preemption and node loss spend none."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.count is not None and self.array is not None:
            raise ValueError("give count or array, not both")
        texts = (*self.command, self.cwd or "", *self.env, *self.env.values())
        size = sum(len(text.encode()) + 1 for text in texts)
        if size > MAX_LAUNCH_BYTES:
            raise ValueError(
                f"command, cwd and env have {size} bytes, and the limit is {MAX_LAUNCH_BYTES}"
            )
        return self

    def indexes(self) -> Array:
        if self.array is not None:
            return parse_array(self.array)
        count = 1 if self.count is None else self.count
        return Array((range(count),) if count else ())


class ResizeSet(Input):
    """Set how many tasks the set has in all. Tasks that have been launched are left to finish."""

    type: Literal["resize"] = "resize"
    set: Name
    count: TaskCount


class CancelSet(Input):
    """Stop the set's tasks, and run no more of them."""

    type: Literal["cancel"] = "cancel"
    set: Name


TaskSetMessage = SubmitSet | ResizeSet | CancelSet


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
    """The type of the message that this answers: `submit`, `resize` or `cancel`."""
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
    """`exited`, `launch_failed`, `lost`, `expired`, `preempted`, `node_lost`, `cancelled`, ..."""
    message: str
    final: bool
    """False if the index will be tried again."""


class TaskMessage(AttemptEvent):
    """Something that a running task has to say."""

    type: Literal["message"]
    message: str


class SetFinished(RunEvent):
    """The last event of a run. None of its tasks is still running."""

    type: Literal["set_finished"]
    state: Literal["succeeded", "failed", "cancelled"]
    counts: Counts
    reason: str | None
    """In plain words, unless it succeeded."""


TaskEvent = SetAccepted | SetRejected | Started | Succeeded | Failed | TaskMessage | SetFinished
