"""Plays a trace to a running cluster, as a framework would: through the gateway, in real time."""

import asyncio
import heapq
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import count
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from shoal import Client
from shoal.config.model import Config
from shoal.errors import ShoalError
from shoal.messages.requests import Cancel, Release, SchedulingRequest, Why
from shoal.quantities import to_amounts
from shoal.runtime.context import race
from shoal.validation import explain
from shoal_sim.checker import Node, Verdict, check
from shoal_sim.cluster import Message
from shoal_sim.measures import Measures
from shoal_sim.replay import Outcome, Submission, has_limits, limits_remarks
from shoal_sim.stand_ins import releases

QUIET_SECONDS = 2.0
"""No event for so long, with nothing left to send, is taken for the end of the run..."""
PATIENCE_SECONDS = 30.0
"""...unless the checker is not content, in which case the cluster may only be slow."""
CLEAN_UP_SECONDS = 30.0

_release = TypeAdapter(Release)


class Survey(NamedTuple):
    """The cluster before the replay."""

    nodes: dict[str, Node]
    idle: bool
    limited: bool
    config: Config

    def require(self, listed: Mapping[str, Node], same_sub_clusters: bool) -> None:
        for name in sorted({*listed, *self.nodes}):
            mine, theirs = listed.get(name), self.nodes.get(name)
            if mine and theirs and not same_sub_clusters:
                mine = mine._replace(sub_cluster=theirs.sub_cluster)
            if mine != theirs:
                raise ShoalError(
                    f"the cluster and the node list differ on the node {name!r}. Either leave out "
                    "--nodes and --sub-clusters, to use the cluster as it is, or add "
                    "--write-config FILE and start a cluster with `shoal up --config FILE`"
                )


async def survey(client: Client) -> Survey:
    answer = await client.get("/v1/nodes")
    if answer["stale"]:
        raise ShoalError("not every scheduler has reported its nodes: see `shoal status`")
    rows = answer["nodes"]
    if not rows:
        raise ShoalError("the cluster has no node; --write-config makes a shoal.yaml with some")
    config = Config.model_validate((await client.get("/v1/config"))["config"])
    return Survey(
        {
            row["name"]: Node(
                row["sub_cluster"], to_amounts(row["capacity"]), row["rack"], row["labels"]
            )
            for row in rows
        },
        idle=not any(row["allocations"] for row in rows),
        limited=has_limits(config) or any(row["state"] != "up" for row in rows),
        config=config,
    )


async def replay(client: Client, planned: Sequence[Submission], before: Survey) -> Outcome:
    """Whatever still runs or waits at the end, or at an interruption, is cancelled."""
    driver = _Driver(client, planned, before)
    cursor = await client.cursor()
    try:
        await race(driver.read(cursor), driver.write())
        return driver.outcome()
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(driver.clean_up(), CLEAN_UP_SECONDS)


class _Driver:
    def __init__(self, client: Client, planned: Sequence[Submission], before: Survey) -> None:
        self._client, self._before = client, before
        self._planned = {each.request["app"]: each for each in planned}
        self._sent: list[Message] = []
        self._events: list[Message] = []
        self._unfinished: dict[str, int] = {}
        """For each app that was submitted, how many of its allocations have yet to end."""
        self._alone = before.idle
        self._numbers = count()
        try:
            messages = [(each.at, SchedulingRequest(**each.request)) for each in planned]
        except ValidationError as error:
            raise ShoalError(f"a job cannot be requested: {explain(error)}") from None
        self._due: list[tuple[float, int, SchedulingRequest | Release]] = sorted(
            (at, next(self._numbers), message) for at, message in messages
        )
        self._woken = asyncio.Event()
        self._start = time.monotonic()
        self._last_activity = 0.0

    def _now(self) -> float:
        return time.monotonic() - self._start

    async def read(self, cursor: str) -> None:
        async with aclosing(self._client.events(cursor=cursor).raw()) as events:
            async for event in events:
                self._events.append(event)
                if event["app"] in self._planned:
                    self._last_activity = self._now()
                    self._on_own_event(event)
                elif event["type"] in ("accepted", "allocated", "released"):
                    self._alone = False

    def _on_own_event(self, event: Message) -> None:
        app, run_for = event["app"], self._planned[event["app"]].run_for
        if event["type"] == "rejected":
            self._unfinished[app] = 0
        elif event["type"] == "released":
            self._unfinished[app] -= len(event["allocations"])
        elif event["type"] == "allocated" and run_for is not None:
            for message in releases(app, [each["id"] for each in event["allocations"]]):
                release = _release.validate_python(message)
                heapq.heappush(self._due, (self._now() + run_for, next(self._numbers), release))
            self._woken.set()

    async def write(self) -> None:
        judged, asked = -1, set[str]()
        while True:
            await self._send_what_is_due()
            quiet = self._now() - self._last_activity
            if not self._due and quiet >= QUIET_SECONDS:
                if quiet >= PATIENCE_SECONDS:
                    return
                if judged != len(self._events):
                    judged = len(self._events)
                    if not (verdict := self._verdict()).faults:
                        return
                    await self._client.publish(Why(app=a) for a in verdict.to_ask if a not in asked)
                    asked.update(verdict.to_ask)
            pause = self._due[0][0] - self._now() if self._due else math.inf
            self._woken.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pause, QUIET_SECONDS / 4)):
                    await self._woken.wait()

    async def _send_what_is_due(self) -> None:
        batch = []
        while self._due and self._due[0][0] <= self._now():
            batch.append(message := heapq.heappop(self._due)[2])
            if isinstance(message, SchedulingRequest):
                self._sent.append(self._planned[message.app].request)
                self._unfinished[message.app] = message.count
        if batch:
            await self._client.publish(batch)
            self._last_activity = self._now()

    def _verdict(self) -> Verdict:
        nodes, limited = self._before.nodes, self._before.limited
        return check(
            self._sent,
            self._events,
            nodes,
            first_seq=None,
            alone=self._alone,
            limited=limited,
            stop_takes=math.inf,
        )

    def outcome(self) -> Outcome:
        own = [event for event in self._events if event["app"] in self._planned]
        remarks = limits_remarks(self._before.limited)
        if not self._alone:
            remarks.append(
                "others used the cluster too: what they held before the replay is not counted "
                "against capacity, and waiting is not judged"
            )
        if left := sum(1 for remaining in self._unfinished.values() if remaining):
            remarks.append(f"what still ran or waited at the end was cancelled ({left:,} jobs)")
        planned, times = self._planned.values(), [event["time"] for event in own] or [0]
        capacity: Counter[str] = Counter()
        for node in self._before.nodes.values():
            capacity.update(node.capacity)
        # A replay withdraws nothing before it ends, so the times of its messages do not matter.
        sent = [(0, message) for message in self._sent]
        start = min(times) if any(each.run_for is not None for each in planned) else max(times)
        measures = Measures(sent, own, [(start, capacity)], self._before.config, max(times))
        return Outcome(own, self._verdict(), measures, self._last_activity, remarks)

    async def clean_up(self) -> None:
        await self._client.publish(Cancel(app=app) for app, n in self._unfinished.items() if n)
