"""Which nodes a batch avoids, because its tasks fail there while they succeed elsewhere."""

from math import inf

from shoal_task_sets.store import Store

STREAK_UNPROVEN, STREAK_PROVEN = 3, 10
"""Failures in a row that condemn a node on which no task of the run has succeeded, or one has."""
FIRST_BAN_SECONDS, LONGEST_BAN_SECONDS = 60.0, 3600.0
MAX_AVOIDED = 64


class Hosts:
    def __init__(self, store: Store) -> None:
        self._row, self._nodes = store.row, store.nodes
        self.avoided = {
            name: node.avoided_until
            for name, node in store.nodes.items()
            if node.avoided_until is not None
        }
        """Until when, by node."""

    def succeeded(self, name: str) -> None:
        self._row.good_node = name
        if self._nodes[name].streak or not self._nodes[name].proven:
            node = self._nodes.edit(name)
            node.streak, node.proven = 0, True

    def failed(self, name: str, now: float) -> float | None:
        """For how long the node is to be avoided, if this was one failure too many.

        Another node must be doing well just now, so a bad command or a run of bad inputs
        condemns nobody, and the last good node is never avoided.
        """
        node, good = self._nodes.edit(name), self._row.good_node
        node.streak += 1
        if (
            node.streak < (STREAK_PROVEN if node.proven else STREAK_UNPROVEN)
            or good is None
            or self._nodes[good].streak
            or good in self.avoided
            or name in self.avoided
            or len(self.avoided) >= MAX_AVOIDED
        ):
            return None
        seconds = min(LONGEST_BAN_SECONDS, FIRST_BAN_SECONDS * 2.0 ** min(node.bans, 16))
        node.bans += 1
        node.avoided_until = self.avoided[name] = now + seconds
        return seconds

    def pardon(self, now: float = inf) -> float:
        """End the bans that are over, and say when the next one is."""
        for name in [name for name, until in self.avoided.items() if until <= now]:
            del self.avoided[name]
            self._nodes.edit(name).avoided_until = None
        return min(self.avoided.values(), default=inf)
