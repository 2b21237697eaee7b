"""`shoal clusters`, its routes and its calls, against the real services."""

import json
import time

import pytest

from shoal import GatewayError, SchedulingRequest
from shoal.control import Claim, control_record
from shoal.topics import Outgoing, Stream, Topic
from shoal.wire.envelope import pack
from shoal.wire.nodes import Heartbeat, Leave
from tests.support.gateway import CONFIG, eventually


async def once(client, name, holds):
    async def look():
        return {each.name: each for each in await client.clusters()}[name]

    return await eventually(look, holds)


async def write(context, *records):
    async with context.log.writer() as writer:
        await writer.write(records)


def from_north(message):
    return Outgoing(Stream(Topic.NODES, 2), None, *pack([message]))


def beat(incarnation):
    about = {"node": "n0", "incarnation": incarnation, "sub_cluster": "north"}
    return from_north(Heartbeat(**about, amounts={"cpu": 2000}, lease=600, grace=0))


async def test_a_sub_cluster_drains_and_returns(cluster, gateway, client):
    request = SchedulingRequest(
        app="a", request_id="r", count=6, resources={"cpu": 1}, sub_clusters=["west"]
    )
    await client.request(request)
    west = await once(client, "west", lambda west: west.allocations)
    assert (west.state, west.allocations, west.waiting, west.drain) == ("up", 4, 2, None)
    assert west.usage == west.capacity == {"cpu": 4}

    ran = await gateway.shoal("clusters", "drain", "west", "--reason", "new roof")
    assert ran == (0, "Draining west. What runs there is left to finish.\n", "")
    await once(client, "west", lambda west: west.nodes["draining"])
    lines = [" ".join(line.split()) for line in (await gateway.shoal("clusters")).out.splitlines()]
    assert lines[:2] == [
        "SUB-CLUSTER STATE NODES ALLOCATIONS WAITING IN USE DRAIN",
        "east up 2 up 0 0 0/8 cpu -",
    ]
    assert lines[2].startswith("west draining 1 draining 4 ")
    assert lines[2].endswith(" 4/4 cpu no deadline (new roof)")
    answer = await client.post("/v1/nodes/undrain", {"names": ["w0"]})
    assert answer == {"nodes": [], "drained_sub_clusters": ["west"]}

    before = time.time()
    assert before <= await client.drain_cluster("west", deadline="0s") <= time.time()
    await once(client, "west", lambda west: west.state == "drained")
    ran = await gateway.shoal("clusters", "--json", "undrain", "west")
    assert json.loads(ran.out) == {"name": "west", "was_drained": True}
    await once(client, "west", lambda west: (west.state, west.allocations) == ("up", 2))
    assert not await client.undrain_cluster("west")
    with pytest.raises(GatewayError, match="no sub-cluster 'wets'; did you mean 'west'"):
        await client.drain_cluster("wets")


async def test_a_sub_cluster_joins_is_lost_and_comes_back(cluster, context, client):
    machines = {"north": {"r9": ["n{1..2}"]}, "east": {"r1": ["N0"]}}
    await client.post("/v1/config", {"config": CONFIG | {"machines": machines}})
    north = await once(client, "north", bool)
    assert (north.state, north.unregistered, north.partition) == ("listed", 2, None)
    await write(context, control_record(Claim(sub_cluster="north")))
    await once(client, "north", lambda north: north.state == "empty")
    await write(context, beat(1))
    north = await once(client, "north", lambda north: north.state == "up")
    assert (north.capacity, north.misplaced) == ({"cpu": 2}, {"n0": "east"})
    await write(context, from_north(Leave(node="n0", incarnation=1)))
    north = await once(client, "north", lambda north: north.state == "lost")
    assert (north.nodes["lost"], north.capacity, north.misplaced) == (1, {}, {})
    await write(context, beat(2))
    await once(client, "north", lambda north: north.state == "up")


async def test_without_its_scheduler_it_is_away_and_can_still_be_drained(context, gateway, client):
    await write(context, *(control_record(Claim(sub_cluster=name)) for name in "abcde"))
    assert await client.drain_cluster("a", reason="flood") is None
    rows = await client.clusters()
    assert [row.state for row in rows] == [*["away"] * 4, "no_partition"]
    assert rows[0].drain.reason == "flood"
    assert "warning: a: its scheduler is not reporting" in (await gateway.shoal("clusters")).err
