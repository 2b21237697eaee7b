"""Following an event topic through any number of broken connections."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any, Generic, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import from_json

from shoal.client.errors import GatewayError, UnavailableError
from shoal.client.transport import Transport
from shoal.messages.events import AllocationEvent, DeadLetter, Output
from shoal.messages.task_sets import TaskEvent
from shoal.topics import Topic
from shoal.validation import explain

E = TypeVar("E", bound=Output, covariant=True)

_MODELS: dict[Topic, tuple[Any, ...]] = {
    Topic.ALLOCATIONS: get_args(AllocationEvent),
    Topic.TASK_EVENTS: get_args(TaskEvent),
    Topic.DEAD_LETTERS: (DeadLetter,),
}


class EventStream(Generic[E]):
    """Events in the order of their partition, each once. A second loop goes on from the first."""

    def __init__(
        self,
        transport: Transport,
        topic: Topic,
        names: Mapping[str, str | None],
        cursor: str,
        follow: bool = True,
    ) -> None:
        self._transport = transport
        self._topic = topic
        self._query = {"topic": topic.value, **names, "follow": follow}
        self.cursor = cursor
        """Just after the last event that was handed out. Keep it to resume in another process."""

    async def __aiter__(self) -> AsyncGenerator[E, None]:
        """The events of the types that this release knows."""
        models = {get_args(m.__annotations__["type"])[0]: m for m in _MODELS[self._topic]}
        async with aclosing(self.raw()) as events:
            async for fields in events:
                if model := models.get(str(fields.get("type"))):
                    try:
                        event = model.model_validate(fields)
                    except ValidationError as error:
                        cause = f"cannot read a `{fields['type']}` event: {explain(error)}"
                        raise GatewayError(cause) from None
                    yield event

    async def raw(self) -> AsyncGenerator[dict[str, Any], None]:
        """Every event as it was published, whatever its type."""
        patience = self._transport.patience()
        while True:
            query = self._query | {"cursor": self.cursor}
            try:
                async with self._transport.stream("/v1/events", query) as chunks:
                    greeted = False
                    async for frame in _frames(chunks):
                        if frame.get(b"event") == b"end":
                            return
                        # The first frame comes before the gateway has read the log.
                        if greeted:
                            patience.reset()
                        greeted = True
                        if b"id" in frame:
                            self.cursor = frame[b"id"].decode()
                        if b"data" in frame and b"event" not in frame:
                            yield from_json(frame[b"data"])
                raise UnavailableError(f"the gateway at {self._transport.url} ended the stream")
            except UnavailableError as error:
                await patience.pause_or_raise(error)


async def _frames(chunks: AsyncIterator[bytes]) -> AsyncIterator[dict[bytes, bytes]]:
    """Whole frames only. They are split as bytes, as text has more line breaks than newline."""
    rest = b""
    async for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n\n")
        for frame in whole:
            fields = (line.partition(b": ") for line in frame.split(b"\n"))
            yield {name: value for name, _, value in fields}
