"""The client. Each question takes a cursor, is published, and is answered by events after it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Self, TypeVar

from pydantic_core import PydanticSerializationError, to_json

from shoal.client.answers import AppState, Explanation, SyncAnswer
from shoal.client.errors import RejectedError
from shoal.client.handles import RequestHandle, SetHandle
from shoal.client.streams import EventStream
from shoal.client.transport import Transport
from shoal.errors import ShoalError
from shoal.messages.events import (
    Accepted,
    Allocation,
    AllocationEvent,
    DeadLetter,
    Moved,
    Output,
    Rejected,
    Waiting,
)
from shoal.messages.requests import (
    Cancel,
    Move,
    Release,
    RequestMessage,
    SchedulingRequest,
    Sync,
    Why,
)
from shoal.messages.task_sets import (
    CancelSet,
    ResizeSet,
    SetAccepted,
    SetRejected,
    SubmitSet,
    TaskEvent,
    TaskSetMessage,
)
from shoal.topics import Topic

ANSWER_SECONDS = 120.0
BATCH_BYTES = 1024 * 1024
BATCH_MESSAGES = 2000
RELEASES_PER_MESSAGE = 1000

E = TypeVar("E", bound=Output)
Message = RequestMessage | TaskSetMessage


class Client:
    """Talks to a gateway: the one in the settings, unless given another.

    A call is retried for `retry_for` seconds while the gateway is away. A `timeout` bounds the
    wait for the cluster's answer and raises `TimeoutError`; what was published stays published.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_for: float = 60.0
    ) -> None:
        self._transport = Transport(url, token, retry_for)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    async def request(
        self, request: SchedulingRequest, *, timeout: float | None = ANSWER_SECONDS
    ) -> RequestHandle:
        """Ask for allocations. Returns once the request is accepted."""

        def answers(event: AllocationEvent) -> bool:
            return event.request_id == request.request_id and (
                isinstance(event, Rejected)
                or (isinstance(event, Accepted) and event.count == request.count)
            )

        async with asyncio.timeout(timeout):
            stream = await self._tell_app(request)
            accepted = await _first(stream, answers)
        assert isinstance(accepted, Accepted)
        return RequestHandle(self, accepted, stream.cursor)

    async def release(self, app: str, allocations: Iterable[Allocation | str]) -> None:
        """Give allocations back. Their `released` events follow."""
        given = [allocations] if isinstance(allocations, str) else allocations
        ids = tuple(each if isinstance(each, str) else each.id for each in given)
        await self.publish(
            Release(app=app, allocations=ids[at : at + RELEASES_PER_MESSAGE])
            for at in range(0, len(ids), RELEASES_PER_MESSAGE)
        )

    async def cancel(self, app: str, request_id: str | None = None) -> None:
        """End a request and its allocations or, without `request_id`, all of the app's."""
        await self.publish([Cancel(app=app, request_id=request_id)])

    async def sync(self, app: str, *, timeout: float | None = ANSWER_SECONDS) -> AppState:
        """The app's unfinished requests and live allocations."""
        answer = SyncAnswer()
        async with asyncio.timeout(timeout):
            stream = await self._tell_app(Sync(app=app))
            await _first(stream, answer.add)
        return answer.state(stream.cursor)

    async def why(self, app: str, *, timeout: float | None = 15.0) -> Explanation:
        """Why the app's requests wait. At the time-out, it returns the answers that it has."""
        explanation = Explanation()
        try:
            async with asyncio.timeout(timeout):
                stream = await self._tell_app(Why(app=app))
                await _first(stream, lambda e: isinstance(e, Waiting) and explanation.add(e))
        except TimeoutError:
            if not explanation.answers:
                raise
        return explanation

    async def move(
        self,
        app: str,
        queue: str,
        *,
        user: str | None = None,
        timeout: float | None = ANSWER_SECONDS,
    ) -> Moved:
        """Move the app, with what it runs and what it waits for, to another queue."""

        def answers(event: AllocationEvent) -> bool:
            if isinstance(event, Rejected):
                return event.request_id is None and event.sub_cluster is None
            return isinstance(event, Moved)

        async with asyncio.timeout(timeout):
            stream = await self._tell_app(Move(app=app, queue=queue, user=user))
            moved = await _first(stream, answers)
        assert isinstance(moved, Moved)
        return moved

    async def submit(
        self, task_set: SubmitSet, *, timeout: float | None = ANSWER_SECONDS
    ) -> SetHandle:
        """Run a task set. Returns once it is accepted."""
        return SetHandle(self, *await self._ask_set(task_set, timeout))

    async def resize(
        self, set: str, count: int, *, timeout: float | None = ANSWER_SECONDS
    ) -> SetAccepted:
        return (await self._ask_set(ResizeSet(set=set, count=count), timeout))[0]

    async def cancel_set(self, set: str, *, timeout: float | None = ANSWER_SECONDS) -> SetAccepted:
        """Have the set's tasks stopped. Its `set_finished` event says when they are."""
        return (await self._ask_set(CancelSet(set=set), timeout))[0]

    def events(
        self, *, app: str | None = None, cursor: str = "now", follow: bool = True
    ) -> EventStream[AllocationEvent]:
        """Allocation events from a cursor, from `start`, or from `now`: the loop's beginning."""
        return EventStream(self._transport, Topic.ALLOCATIONS, {"app": app}, cursor, follow)

    def task_events(
        self, *, set: str | None = None, cursor: str = "now", follow: bool = True
    ) -> EventStream[TaskEvent]:
        return EventStream(self._transport, Topic.TASK_EVENTS, {"set": set}, cursor, follow)

    def dead_letters(self, *, cursor: str = "now", follow: bool = True) -> EventStream[DeadLetter]:
        return EventStream(self._transport, Topic.DEAD_LETTERS, {}, cursor, follow)

    async def cursor(
        self, topic: str = "allocations", *, app: str | None = None, set: str | None = None
    ) -> str:
        """The present end of `allocations`, `task-events` or `dead-letters`."""
        return str((await self.get("/v1/cursor", topic=topic, app=app, set=set))["cursor"])

    async def publish(self, messages: Iterable[Message]) -> None:
        """Publish in order, without waiting for answers. A retry may publish some twice."""
        for body in _batches(messages):
            await self._transport.call("POST", "/v1/messages", body=body)

    async def get(self, path: str, /, **params: Any) -> Any:
        """For Shoal's own commands."""
        return await self._transport.call("GET", path, params=params)

    async def post(self, path: str, json: object) -> Any:
        """For Shoal's own commands. It is not repeated once it may have arrived."""
        return await self._transport.call("POST", path, body=_encode(json), repeatable=False)

    async def _tell_app(self, message: RequestMessage) -> EventStream[AllocationEvent]:
        cursor = await self.cursor(app=message.app)
        await self.publish([message])
        return self.events(app=message.app, cursor=cursor)

    async def _ask_set(
        self, message: TaskSetMessage, timeout: float | None
    ) -> tuple[SetAccepted, str]:
        def answers(event: TaskEvent) -> bool:
            return isinstance(event, SetAccepted | SetRejected) and event.of == message.type

        async with asyncio.timeout(timeout):
            cursor = await self.cursor("task-events", set=message.set)
            await self.publish([message])
            stream = self.task_events(set=message.set, cursor=cursor)
            accepted = await _first(stream, answers)
        assert isinstance(accepted, SetAccepted)
        return accepted, stream.cursor


async def _first(stream: EventStream[E], answers: Callable[[E], bool]) -> E:
    """The first event that answers. If it is a rejection, that is raised."""
    events: AsyncGenerator[E, None]
    async with aclosing(aiter(stream)) as events:
        async for event in events:
            if answers(event):
                if isinstance(event, Rejected | SetRejected):
                    raise RejectedError(event.reason, event.message)
                return event
    raise ShoalError("the event stream ended without an answer")


def _encode(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError as error:
        raise ShoalError(f"cannot be sent as UTF-8 JSON: {error}") from None


def _line(message: Message) -> bytes:
    # Leaving defaults out lets a newer client talk to a cluster that lacks its newer fields.
    return _encode({"type": message.type} | message.model_dump(exclude_defaults=True))


def _batches(messages: Iterable[Message]) -> Iterator[bytes]:
    lines: list[bytes] = []
    size = 0
    for line in map(_line, messages):
        if lines and (size + len(line) > BATCH_BYTES or len(lines) == BATCH_MESSAGES):
            yield b"[%b]" % b",".join(lines)
            lines, size = [], 0
        lines.append(line)
        size += len(line)
    if lines:
        yield b"[%b]" % b",".join(lines)
