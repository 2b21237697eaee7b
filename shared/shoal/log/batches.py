"""Record batches that can be read whatever their headers hold.

The broker takes any bytes for a header's name. aiokafka decodes it as UTF-8 and raises at that
offset for good, so one such record would stop its partition. Shoal reads no headers.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.record import default_records, memory_records
from aiokafka.record.util import decode_varint


class Batches:
    """Stands in for the library's `MemoryRecords`: the batches of one fetched partition."""

    def __init__(self, fetched: bytes) -> None:
        # Unlike the compiled class, this one shows each batch's bytes. Its batches are compiled.
        self._batches: Any = memory_records._MemoryRecordsPy(fetched)
        self.has_next = self._batches.has_next
        self.size_in_bytes = self._batches.size_in_bytes

    def next_batch(self) -> Any:
        raw, batch = self._batches._next_slice, self._batches.next_batch()
        return batch if batch.is_control_batch else _Batch(batch, raw)


class _Batch:
    def __init__(self, batch: Any, raw: memoryview) -> None:
        self._batch = batch
        self._raw = raw

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batch
        except UnicodeDecodeError:
            # The consumer passes over the offsets that it has already returned.
            yield from _without_headers(self._raw)


def _without_headers(raw: memoryview) -> Iterator[Any]:
    batch: Any = default_records._DefaultRecordBatchPy(raw)
    batch._maybe_uncompress()
    buffer, position = batch._buffer, batch._pos

    def number() -> int:
        nonlocal position
        value, position = decode_varint(buffer, position)
        return int(value)

    def field() -> bytes | None:
        nonlocal position
        if (length := number()) < 0:
            return None
        position += length
        return bytes(buffer[position - length : position])

    while position < len(buffer):
        length = number()
        end = position + length
        position += 1  # The attributes, which are unused.
        timestamp, offset = batch.first_timestamp + number(), batch.base_offset + number()
        yield default_records._DefaultRecordPy(
            offset, timestamp, batch.timestamp_type, field(), field(), []
        )
        position = end
