"""Reads tasks' logs. All of it blocks, so the agent calls it in a thread."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shoal.wire.tasks import LogChunk, ReadLogs
from shoal_agent.folder import NodeFolder, run_digest

CHUNK_BYTES = 128 * 1024
_CHUNK_OVERHEAD = 256
_LOG_NAME = re.compile(r"(-?\d+)\.(-?\d+)\.log", re.ASCII)


def answer(folder: NodeFolder, node: str, query: ReadLogs) -> Iterator[list[LogChunk]]:
    """The whole answer, by index and attempt, in batches that each fit a record or two."""
    batch: list[LogChunk] = []
    size = 0
    for index, attempt, path in _logs_of(folder, query):
        for offset, data in _pieces(path, max(query.offset, 0), query.limit):
            text = b64encode(data).decode()
            batch.append(
                LogChunk(
                    query=query.query,
                    node=node,
                    index=index,
                    attempt=attempt,
                    offset=offset,
                    data=text,
                )
            )
            size += len(data) + _CHUNK_OVERHEAD
            if size >= CHUNK_BYTES:
                yield batch
                batch, size = [], 0
    yield [*batch, LogChunk(query=query.query, node=node, last=True)]


def _logs_of(folder: NodeFolder, query: ReadLogs) -> list[tuple[int, int, Path]]:
    run = folder.logs / run_digest(query.tenant, query.set, query.run)
    if query.index is not None and query.attempt is not None:
        return [(query.index, query.attempt, run / f"{query.index}.{query.attempt}.log")]
    try:
        matches = [_LOG_NAME.fullmatch(name) for name in os.listdir(run)]
    except OSError:
        return []
    return sorted(
        (int(match[1]), int(match[2]), run / match[0])
        for match in matches
        if match and query.index in (None, int(match[1])) and query.attempt in (None, int(match[2]))
    )


def _pieces(path: Path, offset: int, limit: int) -> Iterator[tuple[int, bytes]]:
    """Up to the size that the log has now, so that a talkative task cannot prolong an answer.

    They are contiguous, and begin after whatever the cap on the log has removed.
    """
    with suppress(OSError, OverflowError), path.open("rb") as file:
        descriptor = file.fileno()
        offset = os.lseek(descriptor, offset, os.SEEK_DATA)
        end = min(os.fstat(descriptor).st_size, offset + limit)
        while offset < end:
            data = os.pread(descriptor, min(CHUNK_BYTES, end - offset), offset)
            if not data or os.lseek(descriptor, offset, os.SEEK_DATA) != offset:
                return
            yield offset, data
            offset += len(data)
