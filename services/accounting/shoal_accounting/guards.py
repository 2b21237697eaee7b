"""Faust, with the changes that at-least-once accounting needs on a transactional topic.

They reach into private parts of Faust and aiokafka, which is why both are pinned.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import faust
from aiokafka.errors import IllegalStateError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message, TransportT
from mode.threads import WorkerThread


class DaemonThread(WorkerThread):
    """A consumer that cannot reach its broker to say goodbye must not keep the process alive."""

    def start(self) -> None:
        self.daemon = True
        super().start()


class CommittedReader(driver.AIOKafkaConsumerThread):
    Worker = DaemonThread

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        """Faust would read the aborted records of a scheduler that has been fenced."""
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer


class InOrderConsumer(driver.Consumer):
    """Gives one agent every record in order, and commits up to the last that it has finished.

    Faust instead looks for an unbroken run of acknowledgements, and miscounts the gaps that
    transaction markers leave: each of its commits gets past only one transaction.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.finished: dict[TP, int] = {}
        """Set by the agent, as Faust also acknowledges records that it skips in a rebalance."""
        self._rewound_after: int | None = None

    def _new_consumer_thread(self) -> driver.AIOKafkaConsumerThread:
        return CommittedReader(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        """Input is held back until a rebalance is over, and then read again from the last commit.

        Faust resumes it too early, then empties the agent's queue, and takes what it fetches a
        second time for a repeat.
        """
        rebalance = self._last_rebalance()
        if rebalance not in (None, self._rewound_after):
            try:
                await self._rewind()
            except IllegalStateError:  # The next rebalance has taken the partition.
                return
            self._rewound_after = rebalance
        async for tp, message in super().getmany(timeout):
            settled = rebalance is not None and rebalance == self._last_rebalance()
            if settled or self._is_changelog_tp(tp):
                yield tp, message

    def _last_rebalance(self) -> int | None:
        """Its number, or None until it is over."""
        return None if self.app.rebalancing else self.app.rebalancing_count

    async def _rewind(self) -> None:
        if inputs := [tp for tp in self.assignment() if not self._is_changelog_tp(tp)]:
            earliest = await self.earliest_offsets(*inputs)
            committed = await self.seek_to_committed()
            await self.seek_wait({tp: max(committed.get(tp) or 0, earliest[tp]) for tp in inputs})

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        pass

    def _new_offset(self, tp: TP) -> int | None:
        self._acked[tp].clear()
        self._acked_index[tp].clear()
        return self.finished.pop(tp, None)


class IdempotentProducer(driver.Producer):
    def _settings_extra(self) -> dict[str, Any]:
        return {"acks": "all", "enable_idempotence": True}


class GuardedTransport(driver.Transport):
    Consumer = InOrderConsumer
    Producer = IdempotentProducer


class GuardedApp(faust.App):
    def _new_transport(self) -> TransportT:
        return GuardedTransport(self.conf.broker_consumer, self)

    def _new_producer_transport(self) -> TransportT:
        return GuardedTransport(self.conf.broker_producer, self)


class ConfirmedTable(faust.Table[bytes, bytes]):
    """Faust sends changes in the background, and commits whether or not they arrived."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._unconfirmed: list[asyncio.Future[Any]] = []

    def send_changelog(self, *args: Any, **kwargs: Any) -> Any:
        sent = super().send_changelog(*args, **kwargs)
        self._unconfirmed.append(sent)
        return sent

    async def confirm(self) -> None:
        """Wait until the broker has every change so far, or raise."""
        sent, self._unconfirmed = self._unconfirmed, []
        # Faust logs an error for each of these that is cancelled, as they would be at a stop.
        await asyncio.shield(asyncio.gather(*sent))
