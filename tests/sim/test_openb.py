"""A production trace at full size: 8,152 tasks on 1,523 nodes in three sub-clusters."""

import asyncio
import json
import os
from pathlib import Path

import pytest

import shoal_router
import shoal_scheduler
from shoal.config.model import Config
from shoal.control import configure
from shoal.log import kafka
from shoal.log.port import read_all
from shoal.runtime.context import Context
from shoal.runtime.host import serve
from shoal.snapshots import redis
from shoal.topics import Outgoing, Stream, Topic
from shoal_sim.checker import check
from shoal_sim.replay import deal, node_list, simulate, submissions
from shoal_sim.traces import read_nodes, read_trace

TASKS, NODES = 8152, 1523


@pytest.fixture(scope="module")
def openb():
    if not (data := os.environ.get("SHOAL_TEST_DATA")):
        pytest.skip("SHOAL_TEST_DATA does not name the folder of the public traces")
    folder = Path(data, "traces", "openb")
    jobs = read_trace(folder / "openb_pod_list_default.csv.gz").jobs
    nodes = deal(read_nodes(folder / "openb_node_list_all_node.csv"), 3)
    assert (len(jobs), len(nodes)) == (TASKS, NODES)
    return submissions(jobs, "openb", speed=None), Config(nodes=nodes)


def assert_all_is_accounted_for(verdict, events):
    assert verdict.faults == []
    assert verdict.requests["allocated"] + verdict.requests["waiting"] == TASKS
    # The tasks ask for 6,087 of 6,212 GPUs: the nodes are pressed to their limits.
    assert verdict.requests["waiting"] > 0
    assert {event.get("sub_cluster") for event in events} == {None, "sub1", "sub2", "sub3"}


def test_in_the_simulator(openb):
    outcome = simulate(*openb)
    assert_all_is_accounted_for(outcome.verdict, outcome.events)


@pytest.mark.broker
async def test_through_real_kafka(openb, settings):
    planned, config = openb
    nodes = node_list(config.nodes)

    async def read(topic):
        batch = await read_all(log, log.layout.streams(topic))
        return [json.loads(record.value) for record in batch.records]

    async def publish(messages):
        values = (json.dumps(message).encode() for message in messages)
        await writer.write([Outgoing(Stream(Topic.REQUESTS), None, value) for value in values])

    async with (
        kafka.connect(settings) as log,
        redis.connect(settings) as snapshots,
        log.writer() as writer,
        asyncio.TaskGroup() as services,
    ):
        await writer.write([configure(config)])
        context = Context(settings, log, snapshots)
        for package in (shoal_router, shoal_scheduler):
            services.create_task(serve(package.SERVICE, context))
        await publish(each.request for each in planned)

        requests, events, quiet = await read(Topic.REQUESTS), [], 0
        for _ in range(60):
            await asyncio.sleep(2)
            before, events = len(events), await read(Topic.ALLOCATIONS)
            quiet = quiet + 1 if len(events) == before else 0
            verdict = check(requests, events, nodes)
            if quiet and not verdict.faults:
                break
            if quiet == 1 and verdict.to_ask:
                await publish({"type": "why", "app": app} for app in verdict.to_ask)
        letters = await read(Topic.DEAD_LETTERS)
        context.stopping.set()

    assert (len(requests), letters) == (TASKS, [])
    assert_all_is_accounted_for(verdict, events)
