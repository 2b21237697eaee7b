"""What the manager stores. A task that has not been launched, or has ended, has no row.

| Table      | Key                     | Row                                  |
|------------|-------------------------|--------------------------------------|
| `meta`     | `manager`               | the format's version, the last run   |
| `sets`     | tenant, set             | `SetRow`                             |
| `specs`    | tenant, set             | the `submit` message, while it lives |
| `attempts` | tenant, set, allocation | `Attempt`                            |
| `retries`  | tenant, set, position   | `Retry`                              |
| `nodes`    | tenant, set, node       | true, if it was given a task         |

A task's *position* is its place among the set's indexes, from 0.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

STATE_VERSION = 1

META, SETS, SPECS = "meta", "sets", "specs"
ATTEMPTS, RETRIES, NODES = "attempts", "retries", "nodes"


class State(StrEnum):
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(kw_only=True)
class SetRow:
    run: int
    kind: str
    digest: str
    """Of the `submit` message, to know a repeat after the message itself has been dropped."""
    queue: str | None
    user: str | None
    submitted: float
    target: int
    """How many tasks are wanted in all. A shrink may leave it below `launched`."""
    state: str = State.RUNNING.value
    outcome: str | None = None
    """The state that a stopping set will end in."""
    reason: str | None = None
    finished: float | None = None
    launched: int = 0
    """Every position below this has been launched, and none from it on."""
    succeeded: int = 0
    failed: int = 0
    first_failure: str | None = None
    asked: int = 0
    """The `count` of the last request."""
    granted: int = 0
    """How many allocations the request has given, used or not."""
    requested: bool = False


@dataclass(kw_only=True)
class Attempt:
    """One launch of one task, in an allocation of its own, that has no result yet."""

    position: int
    number: int
    failures: int
    """How many earlier attempts of the task have spent a retry."""
    node: str
    started: bool = False
    """Whether `started` has been published."""
    interrupted: str | None = None
    """The agent's cause, once it has reported an end that was not the task's own doing."""
    exit_code: int | None = None
    message: str = ""
    released: str | None = None
    """The scheduler's reason, once the allocation has ended."""
    settle_at: float | None = None
    """When to stop expecting the agent's report of a released attempt."""


@dataclass(kw_only=True)
class Retry:
    """A task between two attempts."""

    position: int
    attempts: int
    failures: int
    at: float


def as_row(value: SetRow | Attempt | Retry) -> dict[str, Any]:
    return dict(vars(value))
