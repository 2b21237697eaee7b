"""Faust, with the changes that at-least-once accounting needs on a transactional topic.

They reach into private parts of Faust and aiokafka, which is why both are pinned.
"""

import asyncio
from typing import Any

import faust
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, TransportT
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
    """Commits up to the last acknowledged record, which is sound for one agent that works in order.

    Faust instead looks for an unbroken run of offsets, and miscounts the gaps that transaction
    markers leave: each of its commits gets past only one transaction.
    """

    def _new_consumer_thread(self) -> driver.AIOKafkaConsumerThread:
        return CommittedReader(self, loop=self.loop, beacon=self.beacon)

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        pass

    def _new_offset(self, tp: TP) -> int | None:
        last = max(self._acked[tp], default=None)
        self._acked[tp].clear()
        self._acked_index[tp].clear()
        return None if last is None else last + 1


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
        await asyncio.gather(*sent)
