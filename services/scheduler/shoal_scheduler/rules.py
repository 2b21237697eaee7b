"""What a request's terms come to, in forms that equal requests share."""

from dataclasses import dataclass
from functools import lru_cache
from math import inf

from shoal.constraints.meaning import after_waiting, children, walk
from shoal.constraints.model import AllOf, AnyOf, Constraint, Fallback, TagCount
from shoal.wire.routing import Terms

TagKey = tuple[str, str, str | None, str]
"""A tenant, a namespace, the app or app tag that it names, and a tag."""


@dataclass(frozen=True, slots=True, eq=False)
class Badge:
    """How an allocation that carries tags, or counts them, appears to its neighbours."""

    tenant: str
    app: str
    keys: frozenset[TagKey]
    """The counts that it adds to."""
    guard: Constraint | None
    """Its constraint, if that has an upper bound which a newcomer could break."""
    leaves: tuple[TagCount, ...]
    alternatives: bool
    """Whether one part of the guard can make up for another."""

    def named_apps(self) -> set[tuple[str, str]]:
        """Those that its counts tell apart from the rest."""
        named = (leaf for leaf in self.leaves if leaf.namespace not in ("all", "app-tag"))
        return {(self.tenant, leaf.of or self.app) for leaf in named}

    def key(self, leaf: TagCount) -> TagKey:
        """The count that its leaf reads. For `not-self`, its own app's is then taken off."""
        if leaf.namespace in ("all", "not-self"):
            return self.tenant, "all", None, leaf.tag
        if leaf.namespace == "self":
            return self.tenant, "app-id", self.app, leaf.tag
        return self.tenant, leaf.namespace, leaf.of, leaf.tag

    def counts(self, leaf: TagCount, other: "Badge") -> bool:
        """Whether its leaf counts an allocation with the other badge."""
        left_out = leaf.namespace == "not-self" and other.app == self.app
        return not left_out and self.key(leaf) in other.keys


ANY_APP = ""
"""Stands for the app in a shape's badge, unless some constraint names that app. So a thousand
apps with the same tags are one shape."""


def badge_of(tenant: str, app: str, terms: Terms | None) -> Badge | None:
    if terms is None:
        return None
    return _badge(tenant, app, tuple(terms.tags), tuple(terms.app_tags), terms.constraint)


@lru_cache(maxsize=1024)
def _badge(
    tenant: str,
    app: str,
    tags: tuple[str, ...],
    app_tags: tuple[str, ...],
    constraint: Constraint | None,
) -> Badge | None:
    leaves = tuple(part for part in walk(constraint) if isinstance(part, TagCount))
    if not (tags or leaves):
        return None
    spaces = [("all", None), ("app-id", app), *(("app-tag", name) for name in app_tags)]
    keys = frozenset((tenant, space, of, tag) for space, of in spaces for tag in tags)
    bounded = constraint and any(leaf.max is not None for leaf in leaves)
    guard = after_waiting(constraint, inf) if constraint and bounded else None
    alternatives = any(isinstance(part, AnyOf) for part in walk(guard))
    return Badge(tenant, app, keys, guard, leaves, alternatives)


def loosenings(constraint: Constraint | None, waited: float) -> list[Constraint | None]:
    """The constraint with one more choice of its fallbacks open each time, up to all that are."""
    fallbacks = [part.fallback for part in walk(constraint) if isinstance(part, Fallback)]
    if constraint is None or not fallbacks:
        return [constraint]
    steps = (_opened(constraint, waited, n + 1) for n in range(max(map(len, fallbacks))))
    return list(dict.fromkeys(steps))


def _opened(constraint: Constraint, waited: float, most: int) -> Constraint:
    if not isinstance(constraint, AllOf | AnyOf | Fallback):
        return constraint
    parts = children(constraint)
    if isinstance(constraint, Fallback):
        pairs = zip(parts, constraint.fallback, strict=True)
        parts = tuple(part for part, choice in pairs if choice.after <= waited)[:most]
    parts = tuple(_opened(part, waited, most) for part in parts)
    if isinstance(constraint, AllOf):
        return AllOf.model_construct(all=parts)
    return AnyOf.model_construct(any=parts)
