"""What a transaction costs, beside a plain append of the same records.

    shoal up --detach && python benchmarks/commit.py

Commits follow each other at once, as a busy owner's do. The broker then often tells one to wait
for the markers of the last, so the client's back-off sets the pace. The three ways take turns in
short rounds, on a topic that is deleted at the end.
"""

import argparse
import os
import statistics
import sys
import time
import uuid
from contextlib import AsyncExitStack
from functools import partial

import uvloop
from aiokafka.admin import NewTopic
from aiokafka.producer import sender

from shoal.errors import ShoalError
from shoal.log import guards
from shoal.log.admin import admin_client
from shoal.log.clients import client_options, running
from shoal.log.writers import new_producer
from shoal.settings import Settings

RECORD_BYTES = 300
SIZES = (1, 100, 1000)
PER_ROUND = 20
LIBRARY_BACK_OFF = sender.BACKOFF_OVERRIDE


async def append(producer, topic, values):
    batch = producer.create_batch()
    for value in values:
        if batch.append(timestamp=None, key=None, value=value) is None:
            raise ShoalError("the records do not fit in one batch")
    await (await producer.send_batch(batch, topic, partition=0))


async def transact(producer, topic, back_off, values):
    sender.BACKOFF_OVERRIDE = back_off
    await producer.begin_transaction()
    await append(producer, topic, values)
    await producer.commit_transaction()


async def measure(rounds):
    """Seconds, by the number of records and then by the way of writing them."""
    guards.install()
    ours, settings = sender.BACKOFF_OVERRIDE, Settings.load()
    options, topic = client_options(settings), f"{settings.topic_prefix}commit-{uuid.uuid4().hex}"
    async with AsyncExitStack() as stack:
        admin = await stack.enter_async_context(admin_client(settings))
        replicas = min(3, len((await guards.describe(admin, []))["brokers"]))
        await admin.create_topics([NewTopic(topic, 1, replicas)])
        stack.push_async_callback(admin.delete_topics, [topic])
        plain = new_producer(options)
        owner = new_producer(options, transactional_id=topic, retry_backoff_ms=10)
        for producer in (plain, owner):
            await stack.enter_async_context(running(producer, "write"))
        ways = {
            f"transaction, {back_off * 1000:g} ms back-off": partial(
                transact, owner, topic, back_off
            )
            for back_off in (LIBRARY_BACK_OFF, ours)
        } | {"plain append": partial(append, plain, topic)}

        seconds = {size: {way: [] for way in ways} for size in SIZES}
        for size in SIZES:
            values = [os.urandom(RECORD_BYTES) for _ in range(size)]
            for number in range(1 + rounds):
                for way, write in ways.items():
                    for _ in range(PER_ROUND):
                        started = time.perf_counter()
                        await write(values)
                        if number:  # The first round warms up.
                            seconds[size][way].append(time.perf_counter() - started)
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10, help=f"of {PER_ROUND} writes each way")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        seconds = uvloop.run(measure(rounds))
    except ShoalError as error:
        sys.exit(f"error: {error}")
    print(f"{'p50 ms, by records':28}", *(f"{size:7}" for size in SIZES))
    for way in seconds[SIZES[0]]:
        medians = (statistics.median(seconds[size][way]) for size in SIZES)
        print(f"{way:28}", *(f"{median * 1000:7.1f}" for median in medians))


if __name__ == "__main__":
    main()
