"""The routing policy for requests that say something about their placement.

A scheduler sees only its own nodes and tags. So what starts together, or counts one another, must
be in one sub-cluster.
"""

from collections import Counter
from collections.abc import Sequence

from shoal_router.fleet import SubClusterResolver
from shoal_router.placing import Placing
from shoal_router.rows import App, Request
from shoal_router.split import Candidate, split


def eligible(
    resolver: SubClusterResolver, app: App, request: Request, placing: Placing
) -> dict[str, int]:
    """The sub-clusters that may have what is owed, with their slots. With none, it waits."""
    need = request.need
    slots = resolver.slots(need)
    if not placing.whole:
        return slots
    # More for a gang that is being withdrawn would start as a gang of its own.
    if placing.terms.gang and request.asking:
        return {}
    if request.given:
        return {name: slots.get(name, 0) for name in request.given}
    names = list(slots)
    if placing.terms.gang and len(resolver.partitions) > 1:
        least = placing.minimum(request.owed)
        names = [name for name in names if resolver.most(need, app.name, name) >= least]
    names = [name for name in names if _has_company(app, placing, name)]
    closeness = {name: _closeness(app, placing, name) for name in names}
    closest = max(closeness.values(), default=None)
    return {name: slots[name] for name in names if closeness[name] == closest}


def divide(
    resolver: SubClusterResolver, request: Request, placing: Placing, among: Sequence[Candidate]
) -> dict[str, int]:
    """Shares that add up to what is owed."""
    count, need = request.owed, request.need
    rank = {c.name: resolver.earliest_choice(need, c.name) for c in among}
    if placing.whole:

        def merit(c: Candidate) -> tuple[float, ...]:
            most = min(count, resolver.most(need, request.app, c.name))
            starts = c.idle >= placing.minimum(count)
            backlog = (c.backlog + count) / max(1, c.capacity)
            return most, starts, -rank[c.name], c.room, c.idle, -backlog

        return {max(among, key=merit).name: count}
    shares: Counter[str] = Counter()
    for choice in sorted(set(rank.values()))[:-1]:
        preferred = [c for c in among if rank[c.name] == choice]
        shares.update(split(min(count - shares.total(), sum(c.room for c in preferred)), preferred))
    rest = [c._replace(room=c.room - shares[c.name], idle=c.idle - shares[c.name]) for c in among]
    return dict(shares + Counter(split(count - shares.total(), rest)))


def _has_company(app: App, placing: Placing, name: str) -> bool:
    """False if the request must be near work of its app that is only in other sub-clusters."""

    def elsewhere(tag: str) -> bool:
        return tag in app.carried and name not in app.carried[tag]

    return placing.possible(
        lambda leaf: not (leaf.min and leaf.namespace == "self" and elsewhere(leaf.tag))
    )


def _closeness(app: App, placing: Placing, name: str) -> tuple[int, int]:
    """How many of the tags that it seeks are there, and how many that relate it to others."""
    sought = {leaf.tag for leaf in placing.counted if leaf.min and placing.sees_app(leaf, app.name)}
    return (
        sum(name in app.carried.get(tag, ()) for tag in sought),
        sum(name in app.tied.get(tag, ()) for tag in placing.ties),
    )
