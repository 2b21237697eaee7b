"""What a case is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict


class Nodes(TypedDict):
    memory_mb: int
    vcores: int
    count: int


class App(TypedDict):
    name: str
    user: str
    groups: list[str]
    queue: NotRequired[str]
    memory_mb: int
    vcores: int
    count: int


class Case(TypedDict):
    id: str
    family: str
    xml: str
    nodes: list[Nodes]
    apps: list[App]


@dataclass(frozen=True)
class Ask:
    """An app before it has a name."""

    queue: str | None
    count: int = 1
    user: str = "alice"
    memory_mb: int = 1024
    vcores: int = 1


@dataclass(frozen=True)
class Scenario:
    xml: str
    asks: Sequence[Ask] = ()
    nodes: Sequence[Nodes] = (Nodes(memory_mb=16384, vcores=16, count=5),)


Table = Iterator[tuple[str, Scenario]]

GROUPS = {
    "alice": ["eng", "ops"],
    "bob": ["ops"],
    "carol": ["sales", "data", "eng"],
    "dave.lee": ["ml.core", "data"],
    "erin": [],
}
USERS = list(GROUPS)
