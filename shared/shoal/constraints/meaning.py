"""What a constraint means. There is no negation, so more leaves holding never makes it fail."""

from collections.abc import Callable, Iterator

from shoal.constraints.model import AllOf, AnyOf, Constraint, Fallback, Label, TagCount

LabelOf = Callable[[str], str | None]
"""A node's value for a label."""


def children(constraint: Constraint) -> tuple[Constraint, ...]:
    if isinstance(constraint, AllOf):
        return constraint.all
    if isinstance(constraint, AnyOf):
        return constraint.any
    if isinstance(constraint, Fallback):
        return tuple(choice.constraint or AllOf(all=()) for choice in constraint.fallback)
    return ()


def walk(constraint: Constraint | None) -> Iterator[Constraint]:
    if constraint is not None:
        yield constraint
        for child in children(constraint):
            yield from walk(child)


def holds(constraint: Constraint, label_of: LabelOf, counts: Callable[[TagCount], bool]) -> bool:
    """On one node, with every choice of a fallback open. `counts` judges each count of tags."""
    if isinstance(constraint, TagCount):
        return label_of(constraint.scope) is not None and counts(constraint)
    if isinstance(constraint, Label):
        return (label_of(constraint.label) in constraint.values) != constraint.negate
    results = (holds(child, label_of, counts) for child in children(constraint))
    return all(results) if isinstance(constraint, AllOf) else any(results)


def could_hold(constraint: Constraint, label_of: LabelOf) -> bool:
    """Going by the node's labels alone."""
    return holds(constraint, label_of, lambda _: True)


def stages(constraint: Constraint | None) -> list[float]:
    """The times of waiting at which it loosens, from 0 up."""
    fallbacks = (part for part in walk(constraint) if isinstance(part, Fallback))
    return sorted({0.0, *(choice.after for part in fallbacks for choice in part.fallback)})


def after_waiting(constraint: Constraint, seconds: float) -> Constraint:
    """The same, with each fallback replaced by its choices that are open by then."""
    parts = children(constraint)
    if isinstance(constraint, TagCount | Label):
        return constraint
    if isinstance(constraint, Fallback):
        pairs = zip(parts, constraint.fallback, strict=True)
        parts = tuple(part for part, choice in pairs if choice.after <= seconds)
    parts = tuple(after_waiting(part, seconds) for part in parts)
    return AllOf(all=parts) if isinstance(constraint, AllOf) else AnyOf(any=parts)


def first_choices(constraint: Constraint, count: int) -> Constraint:
    """The same, with each fallback replaced by its first `count` choices."""
    if isinstance(constraint, TagCount | Label):
        return constraint
    kept = children(constraint)[: count if isinstance(constraint, Fallback) else None]
    parts = tuple(first_choices(part, count) for part in kept)
    return AllOf(all=parts) if isinstance(constraint, AllOf) else AnyOf(any=parts)
