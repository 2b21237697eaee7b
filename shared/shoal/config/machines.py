"""YARN's machine list, as the configuration carries it: node names by sub-cluster and rack."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, RootModel, StringConstraints, model_validator
from pydantic_core import to_json

from shoal.config import ranges
from shoal.validation import Name

MAX_BYTES = 800_000
"""The whole configuration is one Kafka record, of at most 900,000 bytes."""

_Pattern = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=300),
    AfterValidator(ranges.check),
]


class Machine(NamedTuple):
    node: str
    sub_cluster: str
    rack: str


class Machines(RootModel[dict[Name, dict[Name, tuple[_Pattern, ...]]]]):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        groups = (patterns for racks in self.root.values() for patterns in racks.values())
        count = sum(ranges.count(pattern) for patterns in groups for pattern in patterns)
        if count > ranges.MAX_NODES:
            raise ValueError(f"may name {ranges.MAX_NODES:,} machines at most")
        if (size := len(to_json(self.root))) > MAX_BYTES:
            raise ValueError(
                f"its {count:,} names take {size:,} bytes, and the configuration has room for "
                f"{MAX_BYTES:,}: list fewer, since a node that registers need not be listed"
            )
        if len(self.by_node) < count:
            ((name, _),) = Counter(m.node.upper() for m in self._machines()).most_common(1)
            twin = self.by_node[name].node
            raise ValueError(f"the node {twin!r} is named twice (letter case aside)")
        return self

    @cached_property
    def by_node(self) -> dict[str, Machine]:
        """By the name in upper case, as YARN compares it."""
        return {machine.node.upper(): machine for machine in self._machines()}

    @cached_property
    def by_rack(self) -> dict[str, frozenset[str]]:
        """Likewise, each rack's sub-clusters."""
        found: dict[str, frozenset[str]] = {}
        for sub_cluster, racks in self.root.items():
            for rack in map(str.upper, racks):
                found[rack] = found.get(rack, frozenset()) | {sub_cluster}
        return found

    @cached_property
    def rack_spellings(self) -> dict[str, set[str]]:
        """Likewise, how each rack is written."""
        found: dict[str, set[str]] = {}
        for racks in self.root.values():
            for rack in racks:
                found.setdefault(rack.upper(), set()).add(rack)
        return found

    def find(self, node: str) -> Machine | None:
        return self.by_node.get(node.upper())

    def _machines(self) -> Iterator[Machine]:
        for sub_cluster, racks in self.root.items():
            for rack, patterns in racks.items():
                for pattern in patterns:
                    yield from (Machine(name, sub_cluster, rack) for name in ranges.expand(pattern))
