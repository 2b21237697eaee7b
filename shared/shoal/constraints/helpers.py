"""Constraints as Python. Join them with `&` and `|`."""

from collections.abc import Iterable

from shoal.constraints.model import (
    NODE,
    AllOf,
    Choice,
    Constraint,
    Fallback,
    Label,
    Namespace,
    TagCount,
)

Values = str | int | Iterable[str | int]


def at_most(
    count: int, tag: str, *, per: str = NODE, namespace: Namespace = "self", of: str | None = None
) -> Constraint:
    """No more than `count` with the tag in one place, the new allocation included.

    The request should carry the tag, or its own allocations are not counted.
    """
    if count < 1:
        raise ValueError("at_most counts the new allocation, so it needs 1 or more; see apart")
    return TagCount(tag=tag, scope=per, max=count - 1, namespace=namespace, of=of)


def apart(
    tag: str, *, per: str = NODE, namespace: Namespace = "self", of: str | None = None
) -> Constraint:
    """Only where nothing has the tag. With the request's own tag, that is one in each place."""
    return TagCount(tag=tag, scope=per, max=0, namespace=namespace, of=of)


def near(
    tag: str, *, within: str = NODE, namespace: Namespace = "self", of: str | None = None
) -> Constraint:
    """Only where something has the tag."""
    return TagCount(tag=tag, scope=within, min=1, namespace=namespace, of=of)


def on(**labels: Values) -> Constraint:
    """Only on nodes where each label has its value, or one of its values."""
    return _labels(labels, negate=False)


def not_on(**labels: Values) -> Constraint:
    """Only on nodes where no label has any of its values."""
    return _labels(labels, negate=True)


def prefer(
    first: Constraint | str, *, then: Constraint | str | None = None, after: float | str = 0
) -> Constraint:
    """`first` if possible. Once the request has waited for `after`, `then` or, without it, any."""
    return Fallback(fallback=(Choice(constraint=first), Choice(constraint=then, after=after)))


def _labels(labels: dict[str, Values], *, negate: bool) -> Constraint:
    if not labels:
        raise ValueError('name a label, as in disk="ssd"')
    leaves = [
        Label(label=name, values=_listed(values), negate=negate) for name, values in labels.items()
    ]
    return leaves[0] if len(leaves) == 1 else AllOf(all=leaves)


def _listed(values: Values) -> list[str | int]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    # Sorted, so that a request made from a set is the same in every process.
    return sorted(values, key=str)
