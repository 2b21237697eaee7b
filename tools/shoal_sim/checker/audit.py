"""Reads a run's messages in order, and accounts for every request."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from shoal.quantities import describe, to_amounts
from shoal_sim.checker.floor import Floor, Held, Node
from shoal_sim.checker.gangs import Gang
from shoal_sim.checker.terms import Message, Terms, counts_in, has_delay, read_terms, size_of

Key = tuple[str, str]
"""An app and a request id."""

_ROUNDING = 1e-6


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
    terms: Terms | None = None
    """Those of the first message that was accepted."""
    since: float = 0
    gang: Gang | None = None
    waits_in: dict[str, bool] = field(default_factory=dict)
    """The sub-clusters that have said so, and whether each blames a reservation."""


def check(
    requests: Iterable[Message],
    events: Iterable[Message],
    nodes: Mapping[str, Node],
    *,
    first_seq: int | None = 1,
    alone: bool = True,
    limited: bool = False,
    stop_takes: float = 0,
    now: float | None = None,
) -> Verdict:
    """`events` must keep the order of each app, as the topic's partitions do.

    `first_seq` is None if the events begin in mid-history. `alone` is false if other apps, whose
    requests and earlier allocations are unknown, use the cluster. `limited` says that something
    besides room, such as a queue's maximum, may make a request wait. Opportunistic work has
    `stop_takes` seconds to yield. The run ended at `now`, or else with its last event.
    """
    audit, events = _Audit(nodes, alone, stop_takes), list(events)
    audit.read_requests(requests)
    audit.read_answers(events)
    audit.read_decisions(events, first_seq)
    last = max((event["time"] for event in events), default=0)
    audit.account(alone and not limited, last if now is None else now)
    return audit.verdict


class _Audit:
    def __init__(self, nodes: Mapping[str, Node], alone: bool, stop_takes: float) -> None:
        self.verdict = Verdict()
        self._alone, self._stop_takes = alone, stop_takes
        self._requests: dict[Key, _Request] = {}
        by_sub_cluster: dict[str, dict[str, Node]] = defaultdict(dict)
        for name, node in nodes.items():
            by_sub_cluster[node.sub_cluster][name] = node
        self._floors = {name: Floor(own) for name, own in by_sub_cluster.items()}
        self._announced: set[str] = set()
        self._live: dict[str, tuple[Floor, Held] | None] = {}
        """None on an unknown node."""
        self._places: dict[object, dict[str, str]] = {}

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
                        blamed = "reserved for request" in wait.get("message", "")
                        waiting.waits_in[event["sub_cluster"]] = blamed
            elif request is None:
                if self._alone and kind in ("accepted", "allocated"):
                    self._fault("unrequested", f"{name} was {kind}, and never requested")
            elif kind == "rejected":
                request.rejected += 1
            elif kind == "accepted":
                if not request.accepted:
                    self._accept(name, request, event["time"])
                request.accepted += 1
                request.count = event["count"]
                request.highest_count = max(request.highest_count, request.count)
                asked = [str(message.get("count", 1)) for message in request.sent]
                if str(request.count) not in asked:
                    self._fault("count", f"{name} was accepted with a count that nobody sent")
                if request.terms and request.terms.gang:
                    request.gang = request.gang or Gang(request.terms)
                    request.gang.asked(request.count)
            elif kind == "allocated":
                request.allocated += len(event["allocations"])
                if not request.accepted:
                    self._fault("order", f"{name} was allocated before it was accepted")
                elif request.allocated > request.highest_count:
                    got = f"{request.allocated} allocations for a count of {request.highest_count}"
                    self._fault("count", f"{name} got {got}")
                if request.terms:
                    self._judge_grant(name, request.terms, event)

    def _accept(self, name: str, request: _Request, time: float) -> None:
        request.since = time
        request.terms = read_terms(request.sent[min(request.rejected, len(request.sent) - 1)])
        if request.terms is None:
            self._fault("unreadable", f"{name} was accepted, and makes no sense to the checker")

    def _judge_grant(self, name: str, terms: Terms, event: Message) -> None:
        if size_of(to_amounts(event["resources"])) not in {terms.size, *terms.members}:
            self._fault("size", f"{name} was allocated a size that it did not ask for")
        if terms.sub_clusters and event.get("sub_cluster") not in terms.sub_clusters:
            self._fault("constraint", f"{name} was served by a sub-cluster that it did not name")
        kind = event.get("execution_type", "guaranteed")
        swapped = (kind == "opportunistic") != terms.opportunistic
        if swapped and (terms.enforced or not terms.opportunistic):
            self._fault("execution_type", f"{name} was granted as {kind}")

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
            floor = self._floors.setdefault(sub_cluster, Floor({}))
            for time, instant in groupby(ordered, key=lambda event: event["time"]):
                self._require_yielded(floor, time - self._stop_takes - _ROUNDING)
                self._read_instant(instant, floor)
            self._require_yielded(floor, math.inf)

    def _require_yielded(self, floor: Floor, before: float) -> None:
        for node in [node for node, since in floor.overfilled.items() if since < before]:
            del floor.overfilled[node]
            self._fault("opportunistic", f"{node} is overfilled, as too little yielded")

    def _read_instant(self, events: Iterable[Message], floor: Floor) -> None:
        gangs: dict[Key, Gang] = {}
        for event in events:
            kind, key = event["type"], (event["app"], event.get("request_id", ""))
            request = self._requests.get(key)
            if request and request.gang:
                gangs[key] = request.gang
                request.gang.read(event, floor.labels)
            for allocation in event.get("allocations", ()):
                if kind == "allocated":
                    self._allocate(allocation, event, request, floor)
                elif kind == "promoted":
                    self._promote(allocation["id"])
                elif kind == "released":
                    self._release(allocation["id"], key)
        for (app, request_id), gang in gangs.items():
            for cause in gang.faults():
                self._fault("gang", f"{app}/{request_id} {cause}")

    def _allocate(
        self, allocation: Message, event: Message, request: _Request | None, floor: Floor
    ) -> None:
        name, node = allocation["id"], allocation["node"]
        if name in self._announced:
            self._fault("announced_twice", f"{name} was announced twice")
            return
        self._announced.add(name)
        self.verdict.allocations += 1
        self._live[name] = None
        if node not in floor.labels:
            self._fault("unknown_node", f"{name} is on {node}, not in {event['sub_cluster']}")
            return
        held = Held(
            node,
            to_amounts(event["resources"]),
            tuple(allocation.get("gpus", ())),
            terms=(request and request.terms) or Terms(),
            guaranteed=event.get("execution_type") != "opportunistic",
        )
        self._live[name] = floor, held
        waited = max(0, event["time"] - request.since + _ROUNDING) if request else 0
        for rule, cause in floor.add(held, waited, event["time"]):
            self._fault(rule, f"{name} {cause}")

    def _promote(self, name: str) -> None:
        if (place := self._live.get(name)) and not place[1].guaranteed:
            for rule, cause in place[0].promote(place[1]):
                self._fault(rule, f"{name}, when promoted, {cause}")
        elif self._alone:
            self._fault("execution_type", f"{name} was promoted, and was not opportunistic")

    def _release(self, name: str, key: Key) -> None:
        if name in self._live:
            if place := self._live.pop(name):
                place[0].remove(place[1])
        elif name in self._announced:
            self._fault("ended_twice", f"{name} ended twice")
        elif self._alone or key in self._requests:
            self._fault("ended_unannounced", f"{name} ended before it was announced")

    def account(self, judge_room: bool, now: float) -> None:
        places: dict[Key, dict[str, str]] = {}
        for key, request in self._requests.items():
            state = _state(request)
            self.verdict.requests[state] += 1
            if state == "unanswered":
                self._fault("unanswered", f"{key[0]}/{key[1]} was neither accepted nor rejected")
            elif state == "waiting" and judge_room and request.terms:
                places[key] = self._places_for(request, request.terms, now - request.since)
        # Room may be kept only in a sub-cluster that has none for some other waiting request.
        short = {name for found in places.values() for name in self._floors if name not in found}
        for key, found in places.items():
            self._judge_wait(key, found, short)

    def _judge_wait(self, key: Key, places: Mapping[str, str], short: set[str]) -> None:
        request = self._requests[key]
        own = [name for name in places if name in (request.waits_in or places)]
        idle = [name for name in own if not (request.waits_in.get(name) and name in short)]
        if idle and request.terms:
            cause = f"{key[0]}/{key[1]} waits for {describe(dict(request.terms.size))}"
            self._fault("waiting", f"{cause}, and has a place on {places[idle[0]]}")
            if not request.waits_in:
                self.verdict.to_ask.append(key[0])
        elif places and not own:
            self.verdict.stranded += 1

    def _places_for(self, request: _Request, terms: Terms, waited: float) -> dict[str, str]:
        """For each sub-cluster in which the request could go on now, one of the nodes."""
        running = request.gang.running if request.gang else None
        if terms.needs_agent or (request.gang and request.allocated and not running):
            return {}
        needed = Counter([terms.size]) if running else terms.least(request.count)
        counts_tags = terms.tags or any(counts_in(terms.rule))
        # Packing such a gang is a search, which a scheduler need not carry to its end.
        if len(needed) > 1 or (counts_tags and needed.total() > 1):
            return {}
        ((size, count),) = needed.items()
        alike = terms if counts_tags else replace(terms, app="")
        home = request.gang.home if request.gang else None
        key = alike, size, count, home, waited if has_delay(terms.rule) else 0
        if key not in self._places:
            self._places[key] = {
                name: node
                for name, floor in self._floors.items()
                if name in (terms.sub_clusters or self._floors)
                and (home is None or home[0] == name)
                and (node := floor.place_for(terms, dict(size), count, waited, home and home[1]))
            }
        return self._places[key]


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
