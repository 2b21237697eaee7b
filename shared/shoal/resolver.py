"""Which sub-cluster a node is in, and which sub-clusters a rack reaches."""

from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest
from typing import TYPE_CHECKING, Self

from shoal.config.machine_list import MAX_FILE_BYTES, read_machine_list
from shoal.config.machines import Machine, Machines
from shoal.errors import ShoalError
from shoal.wire.nodes import DEFAULT_RACK

if TYPE_CHECKING:
    from os import PathLike

MAX_COMPARED = 500
"""How many names are searched for one that looks like an unknown name."""


class UnknownNameError(ShoalError, LookupError):
    """Neither the machine list nor any registration has this node or rack."""

    def __init__(self, kind: str, name: str, known: Iterable[str] = ()) -> None:
        self.kind, self.name = kind, name
        few = nsmallest(MAX_COMPARED, known, key=lambda other: (abs(len(other) - len(name)), other))
        by_upper = {other.upper(): other for other in few}
        near = get_close_matches(name[:255].upper(), by_upper, n=1, cutoff=0.75)
        hint = f"; did you mean {by_upper[near[0]]!r}?" if near else ""
        super().__init__(f"the {kind} {name[:255]!r} is neither listed nor registered{hint}")


class SubClusterResolver:
    """Answers from a machine list and from registrations, which outrank it.

    Nodes and racks match in any letter case. Any thread may `load` while others look names up.
    """

    def __init__(self, machines: Machines | None = None) -> None:
        self.warnings: list[str] = []
        """What was wrong in the file that was last loaded, each with its line's number."""
        self._listed = machines or Machines({})
        self._nodes: dict[str, dict[tuple[str, str], tuple[str, bool]]] = {}
        """By upper-case name, then by spelling and sub-cluster: the rack, and if it is live."""
        self._racks: dict[str, Counter[tuple[str, str]]] = {}
        """Likewise, how many nodes have registered."""

    @classmethod
    def from_file(cls, path: "str | PathLike[str]") -> Self:
        resolver = cls()
        resolver.load(path)
        return resolver

    def load(self, path: "str | PathLike[str]") -> None:
        """Replace the whole list at once, or raise and keep the old one. Registrations stay."""
        try:
            with open(path, "rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ShoalError(f"cannot read {path}: {error.strerror}") from None
        self._listed, remarks = read_machine_list(content, str(path))
        self.warnings = [f"{path}, line {number}: {text}" for number, text in remarks]

    def register(
        self, node: str, sub_cluster: str, rack: str = DEFAULT_RACK, *, live: bool = True
    ) -> None:
        """Record where a node says that it is. One that is not `live` is lost or draining."""
        self.unregister(node, sub_cluster)
        self._nodes.setdefault(node.upper(), {})[node, sub_cluster] = rack, live
        self._racks.setdefault(rack.upper(), Counter())[rack, sub_cluster] += 1

    def unregister(self, node: str, sub_cluster: str) -> None:
        if was := self._nodes.get(node.upper(), {}).pop((node, sub_cluster), None):
            rack = was[0]
            self._racks[rack.upper()] -= Counter([(rack, sub_cluster)])
            if not self._racks[rack.upper()]:
                del self._racks[rack.upper()]
            if not self._nodes[node.upper()]:
                del self._nodes[node.upper()]

    def sub_cluster_of(self, node: str) -> str:
        """Of several registrations, a live one is preferred, and then the latest."""
        if places := self._nodes.get(node.upper()):
            return max(reversed(places), key=lambda place: (places[place][1], place[0] == node))[1]
        listed = self._listed
        if machine := listed.find(node):
            return machine.sub_cluster
        known = [machine.node for machine in listed.by_node.values()]
        known += [name for places in self._nodes.values() for name, _ in places]
        raise UnknownNameError("node", node, known)

    def sub_clusters_of(self, rack: str) -> frozenset[str]:
        """Never empty."""
        if found := self.homes("rack", rack):
            return found
        known = [name for racks in self._listed.root.values() for name in racks]
        known += [name for places in self._racks.values() for name, _ in places]
        raise UnknownNameError("rack", rack, known)

    def homes(self, kind: str, name: str) -> frozenset[str]:
        """Every sub-cluster that may have this `node` or `rack`: none if it is unknown."""
        registered = frozenset(sub_cluster for _, sub_cluster in self._places(kind, name))
        if kind == "rack":
            return registered | self._listed.by_rack.get(name.upper(), frozenset())
        machine = self._listed.find(name)
        return registered or frozenset([machine.sub_cluster] if machine else [])

    def spellings(self, kind: str, name: str) -> set[str]:
        """The names under which this `node` or `rack` has registered."""
        return {spelling for spelling, _ in self._places(kind, name)}

    def misplaced(self) -> list[tuple[Machine, str]]:
        """The live nodes that registered elsewhere than they are listed, each with that listing."""
        return sorted(
            (Machine(node, sub_cluster, rack), machine.sub_cluster)
            for places in self._nodes.values()
            for (node, sub_cluster), (rack, live) in places.items()
            if live and (machine := self._listed.find(node)) and machine.sub_cluster != sub_cluster
        )

    def _places(self, kind: str, name: str) -> Iterable[tuple[str, str]]:
        return (self._racks if kind == "rack" else self._nodes).get(name.upper(), ())
