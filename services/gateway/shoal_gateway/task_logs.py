"""Tasks' output stays on their nodes: the gateway asks for it, and gathers the answers."""

import base64
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from shoal.core import Outbox
from shoal.topics import DEFAULT_TENANT, Stream, Topic
from shoal.validation import Input, Name
from shoal.wire.envelope import WireError
from shoal.wire.tasks import LogChunk, ReadLogs, unpack_log_chunks
from shoal_gateway.cluster import Cluster, log_deadline
from shoal_gateway.reports import await_set

SILENCE_SECONDS = 5.0
MAX_ANSWER_BYTES = 32 * 1024 * 1024
ANSWERS = Stream(Topic.TASK_LOGS)

Natural = Annotated[int, Field(ge=0, lt=2**63)]


class LogQuery(Input):
    set: Name
    index: Natural | None = None
    attempt: Natural | None = None
    offset: Natural = 0
    run: Natural | None = None
    node: Name | None = None
    """With `run`, from the task's events: then no summary is needed, and so no Redis."""


@dataclass
class Gathering:
    """The answers to one query so far. A chunk may come twice."""

    silent: set[str]
    attempt: int | None = None
    size: int = 0
    logs: dict[tuple[int, int, str], tuple[int, bytearray]] = field(default_factory=dict)
    """By index, attempt and node: the offset of the first byte, and the bytes."""

    def add(self, chunks: Iterable[LogChunk]) -> None:
        for chunk in chunks:
            if chunk.index is not None and self.attempt in (None, chunk.attempt):
                key = (chunk.index, chunk.attempt, chunk.node)
                start, data = self.logs.setdefault(key, (chunk.offset, bytearray()))
                new = base64.b64decode(chunk.data)[max(0, start + len(data) - chunk.offset) :]
                data += new
                self.size += len(new)
            if chunk.last:
                self.silent.discard(chunk.node)

    @property
    def truncated(self) -> bool:
        return self.size >= MAX_ANSWER_BYTES

    def answer(self) -> dict[str, Any]:
        logs = [
            {"index": index, "attempt": attempt, "node": node, "offset": start}
            | {"data": base64.b64encode(data).decode()}
            for (index, attempt, node), (start, data) in sorted(self.logs.items())
        ]
        silent = [] if self.truncated else sorted(self.silent)
        return {"logs": logs, "silent": silent, "truncated": self.truncated}


async def read_logs(cluster: Cluster, wanted: LogQuery) -> dict[str, Any]:
    if wanted.run is not None and wanted.node is not None:
        run, nodes = wanted.run, [wanted.node]
    else:
        summary = await await_set(cluster, wanted.set)
        run = summary["run"] if wanted.run is None else wanted.run
        nodes = [wanted.node] if wanted.node else summary["nodes"]
    question = ReadLogs(
        tenant=DEFAULT_TENANT,
        set=wanted.set,
        run=run,
        query=secrets.token_hex(12),
        index=wanted.index,
        offset=wanted.offset,
    )
    gathering = Gathering(set(nodes), wanted.attempt)
    if nodes:
        await _gather(cluster, question, gathering)
    return {"set": wanted.set, "run": run} | gathering.answer()


async def _gather(cluster: Cluster, question: ReadLogs, gathering: Gathering) -> None:
    outbox = Outbox(cluster.layout)
    for node in gathering.silent:
        outbox.command(node, question)
    async with log_deadline():
        positions = await cluster.log.ends([ANSWERS])
    await cluster.write(outbox.drain())
    async with cluster.log.reader(positions) as reader:
        deadline = time.monotonic() + SILENCE_SECONDS
        while gathering.silent and not gathering.truncated:
            if (patience := deadline - time.monotonic()) <= 0:
                return
            for record in (await reader.read(patience)).records:
                if record.key == question.query.encode():
                    deadline = time.monotonic() + SILENCE_SECONDS
                    with suppress(WireError):  # Its node is then reported as silent.
                        gathering.add(unpack_log_chunks(record.value))
