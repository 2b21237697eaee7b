"""Idle request-to-allocation latency through a running cluster, beside a bare relay.

    shoal up --detach && python benchmarks/latency.py

The relay is the floor that Kafka sets: two processes that make the same two hops and
transactions as the router and the scheduler, over as many partitions, and decide nothing. One
plain Kafka client times both in turn, so that whatever else the machine does touches both alike.
"""

import argparse
import asyncio
import json
import multiprocessing
import statistics
import sys
import time
import uuid
from contextlib import AsyncExitStack

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from shoal.errors import ShoalError
from shoal.log import guards
from shoal.log.admin import admin_client, create_topics, read_layout
from shoal.log.clients import client_options, partition_of, running
from shoal.settings import Settings
from shoal.topics import Layout, Stream, Topic

READING = {"isolation_level": "read_committed", "fetch_max_wait_ms": 5000}
PATIENCE = 30.0


async def open_reader(stack, settings, layout, streams):
    partitions = [partition_of(layout, stream) for stream in streams]
    consumer = AIOKafkaConsumer(**client_options(settings), **READING, consumer_timeout_ms=5000)
    consumer.assign(partitions)
    await stack.enter_async_context(running(consumer, "read"))
    guards.fetch_together(consumer)
    for partition in partitions:
        await consumer.position(partition)  # Settles on the end before anything is published.
    return consumer


async def relay_partition(stack, settings, layout, hop, partition):
    """Connect one owner, and return the job that forwards its records."""
    journal, source = {
        "router": (Topic.ROUTER_JOURNAL, Stream(Topic.REQUESTS)),
        "scheduler": (Topic.SCHEDULER_JOURNAL, Stream(Topic.SCHEDULER_INBOX, partition)),
    }[hop]
    consumer = await open_reader(stack, settings, layout, [source])
    producer = AIOKafkaProducer(
        **client_options(settings),
        transactional_id=layout.transactional_id(hop, partition),
        retry_backoff_ms=10,
    )
    await stack.enter_async_context(running(producer, "write"))

    async def forward():
        async for record in consumer:
            home = layout.partition_of_app(record.key.decode())
            events = Stream(Topic.ALLOCATIONS, home)
            if hop == "scheduler":
                writes = {events: record.value.replace(b'"request"', b'"allocated"')}
            elif home == partition:
                accepted = record.value.replace(b'"request"', b'"accepted"')
                onward = Stream(Topic.SCHEDULER_INBOX), Stream(Topic.HISTORY)
                writes = {events: accepted, **dict.fromkeys(onward, record.value)}
            else:
                continue
            async with producer.transaction():
                for stream, value in {Stream(journal, partition): record.value, **writes}.items():
                    topic, number = partition_of(layout, stream)
                    await producer.send(topic, value, record.key, number)

    return forward()


def relay(settings, layout, hop, ready):
    async def run():
        count = layout.app_partitions if hop == "router" else layout.sub_cluster_partitions
        async with AsyncExitStack() as stack:
            jobs = [await relay_partition(stack, settings, layout, hop, p) for p in range(count)]
            ready.set()
            await asyncio.gather(*jobs)

    uvloop.run(run())


async def start_relay(stack, settings, admin, like):
    """The relay has topics of its own, which are deleted at the end."""
    counts = {
        "app_partitions": like.app_partitions,
        "sub_cluster_partitions": like.sub_cluster_partitions,
        "node_partitions": 1,
    }
    layout = Layout(f"{like.prefix}relay-{uuid.uuid4().hex[:8]}.", **counts)
    settings = settings.model_copy(update={"topic_prefix": layout.prefix, **counts})
    stack.push_async_callback(admin.delete_topics, await create_topics(settings))
    spawning = multiprocessing.get_context("spawn")
    for hop in ("router", "scheduler"):
        ready = spawning.Event()
        process = spawning.Process(target=relay, args=(settings, layout, hop, ready), daemon=True)
        process.start()
        stack.callback(process.join)
        stack.callback(process.terminate)
        if not await asyncio.to_thread(ready.wait, PATIENCE):
            raise ShoalError("the relay did not start")
    return layout


async def exchange(producer, consumer, layout, message, awaited):
    """Publish the message, and return the seconds until its event of the awaited type."""
    value, app = json.dumps(message).encode(), message["app"]
    started = time.perf_counter()
    await producer.send(layout.name(Topic.REQUESTS), value, app.encode())
    try:
        async with asyncio.timeout(PATIENCE):
            async for record in consumer:
                event = json.loads(record.value)
                if (event["app"], event.get("request_id")) != (app, message["request_id"]):
                    continue
                if event["type"] == awaited:
                    return time.perf_counter() - started
                if event["type"] == "rejected":
                    raise ShoalError(f"the request was rejected: {event['message']}")
    except TimeoutError:
        raise ShoalError(f"no `{awaited}` event came: see `shoal status`") from None


async def measure(requests, warm_up, pause):
    settings, app = Settings.load(), f"latency-{uuid.uuid4().hex[:8]}"
    async with AsyncExitStack() as stack:
        admin = await stack.enter_async_context(admin_client(settings))
        real = await read_layout(admin, settings.topic_prefix)
        layouts = {"shoal": real, "relay": await start_relay(stack, settings, admin, real)}
        producer = AIOKafkaProducer(**client_options(settings), acks="all")
        await stack.enter_async_context(running(producer, "write"))
        readers = {
            name: await open_reader(stack, settings, layout, layout.streams(Topic.ALLOCATIONS))
            for name, layout in layouts.items()
        }
        seconds = {name: [] for name in layouts}
        for number in range(warm_up + requests):
            ids = {"app": app, "request_id": f"r{number}"}
            request = {"type": "request", **ids, "resources": {"cpu": 0.1}}
            for name in sorted(layouts, reverse=number % 2 == 0):
                path = producer, readers[name], layouts[name]
                seconds[name].append(await exchange(*path, request, "allocated"))
                if name == "shoal":
                    await exchange(*path, {"type": "cancel", **ids}, "released")
                await asyncio.sleep(pause)
        return {name: taken[warm_up:] for name, taken in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=200, help="timed requests on each path")
    parser.add_argument("--warm-up", type=int, default=30, help="untimed requests before them")
    parser.add_argument("--pause", type=float, default=0.15, help="idle seconds between requests")
    arguments = parser.parse_args()
    if arguments.requests < 2 or arguments.warm_up < 0:
        parser.error("--requests must be at least 2, and --warm-up at least 0")
    try:
        seconds = uvloop.run(measure(arguments.requests, arguments.warm_up, arguments.pause))
    except ShoalError as error:
        sys.exit(f"error: {error}")
    print(f"{arguments.requests} requests each    p50 ms   p99 ms")
    for name, taken in seconds.items():
        cuts = statistics.quantiles(taken, n=100, method="inclusive")
        print(f"{name:18} {cuts[49] * 1000:8.1f} {cuts[98] * 1000:8.1f}")
    ratio = statistics.median(seconds["shoal"]) / statistics.median(seconds["relay"])
    print(f"p50, shoal / relay: {ratio:.2f}")


if __name__ == "__main__":
    main()
