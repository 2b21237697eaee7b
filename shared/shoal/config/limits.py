"""A queue's bounds: for each resource, a quantity or a percentage of the cluster."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from shoal.quantities import (
    Amounts,
    Quantity,
    by_resource,
    format_amount,
    parse_amount,
    quantities_only,
)

OTHERS = "*"
"""Stands for every resource that a limit does not name. It takes only a percentage."""

_PERCENTAGE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*%", re.ASCII)


def _is_percentage(quantity: Quantity) -> bool:
    return isinstance(quantity, str) and "%" in quantity


def _percentage(quantity: Quantity) -> str:
    match = _PERCENTAGE.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{str(quantity)[:40]!r} is not a percentage such as 50%")
    return f"{float(match[1]):.9f}".rstrip("0").rstrip(".") + "%"


def _as_mapping(value: object) -> object:
    if isinstance(value, dict):
        return quantities_only(value)
    if isinstance(value, str) and _is_percentage(value):
        return {OTHERS: value}
    raise ValueError("should name resources, as in {cpu: 4, memory: 8Gi}, or be a percentage")


def _normalise(limit: dict[str, Quantity]) -> dict[str, Quantity]:
    named = by_resource({name: q for name, q in limit.items() if name != OTHERS})
    normal = {
        name: _percentage(q) if _is_percentage(q) else format_amount(name, parse_amount(name, q))
        for name, q in named.items()
    }
    return normal | {OTHERS: _percentage(limit[OTHERS])} if OTHERS in limit else normal


Limit = Annotated[dict[str, Quantity], BeforeValidator(_as_mapping), AfterValidator(_normalise)]
"""`{cpu: 4, memory: 50%}`, or `50%` for every resource. Unlike in a size, a zero is kept."""


def _no_percentage(limit: dict[str, Quantity]) -> dict[str, Quantity]:
    if any(map(_is_percentage, limit.values())):
        raise ValueError("takes amounts such as {cpu: 4}, not percentages")
    return limit


AbsoluteLimit = Annotated[Limit, AfterValidator(_no_percentage)]


def resolve(limit: Mapping[str, Quantity], capacity: Mapping[str, int]) -> Amounts:
    """The limit in a cluster of this capacity. A resource left out stays out."""
    others = dict.fromkeys(capacity, limit[OTHERS]) if OTHERS in limit else {}
    return {
        name: int(Fraction(str(q)[:-1]) * capacity.get(name, 0) / 100)
        if _is_percentage(q)
        else parse_amount(name, q)
        for name, q in sorted({**others, **limit}.items())
        if name != OTHERS
    }


def absolute(limit: Mapping[str, Quantity]) -> Amounts:
    """The part of the limit that does not depend on the cluster's size."""
    return {name: parse_amount(name, q) for name, q in limit.items() if not _is_percentage(q)}
