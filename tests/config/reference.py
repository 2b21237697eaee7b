"""Slow, plain models of shares and holdings, in which each of Shoal's departures is a switch.

With no switch on, a model must give YARN's recorded numbers, and with all of them Shoal's. The
switches that move a number on the way are why it differs. Nothing here uses the scheduler's code.
"""

import math
from collections import Counter

from tests.config.oracle import UNITS

RESOURCES = tuple(UNITS)
SHARE_RULES = (
    "every resource",
    "root's maximum",
    "scaled minimums",
    "usable demand",
    "weight zero",
)
HOLDING_RULES = ("whole minimum", "next allocation", "first fit")


class Model:
    """Over one side's queues and placed apps."""

    def __init__(self, trial, answer):
        self.capacity, self.queues = trial.capacity, answer["queues"]
        self.nodes = [group for group in trial.case["nodes"] for _ in range(group["count"])]
        self.apps = {
            name: trial.asks[name] | app
            for name, app in sorted(answer["apps"].items())
            if app.get("runnable")
        }
        self.children = {name: [] for name in self.queues}
        for name in sorted(self.queues.keys() - {"root"}):
            self.children[name.rpartition(".")[0]].append(name)
        for name, app in self.apps.items():
            self.children[app["queue"]].append(name)

    def most(self, queue, resource):
        most = self.queues[queue]["max"][resource]
        return math.inf if most is None else most

    def apps_under(self, member):
        if member in self.apps:
            return [member]
        return [app for child in self.children[member] for app in self.apps_under(child)]

    def shares(self, rules, *, steady):
        """By queue and resource."""
        shares = {}
        for r in RESOURCES:
            bound = self.most("root", r) if "root's maximum" in rules else math.inf
            shares["root", r] = min(self.capacity[r], bound)
            for name in sorted(self.queues):
                children = [child for child in self.children[name] if child in self.queues]
                divided = r == "memory_mb" or self.queues[name]["policy"] == "drf"
                claims = [self._claim(child, r, rules, steady) for child in children]
                if self.queues[name]["policy"] == "fifo":
                    parts = self._oldest_first(shares[name, r], children, claims)
                else:
                    parts = _divide(shares[name, r], claims, rules)
                for child, part in zip(children, parts, strict=True):
                    shares[child, r] = part if divided or "every resource" in rules else 0
        return shares

    def _oldest_first(self, total, children, claims):
        parts = dict.fromkeys(children, 0)
        for child in sorted(children, key=lambda child: min(self.apps_under(child), default="~")):
            parts[child] = min(claims[children.index(child)][2], total - sum(parts.values()))
        return list(parts.values())

    def _claim(self, name, resource, rules, steady):
        most = self.most(name, resource)
        if not steady and not self.apps_under(name):
            most = 0
        elif not steady and "usable demand" in rules:
            most = self._usable(name)[resource]
        return max(self.queues[name]["weight"], 0), self.queues[name]["min"][resource], most

    def _usable(self, name):
        held = self._total({app: self.apps[app]["containers"] for app in self.apps_under(name)})
        more = self._total(self._waiting(name))
        return {r: held[r] + more[r] for r in RESOURCES}

    def _waiting(self, name):
        """How many more each app could take, in proportion where a maximum holds them back."""
        if app := self.apps.get(name):
            return {name: 0 if app.get("ask_refused") else app["count"] - app["containers"]}
        waiting = {
            app: count
            for child in self.children[name]
            for app, count in self._waiting(child).items()
            if all(self.apps[app][r] <= self.most(name, r) for r in RESOURCES)
        }
        held = self._total({app: self.apps[app]["containers"] for app in self.apps_under(name)})
        for r in RESOURCES:
            if (asked := self._total(waiting)[r]) > (room := self.most(name, r) - held[r]):
                waiting = {app: count * room / asked for app, count in waiting.items()}
        return waiting

    def _total(self, counts):
        return {r: sum(self.apps[app][r] * n for app, n in counts.items()) for r in RESOURCES}

    def holdings(self, rules):
        """Containers by app, handed out one at a time."""
        self._held = Counter()
        self._usage = {member: Counter() for member in (*self.queues, *self.apps)}
        rooms = [{r: node[r] for r in RESOURCES} for node in self.nodes]
        offers = [rooms] if "first fit" in rules else [[room] for room in rooms]
        while sum(self._grant(offer, rules) for offer in offers):
            pass
        return self._held

    def _grant(self, rooms, rules):
        if (name := self._next("root", rooms, rules)) is None:
            return False
        app, self._held[name] = self.apps[name], self._held[name] + 1
        room = next(room for room in rooms if _fits(app, room))
        for r in RESOURCES:
            room[r] -= app[r]
            for member in (name, *_lineage(app["queue"])):
                self._usage[member][r] += app[r]
        return True

    def _next(self, member, rooms, rules):
        if app := self.apps.get(member):
            wants = self._held[member] < app["count"] and not app.get("ask_refused")
            allowed = all(
                self._usage[queue][r] + app[r] <= self.most(queue, r)
                for queue in _lineage(app["queue"])
                for r in RESOURCES
            )
            return member if wants and allowed and any(_fits(app, n) for n in rooms) else None
        ranked = [
            (self._rank(self.queues[member]["policy"], child, self.apps[name], rules), child, name)
            for child in self.children[member]
            if (name := self._next(child, rooms, rules))
        ]
        return min(ranked)[-1] if ranked else None

    def _rank(self, policy, member, app, rules):
        if policy == "fifo":
            return ()
        usage = self._usage[member]
        own = self.queues.get(member) or {"weight": 1, "min": dict.fromkeys(RESOURCES, 0)}
        # Of two resources that are equally dominant, YARN takes memory and Shoal takes CPU.
        judged, ties = (app, RESOURCES[::-1]) if "next allocation" in rules else (usage, RESOURCES)
        order = sorted(ties, key=lambda r: -judged[r] / self.capacity[r])
        if policy == "fair":
            order = ["memory_mb"]
        least = own["min"]
        counted = [r for r in order[:1] if least[r]]
        if "whole minimum" in rules:
            counted = counted or [r for r in RESOURCES if least[r] and app[r]]
        if counted and usage[counted[0]] < (owed := least[counted[0]]):
            if policy == "fair" and "whole minimum" not in rules:
                asked = self._total({a: self.apps[a]["count"] for a in self.apps_under(member)})
                owed = min(owed, asked["memory_mb"])
            return 0, usage[counted[0]] / owed
        # Rounding settles exact ties, so each side's arithmetic is kept.
        if "next allocation" in rules:
            unit = UNITS[order[0]][1]
            parts = [usage[order[0]] * unit * (1 / (self.capacity[order[0]] * unit))]
        else:
            parts = [usage[r] / (1 if policy == "fair" else self.capacity[r]) for r in order]
        return (1, *(p / own["weight"] for p in parts)) if own["weight"] > 0 else (2, *parts)


def _lineage(queue):
    levels = queue.split(".")
    return [".".join(levels[: n + 1]) for n in range(len(levels))]


def _fits(app, room):
    return all(app[r] <= room[r] for r in RESOURCES)


def _divide(total, claims, rules):
    """Each claim is a weight, a minimum and a maximum."""
    floors = [min(least, most) for _, least, most in claims]
    if sum(floors) > total and "scaled minimums" in rules:
        return _fill(total, [(c[1], 0, floor) for c, floor in zip(claims, floors, strict=True)])
    shares = _fill(total, [(c[0], floor, c[2]) for c, floor in zip(claims, floors, strict=True)])
    if "weight zero" in rules:
        spare = [(int(not c[0]), share, c[2]) for c, share in zip(claims, shares, strict=True)]
        return _fill(total, spare)
    return shares


def _fill(total, claims):
    def at(level):
        return [min(max(weight * level, least), most) for weight, least, most in claims]

    low, high = 0, 2.0**36
    for _ in range(64 if claims else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(at(middle)) < total else (low, middle)
    return at(high)
