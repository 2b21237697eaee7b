"""The nodes that this machine is split into: setting them up, and shutting them down."""

import json
import shutil
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from shoal.config.model import Config
from shoal.core import Outbox
from shoal.log.port import Log
from shoal.quantities import format_amount
from shoal.runtime.control import read_control
from shoal.settings import home
from shoal.topics import Topic
from shoal.wire.nodes import Leave
from shoal_agent.folder import NodeFolder
from shoal_agent.service import shut_down_node
from shoal_agent.settings import AgentSettings
from shoal_cli.local.files import read_versioned, write_versioned
from shoal_cli.local.plan import Node, Plan, split_machine

DEPARTURES_VERSION = 1


class _EmbeddedSettings(AgentSettings):
    def folder(self) -> NodeFolder:
        """Apart from those of the durable cluster, whose logs must outlast this one."""
        return NodeFolder(_embedded_folder() / super().folder().path.name)


def _embedded_folder() -> Path:
    return home() / "embedded-agents"


def _departures_file() -> Path:
    return home() / "departures.json"


def nodes_of(plan: Plan, config: Config) -> list[Node]:
    return split_machine(plan, config, socket.gethostname(), AgentSettings.load().amounts())


def own_settings(node: Node) -> dict[str, str]:
    # A zero keeps the agent from detecting the whole machine's.
    amounts = {"cpu": 0, "memory": 0, "gpu": 0} | node.amounts
    return {
        "node_name": node.name,
        "sub_cluster": node.sub_cluster,
        "node_address": "127.0.0.1",
        "node_resources": json.dumps({name: format_amount(name, n) for name, n in amounts.items()}),
    }


def embedded_settings(node: Node) -> AgentSettings:
    own: dict[str, Any] = own_settings(node)
    return _EmbeddedSettings(**own)


def shut_down(sub_clusters: Mapping[str, str], *, embedded: bool) -> None:
    """Stop the tasks of these nodes, whose agents have ended."""
    kind = _EmbeddedSettings if embedded else AgentSettings
    nodes = [kind(node_name=name, sub_cluster=each) for name, each in sub_clusters.items()]
    with ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(shut_down_node, nodes))
    if embedded:
        shutil.rmtree(_embedded_folder(), ignore_errors=True)
        return
    departed = [
        {"node": node.node_name, "sub_cluster": node.sub_cluster, "incarnation": last.incarnation}
        for node in nodes
        if (last := node.folder().load())
    ]
    write_versioned(_departures_file(), DEPARTURES_VERSION, {"nodes": departed})


async def announce_departures(log: Log) -> None:
    """Tell the schedulers that the last run's nodes are gone, lest work wait out their leases.

    It is done at the next start, because Kafka may be dead when the nodes are shut down.
    """
    if (stored := read_versioned(_departures_file(), DEPARTURES_VERSION)) is None:
        return
    partitions = (await read_control(log)).sub_clusters(log.layout)
    outbox = Outbox(log.layout)
    for each in stored["nodes"]:
        if each["sub_cluster"] in partitions:
            leave = Leave(node=each["node"], incarnation=each["incarnation"])
            outbox.send(Topic.NODES, partitions[each["sub_cluster"]], leave)
    async with log.writer() as writer:
        await writer.write(outbox.drain())
    _departures_file().unlink()
