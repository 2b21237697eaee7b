"""What a request says about its placement, and what follows from that for routing."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from shoal.constraints.meaning import children, first_choices, walk
from shoal.constraints.model import (
    GPU_MODEL,
    NODE,
    RACK,
    AllOf,
    Constraint,
    Fallback,
    Label,
    TagCount,
)
from shoal.messages.requests import Gang, SchedulingRequest
from shoal.quantities import Amounts, to_amounts
from shoal.wire.routing import Part, Terms

_stored = TypeAdapter(tuple[Terms, list[Part]], config={"defer_build": True})


class Placing:
    """Never changed. Compared by its JSON, as a constraint is slow to hash."""

    def __init__(self, terms: Terms, parts: list[Part]) -> None:
        self.terms = terms
        self.parts = parts
        self._json = to_json((terms, parts))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placing) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def to_row(self) -> dict[str, Any]:
        terms, parts = from_json(self._json)
        return {"terms": terms, "parts": parts}

    @staticmethod
    def from_row(row: dict[str, Any]) -> "Placing":
        terms, parts = _stored.validate_python((row["terms"], row["parts"]))
        for part in parts:
            part.amounts = dict(sorted(part.amounts.items()))
        return _shared(Placing(terms, parts))

    @cached_property
    def counted(self) -> list[TagCount]:
        """The counts that bear on routing. A mere limit per node holds in any sub-cluster."""
        counts = (part for part in walk(self.terms.constraint) if isinstance(part, TagCount))
        return [leaf for leaf in counts if leaf.min or leaf.scope != NODE]

    @cached_property
    def whole(self) -> bool:
        """Whether one sub-cluster must have all of it."""
        return bool(self.terms.gang or self.counted)

    @property
    def all_or_nothing(self) -> bool:
        """Whether it is a gang whose minimum rises with its count."""
        return self.terms.gang and self.terms.gang_min is None

    @cached_property
    def ties(self) -> frozenset[str]:
        """The tags that it carries or counts. Requests of an app that share one are related."""
        return frozenset([*self.terms.tags, *(leaf.tag for leaf in self.counted)])

    @cached_property
    def reads_labels(self) -> bool:
        """Whether some nodes could be ruled out, whatever runs on them."""
        scopes = {self.terms.within or NODE, *(leaf.scope for leaf in self.counted)}
        labels = any(isinstance(part, Label) for part in walk(self.terms.constraint))
        return labels or not scopes <= {NODE, RACK}

    @cached_property
    def names_places(self) -> bool:
        """Whether it asks for nodes or racks by name."""
        labels = (part for part in walk(self.terms.constraint) if isinstance(part, Label))
        return any(part.label in (NODE, RACK) and not part.negate for part in labels)

    @cached_property
    def preferences(self) -> list[Constraint]:
        """The constraint with the first choice of each fallback, with the first two, and so on."""
        if (constraint := self.terms.constraint) is None:
            return []
        lengths = [len(part.fallback) for part in walk(constraint) if isinstance(part, Fallback)]
        return [first_choices(constraint, n) for n in range(1, max(lengths, default=0))]

    def minimum(self, count: int) -> int:
        """How many of a first `count` must start together."""
        return min(count, self.terms.gang_min or count) if self.terms.gang else 1

    def at_once(self, size: Amounts, count: int) -> Amounts:
        """The total of the `minimum`, with a gang's members of other sizes."""
        total: Counter[str] = Counter()
        left = self.minimum(count)
        for part in (*self.parts, Part(amounts=size, count=left)):
            taken = min(left, part.count)
            total.update({name: amount * taken for name, amount in part.amounts.items()})
            left -= taken
        return total

    def watches(self, app: str) -> set[str]:
        """The app's tags that it must be near, or counts over nodes of perhaps two sub-clusters."""
        return {leaf.tag for leaf in self.counted if self.sees_app(leaf, app)}

    def spreads(self, app: str) -> Iterator[tuple[str, int]]:
        """Scopes, each with how many of its own allocations it allows in one place."""
        for leaf in _always_required(self.terms.constraint):
            if leaf.max is not None and leaf.tag in self.terms.tags and self.sees_app(leaf, app):
                yield leaf.scope, leaf.max + 1

    def sees_app(self, leaf: TagCount, app: str) -> bool:
        """Whether the leaf counts allocations of the request's own app."""
        if leaf.namespace == "app-tag":
            return leaf.of in self.terms.app_tags
        return leaf.of == app if leaf.namespace == "app-id" else leaf.namespace != "not-self"

    def possible(self, counts: Callable[[TagCount], bool]) -> bool:
        """Whether the constraint could hold if only these counts of tags could."""
        return self.terms.constraint is None or _possible(self.terms.constraint, counts)


def placing_of(message: SchedulingRequest) -> Placing | None:
    """None for a request that says nothing about placement."""
    opportunistic = message.execution_type == "opportunistic"
    confined = message.constraint or message.nodes or message.racks or message.gpu_models
    if not (confined or opportunistic or message.gang or message.tags or message.app_tags):
        return None
    lists = {NODE: message.nodes, RACK: message.racks, GPU_MODEL: message.gpu_models}
    required: list[Constraint] = [
        Label(label=label, values=sorted(set(values))) for label, values in lists.items() if values
    ]
    required += [message.constraint] if message.constraint else []
    gang = message.gang if isinstance(message.gang, Gang) else Gang()
    terms = Terms(
        tags=sorted(set(message.tags)),
        app_tags=sorted(set(message.app_tags)),
        constraint=AllOf(all=required) if len(required) > 1 else next(iter(required), None),
        gang=bool(message.gang),
        gang_min=gang.min,
        within=gang.within,
        opportunistic=opportunistic,
        enforced=opportunistic and message.enforce_execution_type,
    )
    parts = [Part(amounts=to_amounts(m.resources), count=m.count) for m in gang.members]
    return _shared(Placing(terms, parts))


def difference(was: Placing | None, now: Placing | None) -> str | None:
    """The field of a request in which the two differ."""
    if was == now:
        return None
    old, new = (_by_field(placing or Placing(Terms(), [])) for placing in (was, now))
    return next((field for field in old if old[field] != new[field]), None)


def _by_field(placing: Placing) -> dict[str, object]:
    terms = placing.terms
    return {
        "tags": terms.tags,
        "app_tags": terms.app_tags,
        "constraint, nodes, racks or gpu_models": terms.constraint,
        "gang": (terms.gang, terms.gang_min, terms.within, placing.parts),
        "execution_type": terms.opportunistic,
        "enforce_execution_type": terms.enforced,
    }


@lru_cache(maxsize=256)
def _shared(placing: Placing) -> Placing:
    """The first of those that are equal, so that many requests hold one copy."""
    return placing


def _always_required(constraint: Constraint | None) -> Iterator[TagCount]:
    if isinstance(constraint, TagCount):
        yield constraint
    elif isinstance(constraint, AllOf):
        for part in constraint.all:
            yield from _always_required(part)


def _possible(constraint: Constraint, counts: Callable[[TagCount], bool]) -> bool:
    if isinstance(constraint, TagCount | Label):
        return isinstance(constraint, Label) or counts(constraint)
    results = (_possible(part, counts) for part in children(constraint))
    return all(results) if isinstance(constraint, AllOf) else any(results)
