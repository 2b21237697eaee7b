"""How large a request's constraint may be."""

from collections.abc import Sequence

from shoal.constraints.meaning import children, walk
from shoal.constraints.model import AllOf, AnyOf, Choice, Constraint, Fallback, read

MAX_TEXT = 8192
MAX_DEPTH = 16
MAX_LEAVES = 128


def read_within_limits(value: object) -> Constraint:
    """Measures it as written, so that nothing large is read, and again with its text parsed."""
    _measure(value)
    constraint = read(value)
    _measure(constraint)
    for part in walk(constraint):
        if isinstance(part, AnyOf | Fallback) and not children(part):
            raise ValueError("an empty `any` or `fallback` holds nowhere")
    return constraint


def _measure(constraint: object) -> None:
    leaves = characters = 0
    unvisited = [(constraint, 1)]
    while unvisited:
        part, depth = unvisited.pop()
        inner = _inside(part)
        leaves += not inner
        characters += len(part) if isinstance(part, str) else 0
        if depth > MAX_DEPTH:
            raise ValueError(f"is nested more than {MAX_DEPTH} deep")
        if leaves + len(unvisited) + len(inner) > MAX_LEAVES:
            raise ValueError(f"has more than {MAX_LEAVES} conditions")
        if characters > MAX_TEXT:
            raise ValueError(f"has more than {MAX_TEXT} characters of text")
        unvisited += [(_chosen(child), depth + 1) for child in inner]


def _inside(part: object) -> Sequence[object]:
    if isinstance(part, dict):
        part = part.get("all") or part.get("any") or part.get("fallback")
        return part if isinstance(part, list | tuple) else ()
    return children(part) if isinstance(part, AllOf | AnyOf | Fallback) else ()


def _chosen(part: object) -> object:
    if isinstance(part, Choice):
        return part.constraint
    return part.get("constraint", part) if isinstance(part, dict) else part
