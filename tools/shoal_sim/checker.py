"""Judges a run from outside: by the public requests, the allocation events and a list of nodes.

It shares no code with the services, so that a mistake of theirs is not repeated here. It expects
a run that has come to rest, on nodes that did not change, in which no request id was reused.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shoal.quantities import Amounts, describe, fits, to_amounts

Message = Mapping[str, Any]
Key = tuple[str, str]
"""An app and a request id."""

_ONE_GPU = 1000


class Node(NamedTuple):
    sub_cluster: str
    capacity: Amounts


class Fault(NamedTuple):
    rule: str
    message: str


@dataclass(slots=True)
class Verdict:
    faults: list[Fault] = field(default_factory=list)
    requests: Counter[str] = field(default_factory=Counter)
    """How many ended up `allocated` in full, `rejected`, `cancelled`, `waiting` or `unanswered`."""
    allocations: int = 0
    stranded: int = 0
    """Requests that wait in a sub-cluster without room for them, while another has some."""
    to_ask: list[str] = field(default_factory=list)
    """Apps that wait although some node has room. Only the answers to `why` show where they wait,
    and until those are among the events, each is a fault."""


@dataclass(slots=True)
class _Request:
    sent: list[Message] = field(default_factory=list)
    may_be_cancelled: bool = False
    accepted: int = 0
    rejected: int = 0
    count: int = 0
    highest_count: int = 0
    """A lowered count withdraws only what still waits, so it is this that bounds allocations."""
    allocated: int = 0
    sizes: list[Amounts] = field(default_factory=list)
    """Each valid size that it was sent with."""
    waits_in: set[str] = field(default_factory=set)
    """The sub-clusters that have said so."""


def check(
    requests: Iterable[Message],
    events: Iterable[Message],
    nodes: Mapping[str, Node],
    *,
    first_seq: int | None = 1,
    alone: bool = True,
    limited: bool = False,
) -> Verdict:
    """`events` must keep the order of each app, as the topic's partitions do.

    `first_seq` is None if the events begin in mid-history. `alone` is false if other apps, whose
    requests and earlier allocations are unknown, use the cluster. `limited` says that something
    besides room, such as a queue's maximum, may make a request wait.
    """
    audit, events = _Audit(nodes, alone), list(events)
    audit.read_requests(requests)
    audit.read_answers(events)
    audit.read_decisions(events, first_seq)
    audit.account(judge_room=alone and not limited)
    return audit.verdict


class _Audit:
    def __init__(self, nodes: Mapping[str, Node], alone: bool) -> None:
        self.verdict = Verdict()
        self._nodes, self._alone = nodes, alone
        self._requests: dict[Key, _Request] = {}
        self._free = {name: Counter(node.capacity) for name, node in nodes.items()}
        self._gpu_holders: dict[tuple[str, int], str] = {}
        self._announced: set[str] = set()
        self._rooms_by_size: dict[object, dict[str, str]] = {}
        self._live: dict[str, tuple[Message, Amounts]] = {}

    def _fault(self, rule: str, message: str) -> None:
        self.verdict.faults.append(Fault(rule, message))

    def read_requests(self, messages: Iterable[Message]) -> None:
        by_app: dict[str, dict[str, _Request]] = defaultdict(dict)
        leased = set()
        for message in messages:
            app, request_id = message.get("app"), message.get("request_id")
            if not isinstance(app, str):
                continue
            if message.get("type") == "request" and isinstance(request_id, str):
                request = self._requests.setdefault((app, request_id), _Request())
                by_app[app][request_id] = request
                request.sent.append(message)
                if (size := _size(message)) is not None:
                    request.sizes.append(size)
                if message.get("lease"):
                    leased.add(app)
            elif message.get("type") == "cancel":
                for name, request in by_app[app].items():
                    request.may_be_cancelled |= request_id in (None, name)
        for app in leased:
            for request in by_app[app].values():
                request.may_be_cancelled = True

    def read_answers(self, events: list[Message]) -> None:
        """In the order of each app: accepted, then allocated, and never more than was asked."""
        for event in events:
            kind, key = event["type"], (event["app"], event.get("request_id", ""))
            request, name = self._requests.get(key), f"{key[0]}/{key[1]}"
            if kind == "waiting" and event.get("sub_cluster"):
                for wait in event["requests"]:
                    if waiting := self._requests.get((event["app"], wait["request_id"])):
                        waiting.waits_in.add(event["sub_cluster"])
            elif request is None:
                if self._alone and kind in ("accepted", "allocated"):
                    self._fault("unrequested", f"{name} was {kind}, and never requested")
            elif kind == "rejected":
                request.rejected += 1
            elif kind == "accepted":
                request.accepted += 1
                request.count = event["count"]
                request.highest_count = max(request.highest_count, request.count)
                asked = [str(message.get("count", 1)) for message in request.sent]
                if str(request.count) not in asked:
                    self._fault("count", f"{name} was accepted with a count that nobody sent")
            elif kind == "allocated":
                request.allocated += len(event["allocations"])
                if not request.accepted:
                    self._fault("order", f"{name} was allocated before it was accepted")
                elif request.allocated > request.highest_count:
                    got = f"{request.allocated} allocations for a count of {request.highest_count}"
                    self._fault("count", f"{name} got {got}")
                if to_amounts(event["resources"]) not in request.sizes:
                    self._fault("size", f"{name} was allocated a size that it did not ask for")

    def read_decisions(self, events: list[Message], first_seq: int | None) -> None:
        """In the order of each sub-cluster: room is only given while it is free."""
        decisions: dict[str, list[Message]] = defaultdict(list)
        for event in events:
            if event.get("seq") is not None and event.get("sub_cluster"):
                decisions[event["sub_cluster"]].append(event)
            elif event["type"] in ("allocated", "released"):
                self._fault("seq", f"an {event['type']} event of {event['app']} has no seq")
        for sub_cluster, ordered in sorted(decisions.items()):
            ordered.sort(key=lambda event: event["seq"])
            expected = ordered[0]["seq"] if first_seq is None else first_seq
            for event in ordered:
                if event["seq"] != expected:
                    what = f"lacks seq {expected}" if event["seq"] > expected else "repeats seq"
                    self._fault("seq", f"{sub_cluster} {what} (at {event['seq']})")
                expected = event["seq"] + 1
                if event["type"] == "allocated":
                    size = to_amounts(event["resources"])
                    for allocation in event["allocations"]:
                        self._allocate(allocation, size, sub_cluster)
                elif event["type"] == "released":
                    for allocation in event["allocations"]:
                        self._release(allocation["id"], (event["app"], event["request_id"]))

    def _allocate(self, allocation: Message, size: Amounts, sub_cluster: str) -> None:
        name, node = allocation["id"], allocation["node"]
        if name in self._announced:
            return self._fault("announced_twice", f"{name} was announced twice")
        self._announced.add(name)
        self.verdict.allocations += 1
        self._live[name] = allocation, size
        if node not in self._nodes or self._nodes[node].sub_cluster != sub_cluster:
            return self._fault("unknown_node", f"{name} is on {node}, not a node of {sub_cluster}")
        free = self._free[node]
        if not fits(size, free):
            room = describe({resource: free[resource] for resource in size})
            self._fault("capacity", f"{name} took {describe(size)} of {node}, which had {room}")
        free.subtract(size)
        return self._take_gpus(allocation, -(-size.get("gpu", 0) // _ONE_GPU))

    def _take_gpus(self, allocation: Message, wanted: int) -> None:
        name, node, gpus = allocation["id"], allocation["node"], allocation.get("gpus", ())
        if len(gpus) != wanted:
            self._fault("gpu", f"{name} asked for {wanted} GPUs, and was told of {len(gpus)}")
        for index in gpus:
            if not 0 <= index * _ONE_GPU < self._nodes[node].capacity.get("gpu", 0):
                self._fault("gpu", f"{name} has GPU {index} of {node}, which has no such device")
            if holder := self._gpu_holders.get((node, index)):
                self._fault("gpu", f"{name} shares GPU {index} of {node} with {holder}")
            self._gpu_holders[node, index] = name

    def _release(self, name: str, key: Key) -> None:
        if name in self._live:
            allocation, size = self._live.pop(name)
            self._free.get(allocation["node"], Counter()).update(size)
            for index in allocation.get("gpus", ()):
                self._gpu_holders.pop((allocation["node"], index), None)
        elif name in self._announced:
            self._fault("ended_twice", f"{name} ended twice")
        elif self._alone or key in self._requests:
            self._fault("ended_unannounced", f"{name} ended before it was announced")

    def account(self, judge_room: bool) -> None:
        for (app, request_id), request in self._requests.items():
            state = _state(request)
            self.verdict.requests[state] += 1
            if state == "unanswered":
                self._fault("unanswered", f"{app}/{request_id} was neither accepted nor rejected")
            elif state == "waiting" and judge_room and request.sizes:
                self._judge_wait(app, request_id, request)

    def _judge_wait(self, app: str, request_id: str, request: _Request) -> None:
        size, allowed = request.sizes[0], request.sent[0].get("sub_clusters")
        rooms = {s: node for s, node in self._rooms(size).items() if not allowed or s in allowed}
        nodes = [node for s, node in rooms.items() if s in (request.waits_in or rooms)]
        if nodes:
            cause = f"{app}/{request_id} waits for {describe(size)}"
            self._fault("waiting", f"{cause}, which is free on {nodes[0]}")
            if not request.waits_in:
                self.verdict.to_ask.append(app)
        elif rooms:
            self.verdict.stranded += 1

    def _rooms(self, size: Amounts) -> dict[str, str]:
        """A node on which the size is free at the end, for each sub-cluster that has one."""
        key = tuple(size.items())
        if key not in self._rooms_by_size:
            self._rooms_by_size[key] = {
                node.sub_cluster: name
                for name, node in self._nodes.items()
                if fits(size, self._free[name])
            }
        return self._rooms_by_size[key]


def _size(message: Message) -> Amounts | None:
    try:
        return to_amounts(message["resources"])
    except (KeyError, ValueError, TypeError, AttributeError):
        return None


def _state(request: _Request) -> str:
    answers = request.accepted + request.rejected
    if answers < len(request.sent):
        return "unanswered"
    if request.accepted and request.allocated >= request.count:
        return "allocated"
    # A rejection that answers no message comes when nodes turn up, and all are too small.
    if not request.accepted or (request.rejected and answers > len(request.sent)):
        return "rejected"
    return "cancelled" if request.may_be_cancelled else "waiting"
