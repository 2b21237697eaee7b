"""What tasks say and are told through their channel. `shoal.wire.channel` is the contract."""

from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from shoal.wire.channel import CHANNEL_VERSION, KEPT_TELLS, MAX_ID_CHARACTERS, MAX_TEXT_CHARACTERS
from shoal_agent.model import Attempt, Deliver, Message
from shoal_agent.outbox import Outbox

PROGRESS_SECONDS = 1.0


class BrokenRuleError(Exception):
    """A task sent what its channel does not allow."""


def _text(limit: int) -> tuple[str, Callable[[Any], bool]]:
    def fits(value: Any) -> bool:
        # JSON can spell half of a surrogate pair, which no record could then hold.
        whole = isinstance(value, str) and value.encode(errors="replace").decode() == value
        return whole and len(value) <= limit

    return f"Unicode text of up to {limit:,} characters", fits


_TEXT, _ID = _text(MAX_TEXT_CHARACTERS), _text(MAX_ID_CHARACTERS)
_WHOLE = "a whole number of 0 or more", lambda n: type(n) is int and 0 <= n < 2**63
_NUMBER = "a finite number of 0 or more", lambda n: type(n) in (int, float) and 0 <= n < 2**63
_LINES: dict[str, tuple[str, dict[str, tuple[str, Callable[[Any], bool]]]]] = {
    "message": ("task_said", {"message": _TEXT, "id": _ID, "to": _WHOLE, "reply_to": _ID}),
    "progress": ("task_progress", {"done": _NUMBER, "total": _NUMBER, "message": _TEXT}),
    "checkpoint": ("task_checkpoint", {"data": _TEXT}),
    "regroup": ("regroup", {"epoch": _WHOLE}),
}
"""For each type of line, its report and its fields, of which only the first is required."""


@dataclass(slots=True)
class _Speaker:
    launch: Message
    checkpoint: str | None
    serial: int = 0
    connections: int = 0
    """Ever made."""
    tells: deque[Message] | None = None
    warning: list[Message] = field(default_factory=list)
    next_progress: float = 0


class Talk:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._speakers: dict[Attempt, _Speaker] = {}
        self._held_progress: dict[Attempt, Message] = {}
        self._memberships: dict[tuple[object, ...], Message] = {}

    def open(self, attempt: Attempt, launch: Message) -> None:
        self._speakers[attempt] = _Speaker(launch, launch["checkpoint"])

    def close(self, attempt: Attempt) -> None:
        self.flush(attempt)
        del self._speakers[attempt]

    def connect(self, attempt: Attempt) -> list[Message]:
        """The first lines for a new connection."""
        speaker = self._speakers[attempt]
        welcome = {
            "type": "welcome",
            "version": CHANNEL_VERSION,
            "membership": self._memberships.get(attempt[:3]),
            "checkpoint": speaker.checkpoint,
        }
        lines = [welcome, *speaker.warning, *(speaker.tells or ())]
        speaker.connections += 1
        if speaker.connections >= speaker.launch["processes"]:
            speaker.tells = None
        return lines

    def hear(self, attempt: Attempt, line: Message, now: float) -> None:
        speaker, (kind, fields) = self._speakers[attempt], _checked(line)
        if kind == "task_progress":
            self._held_progress[attempt] = fields
            self.step(now)
            return
        if kind == "task_checkpoint":
            speaker.checkpoint = fields["data"]
        self._report(speaker, kind, fields)

    def flush(self, attempt: Attempt) -> None:
        if fields := self._held_progress.pop(attempt, None):
            self._report(self._speakers[attempt], "task_progress", fields)

    def pass_on(self, command: Message) -> None:
        """A `Tell` or a `Warn`."""
        attempt = Attempt.of(command)
        if (speaker := self._speakers.get(attempt)) is None:
            return
        if command["type"] == "warn":
            line = {"type": "warn", "deadline": command["deadline"]}
            speaker.warning = [] if command["deadline"] is None else [line]
        else:
            line = {name: command[name] for name in ("type", "message", "sender", "id", "reply_to")}
            if speaker.connections < speaker.launch["processes"]:
                speaker.tells = speaker.tells or deque(maxlen=KEPT_TELLS)
                speaker.tells.append(line)
        self._outbox.instruct(Deliver(attempt, line))

    def announce(self, membership: Message, grants: Container[str]) -> None:
        """A set's epoch is kept for as long as the node holds the allocation of a member."""
        run = (membership["tenant"], membership["set"], membership["run"])
        if run in self._memberships and self._memberships[run]["epoch"] >= membership["epoch"]:
            return
        running = {attempt[:3] for attempt in self._speakers}
        self._memberships = {
            other: kept
            for other, kept in self._memberships.items()
            if other in running or any(each["allocation"] in grants for each in kept["members"])
        } | {run: membership}
        line = {"type": "membership", "membership": membership}
        for attempt in self._speakers:
            if attempt[:3] == run:
                self._outbox.instruct(Deliver(attempt, line))

    def step(self, now: float) -> None:
        for attempt in [a for a in self._held_progress if self._speakers[a].next_progress <= now]:
            self._speakers[attempt].next_progress = now + PROGRESS_SECONDS
            self.flush(attempt)

    def deadlines(self) -> Iterator[float]:
        return (self._speakers[attempt].next_progress for attempt in self._held_progress)

    def _report(self, speaker: _Speaker, kind: str, fields: Message) -> None:
        speaker.serial += 1
        self._outbox.of_attempt(speaker.launch, kind, serial=speaker.serial, **fields)


def _checked(line: Message) -> tuple[str, Message]:
    if line["type"] not in _LINES:
        raise BrokenRuleError(f"the channel has no line of type {line['type'][:40]!r}")
    kind, rules = _LINES[line["type"]]
    required = next(iter(rules))
    fields = {
        name: line.get(name) for name in rules if name == required or line.get(name) is not None
    }
    for name, value in fields.items():
        wanted, fits = rules[name]
        if not fits(value):
            raise BrokenRuleError(f"`{name}` of a {line['type']} must be {wanted}")
    return kind, fields
