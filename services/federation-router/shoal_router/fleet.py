"""The sizes of the nodes in each sub-cluster, as learnt through Kafka and never from Redis."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from shoal.control import Control
from shoal.quantities import describe, describe_amount, fits, to_amounts
from shoal.topics import Layout
from shoal.wire.routing import NodeShape
from shoal_router.refusal import RefusalError
from shoal_router.rows import Need

CACHED_NEEDS = 4096


def how_many_fit(need: Need, room: Mapping[str, int]) -> int:
    return max(0, min(room.get(name, 0) // amount for name, amount in need.size))


def static_shapes(control: Control) -> dict[str, list[NodeShape]]:
    """The configuration's nodes by sub-cluster. One that is being drained is not live."""
    live: dict[str, Counter[tuple[tuple[str, int], ...]]] = {}
    for nodes in control.config.nodes:
        drained = sum(name in control.drains for name in nodes.names()) if control.drains else 0
        size = tuple(to_amounts(nodes.resources).items())
        live.setdefault(nodes.sub_cluster, Counter())[size] += nodes.count - drained
    return {
        name: [NodeShape(amounts=dict(size), live=count) for size, count in sizes.items()]
        for name, sizes in live.items()
    }


class SubClusterResolver:
    """Which sub-clusters could serve a need. Made afresh whenever the nodes change."""

    def __init__(
        self,
        layout: Layout,
        control: Control,
        static: Mapping[str, list[NodeShape]],
        agents: Mapping[str, list[NodeShape]],
    ) -> None:
        self.partitions = control.sub_clusters(layout)
        self._agents = {name: agents.get(name, []) for name in self.partitions}
        self._all = {name: static.get(name, []) + self._agents[name] for name in self.partitions}
        self.capacity = {name: _total(shapes) for name, shapes in self._all.items()}
        """By sub-cluster, the amounts of its live nodes."""
        self.slots = lru_cache(CACHED_NEEDS)(self._slots)

    def knows_nodes(self, need: Need) -> bool:
        """Whether the need allows any known node, large enough or not."""
        return any(self._allowed(need).values())

    def check_size(self, need: Need) -> None:
        """Refuse what no known node holds. While none is known, nothing is too large."""
        if self.slots(need) or not self.knows_nodes(need):
            return
        shapes = [shape for shapes in self._allowed(need).values() for shape in shapes]
        detail = "some have enough of each resource, but none of all at once"
        for name, amount in need.size:
            most = max(shape.amounts.get(name, 0) for shape in shapes)
            if most < amount:
                detail = f"the most {name} that one has is {describe_amount(name, most)}"
                break
        raise RefusalError(
            "too_large", f"resources: no {nodes_for(need)} holds {describe(need.amounts)}: {detail}"
        )

    def _slots(self, need: Need) -> dict[str, int]:
        """For each sub-cluster with a large enough node, how many its live nodes hold if empty."""
        amounts = need.amounts
        return {
            name: sum(shape.live * how_many_fit(need, shape.amounts) for shape in large)
            for name, shapes in self._allowed(need).items()
            if (large := [shape for shape in shapes if fits(amounts, shape.amounts)])
        }

    def _allowed(self, need: Need) -> dict[str, list[NodeShape]]:
        shapes = self._agents if need.needs_agent else self._all
        return {name: shapes[name] for name in need.sub_clusters or shapes if name in shapes}


def nodes_for(need: Need) -> str:
    """For people: `node with an agent in east or west`."""
    where = f" in {' or '.join(need.sub_clusters)}" if need.sub_clusters else ""
    return f"node{' with an agent' if need.needs_agent else ''}{where}"


def _total(shapes: list[NodeShape]) -> Counter[str]:
    total: Counter[str] = Counter()
    for shape in shapes:
        total.update({name: amount * shape.live for name, amount in shape.amounts.items()})
    return total
