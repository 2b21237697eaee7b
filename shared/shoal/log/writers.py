"""The two kinds of Kafka writer. Neither uses a producer again after it has failed."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import ProducerFenced

from shoal.log import guards
from shoal.log.clients import attempt, partition_of, start
from shoal.log.plan import check_records, record_limit
from shoal.log.port import LogError
from shoal.topics import Layout, Outgoing, Stream, Topic

BATCH_BYTES = 512 * 1024
"""Half the smallest `max.message.bytes`. The library does not check batches against any limit."""


def new_producer(options: dict[str, Any], **more: Any) -> Any:
    return AIOKafkaProducer(
        **options,
        enable_idempotence=True,
        max_batch_size=BATCH_BYTES,
        max_request_size=2 * record_limit(Topic.CONTROL),
        **more,
    )


class OwnerWriter:
    """One transaction for each write."""

    def __init__(self, producer: Any, layout: Layout, owner: str, timeout: float) -> None:
        self._producer = producer
        self._layout = layout
        self._owner = owner
        self._timeout = timeout
        self._usable = True

    async def write(self, records: Sequence[Outgoing]) -> dict[Stream, int]:
        if not self._usable:
            raise LogError(f"the writer of {self._owner} has failed, or is in use")
        check_records(self._layout, records)
        # The library's abort can send nothing, and the next commit would then cover the
        # "aborted" records. So a failed transaction is left for the next holder's fence to abort.
        self._usable = False
        async with attempt(f"commit as {self._owner}", self._timeout):
            try:
                firsts = await self._transact(records)
            except ProducerFenced:
                raise LogError(
                    f"another writer has taken over {self._owner}, or its transaction timed out"
                ) from None
        self._usable = True
        return firsts

    async def _transact(self, records: Sequence[Outgoing]) -> dict[Stream, int]:
        by_stream: dict[Stream, list[Outgoing]] = defaultdict(list)
        for record in records:
            by_stream[record.stream].append(record)
        await self._producer.begin_transaction()
        deliveries = _Deliveries()
        for stream, its_records in by_stream.items():
            topic, partition = partition_of(self._layout, stream)
            for batch in self._batches(its_records):
                sent = await self._producer.send_batch(batch, topic, partition=partition)
                deliveries.add(stream, sent)
        # The library commits whatever got through, even if a batch was refused.
        firsts = await deliveries.first_offsets()
        await self._producer.commit_transaction()
        return firsts

    def _batches(self, records: list[Outgoing]) -> Iterator[Any]:
        batch = self._producer.create_batch()
        for _, key, value in records:
            # A full batch says so by returning None. An empty one takes a record of any size.
            while batch.append(timestamp=None, key=key, value=value) is None:
                yield batch
                batch = self._producer.create_batch()
        yield batch


class PlainWriter:
    """Idempotent appends, compressed. Concurrent writes share batches."""

    def __init__(self, options: dict[str, Any], layout: Layout, timeout: float) -> None:
        self._options = options
        self._layout = layout
        self._timeout = timeout
        self._producer: Any = None
        self._enqueuing = asyncio.Lock()
        """Keeps writes in the order of their calls, even while a producer starts."""

    async def write(self, records: Sequence[Outgoing]) -> dict[Stream, int]:
        check_records(self._layout, records)
        producer = None
        try:
            async with attempt("write to Kafka", self._timeout):
                deliveries = _Deliveries()
                async with self._enqueuing:
                    producer = await self._started()
                    for stream, key, value in records:
                        topic, partition = partition_of(self._layout, stream)
                        deliveries.add(stream, await producer.send(topic, value, key, partition))
                return await deliveries.first_offsets()
        except LogError:
            if producer is self._producer:
                await self.aclose()
            raise

    async def aclose(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await guards.close(producer)

    async def _started(self) -> Any:
        if self._producer is None:
            producer = new_producer(self._options, compression_type="zstd")
            await start(producer, "write to Kafka")
            self._producer = producer
        return self._producer


class _Deliveries:
    def __init__(self) -> None:
        self._sent: list[tuple[Stream, asyncio.Future[Any]]] = []

    def add(self, stream: Stream, sent: "asyncio.Future[Any]") -> None:
        # Only the first failure is raised. The others would each be logged as never retrieved.
        sent.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._sent.append((stream, sent))

    async def first_offsets(self) -> dict[Stream, int]:
        firsts: dict[Stream, int] = {}
        for stream, sent in self._sent:
            firsts.setdefault(stream, (await sent).offset)
        return firsts
