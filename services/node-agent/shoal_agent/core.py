"""What a node's supervisor decides. Events and the time go in; instructions and reports come out.

A node is `idle` until an agent registers an incarnation, which is `live` until its lease lapses or
it is dismissed, and then `stopping` until its last task is gone. Nothing leads back to `live`
except a new incarnation, from `idle`. What runs in an incarnation is its `Work`.
"""

from collections import deque

from shoal_agent.model import FINAL, Ending, Instruction, Message, Phase, SaveIncarnation, Terms
from shoal_agent.outbox import Outbox
from shoal_agent.work import Work

COMMANDS_PER_STEP = 64
"""Bounds the launches between two looks at the lease and at tasks that have exited."""
MAX_QUERIES = 100


class Node:
    def __init__(self, last_incarnation: int) -> None:
        self.phase = Phase.IDLE
        self.ending: Ending | None = None
        self.incarnation = last_incarnation
        self.position = 0
        """Every command before this offset has been taken in."""
        self.queries: dict[str, Message] = {}
        """Requests for logs that no agent has finished answering."""
        self.outbox = Outbox()
        self.work = Work(self.outbox, last_incarnation)
        self.terms: Terms
        """From the latest agent. One attaches before anything else happens."""
        self._backlog: deque[Message] = deque()
        self._renewed = 0.0
        self._lease = 0.0

    def attach(self, terms: Terms, log_start: int, log_end: int, now: float) -> None:
        """An agent has connected, and tells which offsets the commands partition holds."""
        self.terms = self.work.terms = terms
        old = self.outbox.sender
        if old is None:
            return
        if old.cluster != terms.cluster or self.position > log_end:
            # Another cluster may use the same names for other work, so it is told nothing.
            self.outbox.fall_silent()
            self._backlog.clear()
            self.queries.clear()
            self.end(Ending.REPLACED, now)
        elif self.position < log_start:
            self.end(Ending.MISSED, now)
        elif old.partition != terms.partition:
            self.end(Ending.MOVED, now)
        # Until a heartbeat is acknowledged, the scheduler may be counting by either terms.
        self._lease = min(self._lease, terms.lease)
        self.work.grace = min(self.work.grace, terms.grace)

    def register(self, position: int, wall_clock: float, now: float) -> None:
        """Begin an incarnation. Its first lease runs from now, before any heartbeat is sent."""
        if self.phase is not Phase.IDLE or self.ending in FINAL:
            return
        self.phase, self.ending = Phase.LIVE, None
        # The clock carries the order over a lost state folder, and the counter over a clock step.
        self.incarnation = max(self.incarnation + 1, int(wall_clock * 1000))
        self.position, self.outbox.sender = position, self.terms
        self._renewed, self._lease = now, self.terms.lease
        self.work = Work(self.outbox, self.incarnation)
        self.work.begin(self.terms)
        self.outbox.instruct(SaveIncarnation(self.incarnation))

    def renew(self, incarnation: int, sent: float, now: float) -> None:
        """The broker has acknowledged a heartbeat that was sent at `sent`."""
        self._check_lease(now)
        if self.phase is Phase.LIVE and incarnation == self.incarnation:
            self._renewed = max(self._renewed, sent)
            self._lease, self.work.grace = self.terms.lease, self.terms.grace

    def receive(self, commands: list[Message], position: int) -> None:
        self.position = position
        for command in commands:
            if command["type"] == "read_logs":
                self.queries[command["query"]] = command
                if len(self.queries) > MAX_QUERIES:
                    del self.queries[next(iter(self.queries))]
            elif len(self._backlog) >= COMMANDS_PER_STEP and self.work.is_urgent(command):
                self._backlog.appendleft(command)
            else:
                self._backlog.append(command)

    def answered(self, query: str) -> None:
        self.queries.pop(query, None)

    def end(self, ending: Ending, now: float) -> None:
        """Stop everything. The first reason stands, unless a later one is final."""
        if ending in FINAL or self.phase is Phase.LIVE:
            self.ending = ending
        if self.phase is Phase.LIVE:
            self.phase = Phase.STOPPING
            self.work.stop_all(ending.value, now)

    def step(self, now: float) -> list[Instruction]:
        """What to do now, in order."""
        self._check_lease(now)
        for _ in range(min(len(self._backlog), COMMANDS_PER_STEP)):
            self._obey(self._backlog.popleft(), now)
        self.work.step(now, COMMANDS_PER_STEP)
        if self._may_leave():
            self.phase = Phase.IDLE
            self.work.leave()
        return self.outbox.take_instructions()

    def deadline(self) -> float | None:
        """When to step again if nothing happens first."""
        if self._backlog or self.outbox.instructions or self._may_leave():
            return 0.0
        lapse = [self._renewed + self._lease] if self.phase is Phase.LIVE else []
        return min([*lapse, *self.work.deadlines()], default=None)

    def _may_leave(self) -> bool:
        return self.phase is Phase.STOPPING and not self.work.tasks and not self._backlog

    def _check_lease(self, now: float) -> None:
        if self.phase is Phase.LIVE and now >= self._renewed + self._lease:
            self.end(Ending.LAPSED, now)

    def _obey(self, command: Message, now: float) -> None:
        if command["type"] == "dismiss":
            if command["incarnation"] == self.incarnation:
                self.end(Ending.LOST if command["reason"] == "lost" else Ending.SUPERSEDED, now)
        # An answer about a task would be taken for that of the twin, which may be running it.
        elif self.ending is not Ending.SUPERSEDED or command["type"] == "revoke":
            self.work.obey(command, now)
