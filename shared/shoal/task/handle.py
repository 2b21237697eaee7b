"""A process's handle on its task: one channel, and a thread that reads it."""

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, SupportsFloat

from shoal.errors import ShoalError
from shoal.task.membership import Membership, read_membership
from shoal.wire.channel import CHANNEL_VARIABLE, MAX_TEXT_CHARACTERS, Channel, ChannelError

MAX_UNREAD_MESSAGES = 10_000
"""Beyond this the oldest is dropped, so that a task that never reads does not grow for ever."""


class TaskError(ShoalError):
    """This process is not the kind of task that the call needs, or has lost its node or group."""


@dataclass(frozen=True, kw_only=True)
class Message:
    text: str
    sender: int | None
    """The index of the task that sent it, or None for a `tell` from outside the set."""
    id: str | None
    """Given if the sender awaits a reply."""


class Task:
    """Get it from `current()`. Any thread may use it. Time-outs are in seconds."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        if not variables.get(CHANNEL_VARIABLE):
            raise TaskError(
                f"this process is not a Shoal task, as {CHANNEL_VARIABLE} is not set: "
                "start it with `shoal run`"
            )
        self.set = variables["SHOAL_SET"]
        self.index = int(variables["SHOAL_TASK_INDEX"])
        self.attempt = int(variables["SHOAL_TASK_ATTEMPT"])
        self.node = variables["SHOAL_NODE"]
        self.local_rank = int(variables.get("LOCAL_RANK", 0))
        try:
            self._channel = Channel(variables[CHANNEL_VARIABLE])
        except ChannelError as error:
            raise TaskError(str(error)) from None
        self._news = threading.Condition()
        self._saving = threading.Lock()
        self._checkpoint: str | None = self._channel.welcome["checkpoint"]
        self._membership: Membership | None = None
        self._deadline: float | None = None
        self._inbox: deque[Message] = deque(maxlen=MAX_UNREAD_MESSAGES)
        self._replies: dict[str, str | None] = {}
        self._syncs_sent = self._syncs_answered = 0
        self._closed: str | None = None
        if self._channel.welcome["membership"]:
            self._take(self._channel.welcome | {"type": "membership"})
        threading.Thread(target=self._listen, name="shoal-task", daemon=True).start()

    @property
    def membership(self) -> Membership:
        """The latest epoch of an elastic set."""
        if self._membership is None:
            raise TaskError(f"the set {self.set!r} has no membership, as it is not elastic")
        return self._membership

    def wait_for_epoch(self, after: int, timeout: float | None = None) -> Membership:
        """The latest membership, once its epoch is above `after`."""
        self._wait(lambda: self.membership.epoch > after, timeout, f"an epoch after {after}")
        return self.membership

    def regroup(self, epoch: int) -> None:
        """Ask for a new epoch, unless one has followed this one already."""
        if self.membership.epoch == epoch:
            self._send("regroup", epoch=self.membership.epoch)

    @property
    def preemption_deadline(self) -> float | None:
        """When this task will be stopped, in seconds since the epoch, if it has been warned."""
        return self._deadline

    def send(self, text: str, *, to: int | None = None) -> None:
        """Publish a `message` event. With `to`, that index is given it too, if it is running."""
        self._send("message", message=_text("a message", text), to=_index(to))

    def ask(self, text: str, *, to: int | None = None, timeout: float | None = None) -> str:
        """Send a message, and wait for the first reply to it."""
        question = os.urandom(12).hex()
        self._replies[question] = None
        try:
            self._send("message", message=_text("a message", text), to=_index(to), id=question)
            self._wait(lambda: self._replies[question] is not None, timeout, "a reply")
            return self._replies[question] or ""
        finally:
            with self._news:
                del self._replies[question]

    def receive(self, timeout: float | None = None) -> Message:
        """The oldest unread message. Each process of a task gets every one."""
        with self._news:
            self._wait(lambda: bool(self._inbox), timeout, "a message")
            return self._inbox.popleft()

    def reply(self, message: Message, text: str) -> None:
        """Answer the sender's `ask`. If it did not ask, this is an ordinary message to it."""
        self._send(
            "message", message=_text("a reply", text), to=message.sender, reply_to=message.id
        )

    def progress(
        self, done: SupportsFloat, total: SupportsFloat | None = None, message: str = ""
    ) -> None:
        """Call it as often as you like: the latest is published, once a second."""
        self._send(
            "progress",
            done=_amount("done", done),
            total=None if total is None else _amount("total", total),
            message=_text("a message", message),
        )

    @property
    def checkpoint(self) -> str | None:
        """What this process last saved, or else what had been saved when it connected."""
        return self._checkpoint

    def save_checkpoint(self, text: str, *, timeout: float | None = None) -> None:
        """Keep text, such as a path, for later attempts. Returns once Kafka has it."""
        with self._saving:
            self._send("checkpoint", data=_text("a checkpoint", text))
            self._send("sync")
            self._checkpoint = text
            sync = self._syncs_sent = self._syncs_sent + 1
        self._wait(lambda: self._syncs_answered >= sync, timeout, "Kafka to have the checkpoint")

    def _send(self, kind: str, **fields: object) -> None:
        try:
            self._channel.send(kind, **fields)
        except ChannelError as error:
            raise TaskError(self._closed or str(error)) from None

    def _wait(self, ready: Callable[[], bool], timeout: float | None, what: str) -> None:
        with self._news:
            self._news.wait_for(lambda: ready() or self._closed, timeout)
            if ready():
                return
        if self._closed:
            raise TaskError(self._closed)
        raise TimeoutError(f"waited {timeout} s for {what}")

    def _listen(self) -> None:
        while not self._closed:
            try:
                line = self._channel.receive()
            except ChannelError as error:
                line = {"type": "error", "message": str(error)}
            with self._news:
                self._take(line)
                self._news.notify_all()

    def _take(self, line: dict[str, Any]) -> None:
        match line["type"]:
            case "membership":
                me = self.index, self.attempt, self.local_rank
                self._membership = read_membership(line["membership"], *me)
            case "tell" if (question := line.get("reply_to")) is not None:
                # Otherwise it is late, a second one, or for another process of this task.
                if self._replies.get(question, "") is None:
                    self._replies[question] = line["message"]
            case "tell":
                sender, question = line.get("sender"), line.get("id")
                self._inbox.append(Message(text=line["message"], sender=sender, id=question))
            case "warn":
                self._deadline = line["deadline"]
            case "synced":
                self._syncs_answered += 1
            case "error":
                self._closed = line["message"]


# The node hangs up on a line that breaks its rules, so each value is checked before it is sent.


def _text(what: str, text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"{what} may have {MAX_TEXT_CHARACTERS:,} characters, not {len(text):,}")
    text.encode()  # Raises for half of a surrogate pair.
    return text


def _index(index: int | None) -> int | None:
    if index is None:
        return None
    if not 0 <= (whole := int(operator.index(index))) < 2**63:
        raise ValueError(f"to must be the index of a task, not {index}")
    return whole


def _amount(what: str, amount: SupportsFloat) -> float:
    if not 0 <= (number := float(amount)) < 2**63:
        raise ValueError(f"{what} must be a finite number of 0 or more, not {amount}")
    return number


_tasks: dict[int, Task] = {}
"""By process id: a forked child has no reading thread, and so makes its own connection."""
_connecting = threading.Lock()


def current() -> Task:
    """This process's task. Raises `TaskError` outside one."""
    if (pid := os.getpid()) not in _tasks:
        with _connecting:
            if pid not in _tasks:
                _tasks[pid] = Task(os.environ)
    return _tasks[pid]
