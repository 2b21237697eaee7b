"""What a node's supervisor decides. Events and the time go in; instructions and reports come out.

A node is `idle` until an agent registers an incarnation, which is `live` until its lease lapses or
it is dismissed, and then `stopping` until its last task is gone. Nothing leads back to `live`
except a new incarnation, from `idle`.

Commands and reports are the messages of `shoal.wire`, as plain dictionaries that the agent has
validated: the supervisor imports nothing but the standard library.
"""

from collections import Counter, deque
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

Message: TypeAlias = dict[str, Any]

COMMANDS_PER_STEP = 64
"""Bounds the launches between two looks at the lease and at tasks that have exited."""
MAX_QUERIES = 100

_ATTEMPT_FIELDS = ("tenant", "set", "run", "index", "attempt")


class Phase(StrEnum):
    IDLE = "idle"
    LIVE = "live"
    STOPPING = "stopping"


class Ending(StrEnum):
    """Why an incarnation ended."""

    LAPSED = "the node's lease ran out"
    LOST = "the scheduler declared the node lost"
    MOVED = "the node moved to another sub-cluster"
    MISSED = "commands for the node were deleted before it read them"
    REPLACED = "the node now belongs to another cluster"
    SUPERSEDED = "another agent registered under the node's name"
    SHUT_DOWN = "the node was shut down"


FINAL = (Ending.SUPERSEDED, Ending.SHUT_DOWN)
"""No incarnation follows these."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What an agent says of its node."""

    node: str
    cluster: str
    """Names the partition that commands come from."""
    partition: int
    """The sub-cluster's."""
    amounts: dict[str, int]
    lease: float
    grace: float
    environment: dict[str, str]
    """What every task starts from."""


class Attempt(NamedTuple):
    tenant: str
    set: str
    run: int
    task_index: int
    attempt: int


class Spawn(NamedTuple):
    """Answered at once by `started` or `launch_failed`."""

    attempt: Attempt
    command: list[str]
    cwd: str | None
    environment: dict[str, str]


class Signal(NamedTuple):
    """TERM, or KILL, for every process of the attempt."""

    attempt: Attempt
    kill: bool


class SaveIncarnation(NamedTuple):
    """Must be durable before anyone is told of the incarnation."""

    incarnation: int


Instruction: TypeAlias = Spawn | Signal | SaveIncarnation


@dataclass(slots=True)
class _Grant:
    amounts: dict[str, int]
    gpus: list[int]
    refusal: str = ""
    """Why nothing may start in it. A grant that never fitted has no amounts."""
    revoked: bool = False
    launched: list[Attempt] = field(default_factory=list)
    running: dict[Attempt, None] = field(default_factory=dict)


@dataclass(slots=True)
class _Task:
    launch: Message
    signalled: bool = False
    stop_reason: str | None = None
    """Set only if the agent began to stop it before its command exited."""
    repeats: list[Message] = field(default_factory=list)
    """Refused after the exit is reported, lest the refusal be taken for the exit."""


class Node:
    def __init__(self, last_incarnation: int) -> None:
        self.phase = Phase.IDLE
        self.ending: Ending | None = None
        self.incarnation = last_incarnation
        self.position = 0
        """Every command before this offset has been taken in."""
        self.queries: dict[str, Message] = {}
        """Requests for logs that no agent has finished answering."""
        self.acknowledged = 0
        """How many reports the broker has, which is the number of the first in `_reports`."""
        self._reports: deque[Message] = deque()
        self._instructions: list[Instruction] = []
        self._backlog: deque[Message] = deque()

        self._terms: Terms
        """From the latest agent. One attaches before anything else happens."""
        self._registered: Terms | None = None
        """The terms of the latest incarnation; None if its cluster is gone."""
        self._renewed = 0.0
        self._lease = 0.0
        self._grace = 0.0

        self._grants: dict[str, _Grant] = {}
        self._used: Counter[str] = Counter()
        self._launched: set[Attempt] = set()
        self._twins_grants: set[str] = set()
        self._tasks: dict[Attempt, _Task] = {}
        self._kill_at: dict[Attempt, float] = {}

    # What the agent says.

    def attach(self, terms: Terms, log_start: int, log_end: int, now: float) -> None:
        """An agent has connected, and tells which offsets the commands partition holds."""
        self._terms, old = terms, self._registered
        if old is None:
            return
        if old.cluster != terms.cluster or self.position > log_end:
            # Another cluster may use the same names for other work, so it is told nothing.
            self._registered = None
            self.acknowledge(self.acknowledged + len(self._reports))
            self._backlog.clear()
            self.queries.clear()
            self.end(Ending.REPLACED, now)
        elif self.position < log_start:
            self.end(Ending.MISSED, now)
        elif old.partition != terms.partition:
            self.end(Ending.MOVED, now)
        # Until a heartbeat is acknowledged, the scheduler may be counting by either terms.
        self._lease, self._grace = min(self._lease, terms.lease), min(self._grace, terms.grace)

    def register(self, position: int, wall_clock: float, now: float) -> None:
        """Begin an incarnation. Its first lease runs from now, before any heartbeat is sent."""
        if self.phase is not Phase.IDLE or self.ending in FINAL:
            return
        self.phase, self.ending = Phase.LIVE, None
        # The clock carries the order over a lost state folder, and the counter over a clock step.
        self.incarnation = max(self.incarnation + 1, int(wall_clock * 1000))
        self.position, self._registered = position, self._terms
        self._renewed, self._lease, self._grace = now, self._terms.lease, self._terms.grace
        self._instructions.append(SaveIncarnation(self.incarnation))

    def renew(self, incarnation: int, sent: float, now: float) -> None:
        """The broker has acknowledged a heartbeat that was sent at `sent`."""
        self._check_lease(now)
        if self.phase is Phase.LIVE and incarnation == self.incarnation:
            self._renewed = max(self._renewed, sent)
            self._lease, self._grace = self._terms.lease, self._terms.grace

    def receive(self, commands: list[Message], position: int) -> None:
        self.position = position
        for command in commands:
            if command["type"] != "read_logs":
                self._backlog.append(command)
                continue
            self.queries[command["query"]] = command
            if len(self.queries) > MAX_QUERIES:
                del self.queries[next(iter(self.queries))]

    def answered(self, query: str) -> None:
        self.queries.pop(query, None)

    def acknowledge(self, count: int) -> None:
        while self.acknowledged < count:
            self._reports.popleft()
            self.acknowledged += 1

    def end(self, ending: Ending, now: float) -> None:
        """Stop everything. The first reason stands, unless a later one is final."""
        if ending in FINAL or self.phase is Phase.LIVE:
            self.ending = ending
        if self.phase is Phase.LIVE:
            self.phase = Phase.STOPPING
            for attempt in self._tasks:
                self._stop(attempt, ending.value, now)

    # What the processes do.

    def started(self, attempt: Attempt) -> None:
        self._report_task(self._tasks[attempt].launch, "task_started")

    def launch_failed(self, attempt: Attempt, message: str) -> None:
        self._finish(attempt, cause="launch_failed", message=message)

    def left_children(self, attempt: Attempt, now: float) -> None:
        """The command has exited, and processes that it started have not."""
        self._stop(attempt, None, now)

    def gone(self, attempt: Attempt, exit_code: int, message: str) -> None:
        """No process of the attempt is left."""
        reason = self._tasks[attempt].stop_reason
        cause = "exited" if reason is None else "stopped"
        self._finish(attempt, cause=cause, exit_code=exit_code, message=reason or message)

    # What the supervisor asks.

    def step(self, now: float) -> list[Instruction]:
        """What to do now, in order."""
        self._check_lease(now)
        for _ in range(min(len(self._backlog), COMMANDS_PER_STEP)):
            self._obey(self._backlog.popleft(), now)
        for attempt in [attempt for attempt, due in self._kill_at.items() if due <= now]:
            del self._kill_at[attempt]
            self._instructions.append(Signal(attempt, kill=True))
        if self.phase is Phase.STOPPING and not self._tasks and not self._backlog:
            self._leave()
        instructions, self._instructions = self._instructions, []
        return instructions

    def deadline(self) -> float | None:
        """When to step again if nothing happens first."""
        if self._backlog or (self.phase is Phase.STOPPING and not self._tasks):
            return 0.0
        lapse = [self._renewed + self._lease] if self.phase is Phase.LIVE else []
        return min([*lapse, *self._kill_at.values()], default=None)

    def reports(self, limit: int) -> list[Message]:
        """The oldest that are not acknowledged. A task's must be durable before a later node's."""
        return list(islice(self._reports, limit))

    def _check_lease(self, now: float) -> None:
        if self.phase is Phase.LIVE and now >= self._renewed + self._lease:
            self.end(Ending.LAPSED, now)

    def _obey(self, command: Message, now: float) -> None:
        match command["type"]:
            case "grant":
                self._grant(command)
            case "launch":
                self._launch(command)
            case "revoke":
                self._revoke(command, now)
            case "dismiss" if command["incarnation"] == self.incarnation:
                self.end(Ending.LOST if command["reason"] == "lost" else Ending.SUPERSEDED, now)

    def _grant(self, command: Message) -> None:
        allocation, amounts = command["allocation"], command["amounts"]
        if command["incarnation"] > self.incarnation:
            self._twins_grants.add(allocation)
        current = self.phase is Phase.LIVE and command["incarnation"] == self.incarnation
        if not current or allocation in self._grants:
            return
        capacity = self._terms.amounts
        short = [
            name
            for name, amount in amounts.items()
            if not 0 <= amount <= capacity.get(name, 0) - self._used[name]
        ]
        if short:
            refusal = f"the allocation is beyond the node's capacity in {', '.join(short[:5])}"
            self._grants[allocation] = _Grant({}, [], refusal)
        else:
            self._grants[allocation] = _Grant(amounts, command["gpus"])
            self._used.update(amounts)

    def _launch(self, launch: Message) -> None:
        if self.ending is Ending.SUPERSEDED or launch["allocation"] in self._twins_grants:
            return  # A refusal would be taken for the end of a task that the twin is running.
        attempt = Attempt(*(launch[name] for name in _ATTEMPT_FIELDS))
        grant = self._grants.get(launch["allocation"])
        if attempt in self._tasks:
            self._tasks[attempt].repeats.append(launch)
        elif attempt in self._launched:
            self._refuse(launch, "the attempt has already been launched")
        elif grant is None or grant.revoked or self.phase is not Phase.LIVE:
            self._refuse(launch, "the node holds no live grant for the allocation")
        elif grant.refusal:
            self._refuse(launch, grant.refusal)
        else:
            self._launched.add(attempt)
            grant.launched.append(attempt)
            grant.running[attempt] = None
            self._tasks[attempt] = _Task(launch)
            environment = self._environment(launch, grant)
            self._instructions.append(Spawn(attempt, launch["command"], launch["cwd"], environment))

    def _environment(self, launch: Message, grant: _Grant) -> dict[str, str]:
        return {
            **self._terms.environment,
            **launch["env"],
            "SHOAL_SET": launch["set"],
            "SHOAL_TASK_INDEX": str(launch["index"]),
            "SHOAL_TASK_ATTEMPT": str(launch["attempt"]),
            "SHOAL_NODE": self._terms.node,
            "SHOAL_ALLOCATION": launch["allocation"],
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, grant.gpus)),
        }

    def _revoke(self, command: Message, now: float) -> None:
        allocation, incarnation = command["allocation"], command["incarnation"]
        if incarnation > self.incarnation:
            return  # Only the twin can say that its own work has stopped.
        grant = self._grants.get(allocation) if incarnation == self.incarnation else None
        if grant is None:
            self._report_node("stopped", incarnation, allocations=[allocation])
            return
        grant.revoked = True
        for attempt in grant.running:
            self._stop(attempt, command["reason"], now)
        self._release_if_empty(allocation)

    def _stop(self, attempt: Attempt, reason: str | None, now: float) -> None:
        task = self._tasks[attempt]
        if not task.signalled:
            task.signalled, task.stop_reason = True, reason
            self._kill_at[attempt] = now + self._grace
            self._instructions.append(Signal(attempt, kill=False))

    def _finish(self, attempt: Attempt, **outcome: object) -> None:
        task = self._tasks.pop(attempt)
        self._kill_at.pop(attempt, None)
        self._report_task(task.launch, "task_exited", **outcome)
        for repeat in task.repeats:
            self._refuse(repeat, "the attempt has already been launched")
        del self._grants[task.launch["allocation"]].running[attempt]
        self._release_if_empty(task.launch["allocation"])

    def _release_if_empty(self, allocation: str) -> None:
        grant = self._grants[allocation]
        if grant.revoked and not grant.running:
            del self._grants[allocation]
            self._used.subtract(grant.amounts)
            self._launched.difference_update(grant.launched)
            self._report_node("stopped", self.incarnation, allocations=[allocation])

    def _leave(self) -> None:
        self.phase = Phase.IDLE
        self._grants.clear()
        self._used.clear()
        self._launched.clear()
        self._twins_grants.clear()
        self._report_node("leave", self.incarnation)

    def _refuse(self, launch: Message, message: str) -> None:
        self._report_task(launch, "task_exited", cause="refused", message=message)

    def _report_task(self, launch: Message, kind: str, **fields: object) -> None:
        if self._registered:
            about = {name: launch[name] for name in (*_ATTEMPT_FIELDS, "allocation")}
            self._reports.append({"type": kind, "node": self._registered.node, **about, **fields})

    def _report_node(self, kind: str, incarnation: int, **fields: object) -> None:
        if terms := self._registered:
            about = {"node": terms.node, "incarnation": incarnation, "partition": terms.partition}
            self._reports.append({"type": kind, **about, **fields})
