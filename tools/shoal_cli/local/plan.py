"""What `shoal up` was asked for, and the nodes that follow from it."""

from dataclasses import dataclass
from itertools import cycle

from pydantic import TypeAdapter, ValidationError

from shoal.config.model import Config, SubClusterName
from shoal.errors import ShoalError
from shoal.quantities import Amounts
from shoal.topics import Layout
from shoal.validation import explain
from shoal.wire.nodes import DEFAULT_SUB_CLUSTER

ONE_CPU = 1000


@dataclass(frozen=True)
class Plan:
    embedded: bool
    config: Config | None
    copies: int
    agents: int | None
    sub_clusters: tuple[str, ...]


@dataclass(frozen=True)
class Node:
    name: str
    sub_cluster: str
    amounts: Amounts


def make_plan(
    embedded: bool, config: Config | None, copies: int, agents: int | None, sub_clusters: str | None
) -> Plan:
    if sub_clusters is None:
        return Plan(embedded, config, copies, agents, (DEFAULT_SUB_CLUSTER,))
    try:
        names = TypeAdapter(list[SubClusterName]).validate_python(sub_clusters.split(","))
    except ValidationError as error:
        raise ShoalError(f"--sub-clusters: {explain(error)}") from None
    distinct, most = tuple(dict.fromkeys(names)), Layout().sub_cluster_partitions
    if len(distinct) > most:
        raise ShoalError(f"--sub-clusters: a local cluster has room for {most}")
    if agents is not None and agents < len(distinct):
        raise ShoalError(
            f"--sub-clusters names {len(distinct)}, and each needs one of the --agents"
        )
    return Plan(embedded, config, copies, agents or len(distinct), distinct)


def split_machine(plan: Plan, config: Config, host: str, machine: Amounts) -> list[Node]:
    """The nodes that get an agent, under the configuration that is in force."""
    count = plan.agents if plan.agents is not None else 0 if config.nodes else 1
    names = [host] if count == 1 else [f"{host}-{number}" for number in range(1, count + 1)]
    listed = {name for nodes in config.nodes for name in nodes.names()}
    if twin := next((name for name in names if name in listed), None):
        raise ShoalError(f"the configuration lists {twin!r}, which is the name of an agent's node")
    return [
        Node(name, sub_cluster, _part(machine, index, count))
        for index, (name, sub_cluster) in enumerate(zip(names, cycle(plan.sub_clusters)))
    ]


def _part(machine: Amounts, index: int, count: int) -> Amounts:
    if count == 1:
        return machine
    part = {name: (amount + count - 1 - index) // count for name, amount in machine.items()}
    part["cpu"] = max(part.get("cpu", 0), ONE_CPU)
    # Each node numbers its devices from 0, so two nodes with GPUs would use the same ones.
    part["gpu"] = machine.get("gpu", 0) if index == 0 else 0
    return {name: amount for name, amount in part.items() if amount}
