"""The indexes of a task set, as people write them."""

import re
from itertools import pairwise
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

MAX_TASKS = 100_000_000
MAX_INDEX = 2**53 - 1
MAX_ARRAY_PARTS = 10_000

_PART = re.compile(r"\s*(\d{1,16})\s*(?:-\s*(\d{1,16})\s*(?::\s*(\d{1,16})\s*)?)?", re.ASCII)
_CAP = re.compile(r"\s*\d{1,9}\s*", re.ASCII)


class Array(NamedTuple):
    parts: tuple[range, ...]
    """Rising, and none of them empty."""
    cap: int | None = None
    """The most tasks that run at once."""

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


def parse_array(text: str) -> Array:
    """Read `1-1000`, `1,3,5` or `1-7:2`, with an optional `%N`. Raises ValueError."""
    body, capped, cap = text.partition("%")
    if capped and not (_CAP.fullmatch(cap) and int(cap)):
        raise ValueError("the limit after % must be a whole number of 1 or more")
    if body.count(",") >= MAX_ARRAY_PARTS:
        raise ValueError(f"may have at most {MAX_ARRAY_PARTS} parts")
    parts = sorted(map(_parse_part, body.split(",")), key=lambda part: part.start)
    for before, after in pairwise(parts):
        if after.start <= before[-1]:
            raise ValueError(f"the parts that start at {before.start} and {after.start} overlap")
    array = Array(tuple(parts), int(cap) if capped else None)
    if array.size > MAX_TASKS:
        raise ValueError(f"has {array.size} tasks, and the limit is {MAX_TASKS}")
    return array


def _parse_part(text: str) -> range:
    match = _PART.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not an index or a range: write 1-1000, 1,3,5 or 1-7:2")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first or not step:
        raise ValueError(f"{text.strip()[:60]!r} must rise, in steps of 1 or more")
    if last > MAX_INDEX:
        raise ValueError(f"an index may be at most {MAX_INDEX}")
    return range(first, last + 1, step)


def _array(text: str) -> str:
    parse_array(text)
    return "".join(text.split())


ArrayText = Annotated[str, AfterValidator(_array)]
