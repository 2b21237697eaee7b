"""Many names in one: `n{0..3}` is four, and `n{00..15}` keeps its zeros."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, product

MAX_NODES = 200_000

_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_NUMBER = re.compile(r"([0-9]{1,9})")


def check(pattern: str) -> str:
    if {"{", "}"} & set(_RANGE.sub("", pattern)):
        raise ValueError(f"{pattern!r} has a bad range: write it like n{{0..3}}")
    if any(int(low) > int(high) for low, high in _RANGE.findall(pattern)):
        raise ValueError(f"{pattern!r} has a range that runs backwards")
    return pattern


def count(pattern: str) -> int:
    return math.prod(int(high) - int(low) + 1 for low, high in _RANGE.findall(pattern))


def expand(pattern: str) -> Iterator[str]:
    choices = [
        [str(n).zfill(len(low)) for n in range(int(low), int(high) + 1)]
        for low, high in _RANGE.findall(pattern)
    ]
    template = _RANGE.sub("{}", pattern)
    return (template.format(*numbers) for numbers in product(*choices))


def fold(names: Iterable[str]) -> list[str]:
    """Sorted patterns for exactly these names, which have no braces. Each has at most one range."""
    alike: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for name in names:
        parts = _NUMBER.split(name)
        alike[tuple(parts[::2])].append(parts)
    return sorted(pattern for group in alike.values() for pattern in _fold_alike(group))


def _fold_alike(group: list[list[str]]) -> Iterator[str]:
    """The range goes where the names differ most, as `r1-n7.dc2` does not end with its number."""
    if len(group) == 1:
        yield "".join(group[0])
        return
    at = max(range(1, len(group[0]), 2), key=lambda i: (len({parts[i] for parts in group}), i))
    runs: dict[tuple[str, str, int], list[str]] = defaultdict(list)
    for parts in group:
        runs["".join(parts[:at]), "".join(parts[at + 1 :]), len(parts[at])].append(parts[at])
    for (before, after, _), numbers in runs.items():
        for _, run in groupby(enumerate(sorted(numbers)), lambda pair: int(pair[1]) - pair[0]):
            low, *rest = (number for _, number in run)
            yield f"{before}{{{low}..{rest[-1]}}}{after}" if rest else before + low + after
