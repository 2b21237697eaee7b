"""Reading and following what tasks print. Events say where to look, and the nodes are asked."""

import asyncio
import base64
from collections.abc import AsyncGenerator, Container, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from shoal.client.answers import SetStatus
from shoal.client.encoding import encode
from shoal.client.streams import EventStream
from shoal.client.transport import Transport
from shoal.errors import ShoalError
from shoal.messages.task_events import Failed, RunEvent, SetFinished, Started, Succeeded, TaskEvent
from shoal.topics import Topic

LOGS_AT_ONCE = 200
NODES_AT_ONCE = 10_000
SHARED_BYTES = 128 * 1024
"""Of each log, when many are read together."""
ALONE_BYTES = 4 * 1024 * 1024
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 3.0
"""Each look is a round trip to the nodes, so quiet tasks are looked at less often."""
GAPS = 3
"""A task that prints faster than its log is read could otherwise keep a reading going for ever."""
TRIES = 3
"""For the rest of an attempt that has ended, from a node that is silent."""


@dataclass(frozen=True, slots=True)
class LogPiece:
    """Bytes that one attempt printed. An attempt's pieces come in order."""

    index: int
    attempt: int
    node: str
    offset: int
    data: bytes
    dropped: int = 0
    """How many bytes just before these the node no longer had, as it caps each log."""
    last: bool = False
    """No more of this attempt follows. Such a piece may be empty."""


class _Log(NamedTuple):
    index_: int
    attempt: int
    node: str


class _Answer(NamedTuple):
    data: dict[_Log, tuple[int, bytes]]
    silent: set[str]
    truncated: bool


class LogReader:
    """Good for one reading. It raises at the end if some node's output could not be had."""

    def __init__(
        self,
        transport: Transport,
        name: str,
        run: int,
        kind: str,
        index: int | None,
        attempt: int | None,
    ) -> None:
        self._transport = transport
        self._name, self._run, self._kind = name, run, kind
        self._index, self._attempt = index, attempt
        self._offsets: dict[_Log, int] = {}
        self._running: set[_Log] = set()
        self._ended: dict[_Log, int] = {}
        """Attempts whose rest is still to be read, with the tries that are left."""
        self._over = False
        self._missing: set[str] = set()

    async def so_far(self, nodes: Iterable[str]) -> AsyncGenerator[LogPiece, None]:
        async for piece in self._existing(nodes):
            yield piece
        self._complain()

    async def join(self, status: SetStatus) -> AsyncGenerator[LogPiece, None]:
        """Follow a run that is under way. Its past events say which attempts still run."""
        nodes = set(status.nodes)
        self._over = status.finished is not None
        stream = self._events("start", follow=False)
        async for event in stream:
            if isinstance(event, RunEvent) and event.run > self._run:  # The status was behind.
                self._run, self._over = event.run, False
                self._running, self._ended, nodes = set(), {}, set()
            self._hear(event)
        nodes.update(log.node for log in (*self._running, *self._ended))
        ended, self._ended = self._ended, {}
        async for piece in self._existing(nodes, ended):
            yield piece
        # An attempt that has run for longer than events are kept is known only by its log.
        self._running.update(self._offsets)
        if not self._over:
            async for piece in self.follow(aiter(self._events(stream.cursor, follow=True))):
                yield piece
        self._complain()

    async def follow(
        self, events: AsyncGenerator[TaskEvent, None]
    ) -> AsyncGenerator[LogPiece, None]:
        news = asyncio.Event()
        listening = asyncio.create_task(self._listen(events, news))
        pause = SHORTEST_PAUSE
        try:
            while not self._over or self._ended:
                if not self._ended:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(news.wait(), pause)
                news.clear()
                if listening.done():
                    listening.result()
                pause = min(1.5 * pause, LONGEST_PAUSE)
                async for piece in self._look():
                    pause = 0 if len(piece.data) >= SHARED_BYTES else min(pause, SHORTEST_PAUSE)
                    yield piece
                pause = pause or 0.05
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
        self._complain()

    def _events(self, cursor: str, *, follow: bool) -> EventStream[TaskEvent]:
        return EventStream(self._transport, Topic.TASK_EVENTS, {"set": self._name}, cursor, follow)

    async def _listen(self, events: AsyncGenerator[TaskEvent, None], news: asyncio.Event) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    self._hear(event)
                    if self._over:
                        return
                    if self._ended:
                        news.set()
        finally:
            news.set()

    def _hear(self, event: TaskEvent) -> None:
        if not isinstance(event, RunEvent) or event.run != self._run:
            return
        if isinstance(event, SetFinished):
            self._over = True
        elif isinstance(event, Started | Succeeded | Failed) and self._index in (None, event.index):
            log = _Log(event.index, event.attempt, event.node)
            wanted = self._attempt in (None, event.attempt)
            if isinstance(event, Started):
                self._running.update([log] if wanted else [])
                return
            self._running.discard(log)
            if wanted:
                gone = isinstance(event, Failed) and event.cause == "node_lost"
                self._ended[log] = 1 if gone else TRIES
            # In the other kinds, an index may come back: restarted, or after a resize.
            final = self._kind == "batch" and (isinstance(event, Succeeded) or event.final)
            if self._index is not None and (final or event.attempt == self._attempt):
                self._over = True

    async def _existing(
        self, nodes: Iterable[str], ended: Container[_Log] | None = None
    ) -> AsyncGenerator[LogPiece, None]:
        """Each log whole, by index and attempt. Given `ended`, the others are left open."""
        names = sorted(nodes)
        for at in range(0, len(names), NODES_AT_ONCE):
            part = {"index": self._index, "attempt": self._attempt}
            reads = [part | {"node": node} for node in names[at : at + NODES_AT_ONCE]]
            first = await self._ask(reads, SHARED_BYTES)
            # Too much for one answer: a byte of each log gives the list of them.
            listing = await self._ask(reads, 1) if first.truncated else first
            self._missing |= listing.silent
            for group in _groups(sorted(listing.data)):
                answer = await self._read(group, SHARED_BYTES) if first.truncated else first
                for log in group:
                    closes = ended is None or self._over or log in ended
                    async for piece in self._rest(log, answer, closes=closes):
                        yield piece

    async def _look(self) -> AsyncGenerator[LogPiece, None]:
        """One round. An earlier attempt of an index is read to its end before a later one."""
        ended = set(self._ended)
        for group in _groups(sorted({*ended, *(() if self._over else self._running)})):
            limit = max(SHARED_BYTES, ALONE_BYTES // len(group))
            answer = await self._read(group, limit)
            for log in group:
                if log not in ended:
                    if log in answer.data:
                        yield self._piece(log, *answer.data[log])
                elif log.node in answer.silent and self._ended[log] > 1:
                    self._ended[log] -= 1
                else:
                    del self._ended[log]
                    async for piece in self._rest(log, answer, closes=True):
                        yield piece

    async def _rest(
        self, log: _Log, answer: _Answer, *, closes: bool
    ) -> AsyncGenerator[LogPiece, None]:
        """What the answer has of the log, and all that follows."""
        limit, gaps = SHARED_BYTES, 0
        while True:
            known = self._offsets.get(log, 0)
            offset, data = answer.data.get(log, (known, b""))
            gaps += offset > known
            if log.node in answer.silent:
                self._missing.add(log.node)
                break
            if gaps > GAPS or not (answer.truncated or len(data) >= limit):
                break
            if data:
                yield self._piece(log, offset, data)
            limit = ALONE_BYTES
            answer = await self._read([log], limit)
        yield self._piece(log, offset, data, last=closes)

    def _piece(self, log: _Log, offset: int, data: bytes, *, last: bool = False) -> LogPiece:
        dropped = offset - self._offsets.pop(log, 0)
        if not last:
            self._offsets[log] = offset + len(data)
        return LogPiece(*log, offset, data, dropped, last)

    async def _read(self, logs: Sequence[_Log], limit: int) -> _Answer:
        reads = [
            {"index": log.index_, "attempt": log.attempt, "node": log.node}
            | {"offset": self._offsets.get(log, 0)}
            for log in logs
        ]
        return await self._ask(reads, limit)

    async def _ask(self, reads: Sequence[dict[str, Any]], limit: int) -> _Answer:
        body = encode({"set": self._name, "run": self._run, "reads": reads, "limit": limit})
        answer = await self._transport.call("POST", "/v1/logs", body=body)
        data = {
            _Log(log["index"], log["attempt"], log["node"]): (
                log["offset"],
                base64.b64decode(log["data"]),
            )
            for log in answer["logs"]
        }
        return _Answer(data, set(answer["silent"]), answer["truncated"])

    def _complain(self) -> None:
        if names := sorted(self._missing):
            more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
            silent = ", ".join(names[:10]) + more
            raise ShoalError(f"output may be missing, as {silent} did not answer")


def _groups(logs: list[_Log]) -> list[list[_Log]]:
    return [logs[at : at + LOGS_AT_ONCE] for at in range(0, len(logs), LOGS_AT_ONCE)]
