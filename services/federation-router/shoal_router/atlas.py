"""The nodes' names, racks and labels. Only requests that speak of them come here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from shoal.constraints.meaning import could_hold, walk
from shoal.constraints.model import NODE, RACK, Constraint, Label
from shoal.control import Control
from shoal.quantities import to_amounts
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


class Atlas:
    def __init__(self, control: Control, agents: Iterable[AgentNode]) -> None:
        self._nodes: dict[str, _Nodes] = defaultdict(_Nodes)
        self._draining = control.sub_cluster_drains
        self.matching = lru_cache(256)(self._matching)
        for nodes in control.config.nodes:
            labels = frozenset((nodes.labels | {RACK: nodes.rack}).items())
            size = frozenset(to_amounts(nodes.resources).items())
            kinds = [Kind(labels, size, agent=False, live=live) for live in (True, False)]
            for name in nodes.names():
                self._nodes[nodes.sub_cluster].put(name, kinds[name in control.drains])
        for node in agents:
            self.update(node)

    def update(self, node: AgentNode) -> None:
        labels = frozenset((node.labels | {RACK: node.rack}).items())
        kind = Kind(labels, frozenset(node.amounts.items()), True, node.state == "open")
        self._nodes[node.sub_cluster].put(node.node, None if node.state == "gone" else kind)
        self.matching.cache_clear()

    def _matching(
        self, sub_cluster: str, constraint: Constraint | None, needs_agent: bool
    ) -> list[Match]:
        """The nodes on which the constraint could hold."""
        matches = []
        in_service = sub_cluster not in self._draining
        for kind, name, count in self._nodes[sub_cluster].alike(constraint):
            labels = dict(kind.labels) | {NODE: name}
            allowed = kind.agent or not needs_agent
            if allowed and (constraint is None or could_hold(constraint, labels.get)):
                shape = NodeShape(amounts=dict(kind.size), live=count * kind.live * in_service)
                matches.append(Match(labels, shape))
        return matches
