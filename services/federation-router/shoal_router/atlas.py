"""The nodes' names, racks and labels. Only requests that speak of them come here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from shoal.config.machines import Machines
from shoal.constraints.meaning import could_hold, walk
from shoal.constraints.model import NODE, RACK, AllOf, Constraint, Label
from shoal.control import Control
from shoal.quantities import to_amounts
from shoal.resolver import SubClusterResolver
from shoal.wire.routing import AgentNode, NodeShape


class Kind(NamedTuple):
    """All about a node but its name. A constraint is judged once for all nodes of a kind."""

    labels: frozenset[tuple[str, str]]
    """The rack is among them."""
    size: frozenset[tuple[str, int]]
    agent: bool
    live: bool


class Match(NamedTuple):
    labels: dict[str, str]
    shape: NodeShape


class _Nodes:
    """Those of one sub-cluster."""

    def __init__(self) -> None:
        self.kind_of: dict[str, Kind] = {}
        self.names: dict[Kind, set[str]] = defaultdict(set)

    def put(self, name: str, kind: Kind | None) -> None:
        if was := self.kind_of.pop(name, None):
            self.names[was].remove(name)
            if not self.names[was]:
                del self.names[was]
        if kind:
            self.kind_of[name] = kind
            self.names[kind].add(name)

    def alike(self, constraint: Constraint | None) -> Iterator[tuple[Kind, str, int]]:
        """Each set of nodes that the constraint cannot tell apart: kind, one name, how many."""
        named_by: dict[str, list[int]] = defaultdict(list)
        for index, leaf in enumerate(walk(constraint)):
            if isinstance(leaf, Label) and leaf.label == NODE:
                for name in self.kind_of.keys() & leaf.values:
                    named_by[name].append(index)
        sets: dict[tuple[Kind, tuple[int, ...]], list[str]] = defaultdict(list)
        for name, leaves in named_by.items():
            sets[self.kind_of[name], tuple(leaves)].append(name)
        named: Counter[Kind] = Counter()
        for (kind, _), names in sets.items():
            named[kind] += len(names)
            yield kind, names[0], len(names)
        for kind, members in self.names.items():
            if rest := len(members) - named[kind]:
                yield kind, next(name for name in members if name not in named_by), rest


def named(constraint: Constraint | None) -> Iterator[Label]:
    """Its lists of nodes or racks, to each of which it is confined."""
    if isinstance(constraint, AllOf):
        for part in constraint.all:
            yield from named(part)
    elif (
        isinstance(constraint, Label) and constraint.label in (NODE, RACK) and not constraint.negate
    ):
        yield constraint


class Atlas:
    def __init__(self, control: Control, agents: Iterable[AgentNode]) -> None:
        self._nodes: dict[str, _Nodes] = defaultdict(_Nodes)
        self._draining = control.sub_cluster_drains
        self._listed = control.config.machines
        self.resolver = SubClusterResolver(control.config.machines)
        self.matching = lru_cache(256)(self._matching)
        for nodes in control.config.nodes:
            labels = frozenset((nodes.labels | {RACK: nodes.rack}).items())
            size = frozenset(to_amounts(nodes.resources).items())
            kinds = [Kind(labels, size, agent=False, live=live) for live in (True, False)]
            for name in nodes.names():
                self._nodes[nodes.sub_cluster].put(name, kinds[name in control.drains])
                self.resolver.register(name, nodes.sub_cluster, nodes.rack)
        for node in agents:
            self.update(node)

    def update(self, node: AgentNode) -> None:
        labels = frozenset((node.labels | {RACK: node.rack}).items())
        kind = Kind(labels, frozenset(node.amounts.items()), True, node.state == "open")
        self._nodes[node.sub_cluster].put(node.node, None if node.state == "gone" else kind)
        if node.state == "gone":
            self.resolver.unregister(node.node, node.sub_cluster)
        else:
            self.resolver.register(node.node, node.sub_cluster, node.rack, live=kind.live)
        self.matching.cache_clear()

    def homes(self, names: Label) -> set[str]:
        """The sub-clusters that have, or are listed to have, any of these nodes or racks."""
        return {home for name in names.values for home in self.resolver.homes(names.label, name)}

    def as_registered(self, constraint: Constraint) -> Constraint:
        """Under a machine list, names match in any letter case. Schedulers compare exactly."""
        if self._listed is None:
            return constraint
        if isinstance(constraint, AllOf):
            parts = tuple(map(self.as_registered, constraint.all))
            return constraint.model_copy(update={"all": parts})
        if names := next(named(constraint), None):
            spelt = (self._spellings(self._listed, names.label, name) for name in names.values)
            values = tuple(sorted(set(names.values).union(*spelt)))
            return names.model_copy(update={"values": values})
        return constraint

    def _spellings(self, listed: Machines, kind: str, name: str) -> set[str]:
        """Those in use, and those that an agent is likely to bring while the request waits."""
        found = self.resolver.spellings(kind, name) or {name.lower(), name.upper()}
        if kind == RACK:
            return found.union(listed.rack_spellings.get(name.upper(), ()))
        machine = listed.find(name)
        return found | {machine.node} if machine else found

    def _matching(
        self, sub_cluster: str, constraint: Constraint | None, needs_agent: bool
    ) -> list[Match]:
        """The nodes on which the constraint could hold."""
        matches = []
        constraint = constraint and self.as_registered(constraint)
        in_service = sub_cluster not in self._draining
        for kind, name, count in self._nodes[sub_cluster].alike(constraint):
            labels = dict(kind.labels) | {NODE: name}
            allowed = kind.agent or not needs_agent
            if allowed and (constraint is None or could_hold(constraint, labels.get)):
                shape = NodeShape(amounts=dict(kind.size), live=count * kind.live * in_service)
                matches.append(Match(labels, shape))
        return matches
