"""The queue tree with inheritance worked out.

Queue names match in any letter case, and however their accents are encoded. A declared queue keeps
the spelling of its declaration, and a dynamic one is spelt in lower case, so no twin can appear.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar
from unicodedata import normalize

from shoal.config.limits import absolute
from shoal.config.model import (
    DEFAULT_QUEUE,
    ROOT,
    Acl,
    Config,
    Queue,
    QueuePreemption,
    QueueSettings,
)
from shoal.config.routing import Routing
from shoal.quantities import Amounts, Quantity

T = TypeVar("T")

EVERYONE = Acl(users=("*",))


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueSpec:
    """One queue's effective settings."""

    name: str
    parent: "QueueSpec | None"
    leaf: bool
    declared: bool
    weight: float
    policy: str
    min: Mapping[str, Quantity]
    max: Mapping[str, Quantity]
    child_max: Mapping[str, Quantity] | None
    largest_allocation: Amounts
    """A resource left out is unlimited, and one at zero is forbidden."""
    max_running_apps: int | None
    default_lease: float | None
    longest_duration: float | None
    submit: Acl
    administer: Acl
    """Each is the queue's own. Access that any ancestor grants is granted too."""
    min_share_after: float | None
    fair_share_after: float | None
    """None is never."""
    threshold: float
    preemptable: bool
    routing: Routing | None
    half_life: float | None

    def lineage(self) -> Iterator["QueueSpec"]:
        """This queue, then its ancestors."""
        spec: QueueSpec | None = self
        while spec:
            yield spec
            spec = spec.parent


def full_name(name: str) -> str:
    name = normalize("NFC", name)
    return name if name.partition(".")[0].casefold() == ROOT else f"{ROOT}.{name}"


class QueueTree:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._declared: dict[str, QueueSpec] = {}
        self.root = self._spec(ROOT, None, config.root, leaf=False, declared=True)
        self._declared[ROOT] = self.root
        for queue in config.queues:
            self._declare(queue, self.root)
        if DEFAULT_QUEUE not in self._declared:
            self._declare(Queue(name="default"), self.root)

    def __iter__(self) -> Iterator[QueueSpec]:
        """The declared queues, each before its children."""
        return iter(self._declared.values())

    def find(self, name: str) -> QueueSpec | None:
        """The declared queue of this name, with or without `root.`."""
        return self._declared.get(full_name(name).casefold())

    def resolve(self, name: str, *, leaf: bool = True) -> QueueSpec:
        """The declared queue or, failing that, the dynamic one that the name would make."""
        if spec := self.find(name):
            return spec
        above, _, own = full_name(name).rpartition(".")
        parent = self.resolve(above, leaf=False)
        settings = QueueSettings(max=None if parent.child_max is None else dict(parent.child_max))
        name = f"{parent.name}.{own.casefold()}"
        return self._spec(name, parent, settings, leaf=leaf, declared=False)

    def _declare(self, queue: Queue, parent: QueueSpec) -> None:
        name = f"{parent.name}.{queue.name}"
        spec = self._spec(
            name, parent, queue, leaf=not (queue.queues or queue.parent), declared=True
        )
        self._declared[name.casefold()] = spec
        for child in queue.queues:
            self._declare(child, spec)

    def _spec(
        self, name: str, parent: QueueSpec | None, own: QueueSettings, *, leaf: bool, declared: bool
    ) -> QueueSpec:
        defaults, mine = self.config.queue_defaults, own.preemption
        top = self.config.preemption or QueuePreemption()
        above, top_after = parent or top, None if parent else top.after
        closed = Acl() if parent else EVERYONE
        largest = own.largest_allocation
        return QueueSpec(
            name=name,
            parent=parent,
            leaf=leaf,
            declared=declared,
            weight=own.weight,
            policy=own.policy or defaults.policy,
            min=own.min,
            max=defaults.max if own.max is None else own.max,
            child_max=own.child_max,
            largest_allocation=parent.largest_allocation
            if parent and largest is None
            else absolute(largest or {}),
            max_running_apps=_first(own.max_running_apps, defaults.max_running_apps),
            default_lease=_first(own.default_lease, parent.default_lease if parent else None),
            longest_duration=_first(
                own.longest_duration, parent.longest_duration if parent else None
            ),
            submit=own.submit or closed,
            administer=own.administer or closed,
            min_share_after=_first(
                mine.min_share_after, mine.after, above.min_share_after, top_after
            ),
            fair_share_after=_first(
                mine.fair_share_after, mine.after, above.fair_share_after, top_after
            ),
            threshold=_first(mine.threshold, above.threshold, 1.0) or 0.0,
            preemptable=own.preemptable and (parent is None or parent.preemptable),
            routing=_first(own.routing, parent.routing if parent else None),
            half_life=_first(own.half_life, parent.half_life if parent else None) or None,
        )


def _first(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)
