"""Between schedulers, each known by its partition. A message arrives once and in order.

Queues go by their full names, case-folded.
"""

from dataclasses import dataclass, field
from typing import Literal

from shoal.quantities import Amounts

QUEUES_PER_MESSAGE = 1000


@dataclass(slots=True, kw_only=True)
class Holding:
    """What a queue has held in one sub-cluster since `time`."""

    time: float
    usage: Amounts
    past: Amounts = field(default_factory=dict)
    """Its decaying mean usage up to then, if it has a half-life."""


@dataclass(slots=True, kw_only=True)
class Report:
    type: Literal["report"] = "report"
    sender: int
    capacity: Amounts
    holdings: dict[str, Holding | None]
    """Those that have changed. None is one that is no more."""
    whole: bool = False
    """It replaces all that the sender has reported."""
    ask: bool = False
    """The sender has just started, and needs a whole report and the wishes."""


@dataclass(slots=True, kw_only=True)
class Wish:
    """How much more of a queue's maximum a sub-cluster wants, from the most urgent to the least.

    Each figure comes on top of those before it.
    """

    debt: Amounts
    """What runs already."""
    need: Amounts
    """For the request whose turn it is."""
    want: Amounts
    """For others that wait and have room on nodes."""
    rest: Amounts
    """Up to its part by capacity, to have at hand."""
    turn: list[float]
    """Of two needs, the lower goes first."""
    limit: Amounts
    """The maximum, which the first sub-cluster may have forgotten if the queue is draining."""
    goals: dict[str, Amounts] = field(default_factory=dict)
    """For leaves below it that may preempt: what each is to hold, in all sub-clusters together."""


@dataclass(slots=True, kw_only=True)
class Wishes:
    """Replaces the sender's earlier wishes."""

    type: Literal["wishes"] = "wishes"
    sender: int
    gifts: int
    """How many of the reader's gifts they take into account."""
    wishes: dict[str, Wish]


@dataclass(slots=True, kw_only=True)
class Gift:
    """Slices of maximums, which the sender gave up in the transaction that sent this."""

    type: Literal["gift"] = "gift"
    sender: int
    slices: dict[str, Amounts]


FromPeer = Report | Wishes | Gift
