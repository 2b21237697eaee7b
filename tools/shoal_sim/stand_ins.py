"""What stands in for apps and node agents in a simulation."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import from_json

from shoal.config.model import Nodes
from shoal.control import Claim, control_record
from shoal.errors import ShoalError
from shoal.messages.intake import name_in
from shoal.quantities import MAX_SECONDS, to_amounts
from shoal.topics import Outgoing, Record, Stream, Topic
from shoal.wire.envelope import pack
from shoal.wire.nodes import FromNode, Heartbeat, Leave, Revoke, Stopped
from shoal.wire.tasks import Launch, TaskExited, TaskStarted, unpack_to_node
from shoal_sim.cluster import Cluster, Message

RELEASES_PER_MESSAGE = 1000


def releases(app: str, allocations: Sequence[str]) -> Iterator[Message]:
    for start in range(0, len(allocations), RELEASES_PER_MESSAGE):
        part = allocations[start : start + RELEASES_PER_MESSAGE]
        yield {"type": "release", "app": app, "allocations": part}


class _RunTimes:
    """A run time takes effect only once its message is accepted: a rejection changes nothing."""

    def __init__(self) -> None:
        self.current: dict[Hashable, float] = {}
        self._offered: dict[Hashable, tuple[float, float]] = {}

    def offer(self, key: Hashable, run_for: float, now: float) -> None:
        if key not in self._offered or self._offered[key][0] < now:
            self._offered[key] = now, run_for

    def accept(self, key: Hashable, now: float) -> None:
        if (offer := self._offered.pop(key, None)) and offer[0] == now:
            self.current[key] = offer[1]


class Apps:
    """Releases each allocation after its run time. Heeds no warning, and never asks again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._run_times = _RunTimes()
        self._live: set[str] = set()
        cluster.follow(self._on_event)

    def expect(self, request: Message, run_for: float) -> None:
        """Call this at the instant at which the request is published."""
        key = name_in(request, "app"), name_in(request, "request_id")
        self._run_times.offer(key, run_for, self._cluster.now)

    def _on_event(self, event: Message) -> None:
        key = event["app"], event.get("request_id")
        if event["type"] == "accepted":
            self._run_times.accept(key, self._cluster.now)
        elif event["type"] == "allocated" and key in self._run_times.current:
            ids = [allocation["id"] for allocation in event["allocations"]]
            self._live.update(ids)
            end = self._cluster.now + self._run_times.current[key]
            self._cluster.at(end, partial(self._release, event["app"], ids))
        elif event["type"] == "released":
            self._live.difference_update(allocation["id"] for allocation in event["allocations"])

    def _release(self, app: str, ids: list[str]) -> None:
        for message in releases(app, [each for each in ids if each in self._live]):
            self._cluster.publish(message)


@dataclass(slots=True)
class _Agent:
    heartbeat: Heartbeat
    tasks: dict[str, Launch] = field(default_factory=dict)
    """By allocation."""


class Agents:
    """Agents whose tasks succeed after their run time, and end `stop_takes` after a revoke.

    Each has a lease that outlasts any simulation, so it sends one heartbeat and then idles.
    """

    def __init__(self, cluster: Cluster, stop_takes: float = 0) -> None:
        self._cluster = cluster
        self._stop_takes = stop_takes
        self._run_times = _RunTimes()
        self._agents: dict[str, _Agent] = {}
        self._incarnation = 0
        cluster.listen(Topic.NODE_COMMANDS, self._on_commands)
        cluster.listen(Topic.TASK_EVENTS, self._on_task_event)

    def expect(self, submit: Message, run_for: float) -> None:
        """Call this at the instant at which the set is submitted."""
        self._run_times.offer(name_in(submit, "set"), run_for, self._cluster.now)

    def declare(self, groups: Iterable[Nodes]) -> None:
        """From now on these are all the agents. Any other leaves, and its tasks are lost."""
        wanted = {name: group for group in groups for name in group.names()}
        for name, agent in list(self._agents.items()):
            old = agent.heartbeat
            if name not in wanted or wanted[name].sub_cluster != old.sub_cluster:
                self._tell_scheduler(agent, Leave(node=name, incarnation=old.incarnation))
                del self._agents[name]
        self._incarnation += 1
        for name, group in wanted.items():
            known = self._agents.get(name)
            heartbeat = Heartbeat(
                node=name,
                incarnation=known.heartbeat.incarnation if known else self._incarnation,
                sub_cluster=group.sub_cluster,
                rack=group.rack,
                amounts=to_amounts(group.resources),
                labels=group.labels,
                lease=MAX_SECONDS,
                grace=self._stop_takes,
            )
            agent = self._agents.setdefault(name, _Agent(heartbeat))
            agent.heartbeat = heartbeat
            self._tell_scheduler(agent, heartbeat)

    def _on_task_event(self, record: Record) -> None:
        event = from_json(record.value)
        if event["type"] == "accepted" and event["of"] == "submit":
            self._run_times.accept(event["set"], self._cluster.now)

    def _on_commands(self, record: Record) -> None:
        agent = self._agents.get((record.key or b"").decode())
        if agent is None:
            return
        now = self._cluster.now
        for command in unpack_to_node(record.value):
            if isinstance(command, Launch):
                agent.tasks[command.allocation] = command
                self._cluster.at(now, partial(self._start, agent, command))
            elif isinstance(command, Revoke):
                self._cluster.at(now + self._stop_takes, partial(self._stop, agent, command))

    def _start(self, agent: _Agent, launch: Launch) -> None:
        self._tell_manager(agent, TaskStarted(**_attempt(agent, launch)))
        if (run_for := self._run_times.current.get(launch.set)) is not None:
            self._cluster.at(self._cluster.now + run_for, partial(self._finish, agent, launch))

    def _finish(self, agent: _Agent, launch: Launch) -> None:
        if agent.tasks.get(launch.allocation) is launch:
            del agent.tasks[launch.allocation]
            report = TaskExited(**_attempt(agent, launch), cause="exited", exit_code=0)
            self._tell_manager(agent, report)

    def _stop(self, agent: _Agent, revoke: Revoke) -> None:
        if launch := agent.tasks.pop(revoke.allocation, None):
            self._tell_manager(agent, TaskExited(**_attempt(agent, launch), cause="stopped"))
        node = agent.heartbeat.node
        answer = Stopped(node=node, incarnation=revoke.incarnation, allocations=[revoke.allocation])
        self._tell_scheduler(agent, answer)

    def _tell_scheduler(self, agent: _Agent, message: FromNode) -> None:
        cluster, sub_cluster = self._cluster, agent.heartbeat.sub_cluster
        if sub_cluster not in cluster.control.claims:
            cluster.append(control_record(Claim(sub_cluster=sub_cluster)))
        partition = cluster.control.sub_clusters(cluster.layout).get(sub_cluster)
        if partition is None:
            raise ShoalError(f"no partition is left for the sub-cluster {sub_cluster!r}")
        self._send(agent, Stream(Topic.NODES, partition), message)

    def _tell_manager(self, agent: _Agent, report: TaskStarted | TaskExited) -> None:
        partition = self._cluster.layout.partition_of_set(report.set)
        self._send(agent, Stream(Topic.TASK_REPORTS, partition), report)

    def _send(self, agent: _Agent, stream: Stream, message: object) -> None:
        node = agent.heartbeat.node
        if self._agents.get(node) is agent:
            (value,) = pack([message])
            self._cluster.append(Outgoing(stream, node.encode(), value))


def _attempt(agent: _Agent, launch: Launch) -> Mapping[str, Any]:
    names = ("tenant", "set", "run", "index", "attempt", "allocation")
    return {name: getattr(launch, name) for name in names} | {"node": agent.heartbeat.node}
