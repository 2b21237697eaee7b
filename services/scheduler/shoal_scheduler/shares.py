"""Fair shares: each queue's share is divided among its children, one resource at a time.

Minimums come first, scaled down if there is too little for them. The rest goes by weight, up to
what each child can use, and what is still left goes to children of weight zero. Allocation does
not read shares, since ranking arrives at them by itself; preemption and people do.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from shoal.quantities import Amounts
from shoal_scheduler.books import Books
from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import App, Schedulable
from shoal_scheduler.shapes import Shape, add

# Shares are divided in parts this much finer than an amount and rounded once at the end, so that
# two thirds of three fifths of 10 is 4.
_FINE = 1 << 20
_ROUNDING = 64
_WEIGHT_PARTS = 10**9

Shares = dict[Schedulable, Amounts]
Extra = dict[tuple[str, ...], Amounts]
"""What waits, by the resources that it takes together."""


class Claim(NamedTuple):
    weight: int
    least: int
    most: int


def fill(total: int, claims: Sequence[Claim]) -> list[int]:
    """Raise one level until the total is used, giving each `weight * level` within its bounds."""
    fixed, rising = sum(claim.least for claim in claims), 0
    bends = sorted(
        ((bound << 160) // claim.weight, sign, bound, claim.weight)
        for claim in claims
        if claim.weight and claim.least < claim.most
        for sign, bound in ((-1, claim.least), (+1, claim.most))
    )
    for _, sign, bound, weight in bends:
        if rising * bound >= (total - fixed) * weight:
            break
        fixed += sign * bound
        rising -= sign * weight
    else:
        return [claim.most if claim.weight else claim.least for claim in claims]
    rest = total - fixed if rising else 0
    return [min(c.most, max(c.least, c.weight * rest // (rising or 1))) for c in claims]


def divide(total: int, claims: Sequence[Claim], *, in_order: bool = False) -> list[int]:
    """Shares that never add up to more than the total. A minimum counts only up to `most`."""
    leasts = [min(claim.least, claim.most) for claim in claims]
    if sum(leasts) >= total:
        return fill(total, [Claim(c.least, 0, n) for c, n in zip(claims, leasts, strict=True)])
    if in_order:
        shares, rest = [], total - sum(leasts)
        for claim, least in zip(claims, leasts, strict=True):
            shares.append(min(claim.most, least + rest))
            rest -= shares[-1] - least
        return shares
    shares = fill(total, [c._replace(least=n) for c, n in zip(claims, leasts, strict=True)])
    if all(claim.weight for claim in claims):
        return shares
    spare = [Claim(int(not c.weight), n, c.most) for c, n in zip(claims, shares, strict=True)]
    return fill(total, spare)


def fair_shares(books: Books, *, of_apps: bool = False) -> Shares:
    """What each is owed now: no more than it can use."""
    usable: Shares = {}
    _find_usable(books, books.root, books.nodes.possible(), usable, of_apps)
    shares = _spread(books, lambda member, name: usable[member].get(name, 0), usable)
    for member, share in shares.items():
        member.fair_share = share
    return shares


def steady_shares(books: Books) -> Shares:
    """What each queue would be owed if all wanted everything."""
    return _spread(books, _bound(books), dict.fromkeys(books.root.subtree()))


def active_shares(books: Books) -> Shares:
    """What each would be owed if it, and all others that run apps, wanted everything."""
    queues = [queue for queue in books.root.subtree() if queue.running_apps or not queue.parent]
    apps = [app for queue in queues for app in queue.apps if app.admitted]
    return _spread(books, _bound(books), dict.fromkeys([*queues, *apps]))


def _bound(books: Books) -> Callable[[Schedulable, str], int]:
    return lambda member, name: member.max_share.get(name, books.nodes.capacity[name])


def _spread(
    books: Books, most: Callable[[Schedulable, str], int], members: Mapping[Schedulable, object]
) -> Shares:
    root, capacity = books.root, books.nodes.capacity
    fine: Shares = {
        root: {n: min(total, root.max_share.get(n, total)) * _FINE for n, total in capacity.items()}
    }
    for queue in root.subtree():
        children = [child for child in (*queue.queues.values(), *queue.apps) if child in members]
        if not children:
            continue
        in_order = queue.policy == "fifo"
        if in_order:
            children.sort(key=_turn_under_fifo)
        weights = [max(round(c.weight * _WEIGHT_PARTS), int(c.weight > 0)) for c in children]
        fine |= {child: {} for child in children}
        for name, total in fine[queue].items():
            claims = [
                Claim(weight, child.min_share.get(name, 0) * _FINE, most(child, name) * _FINE)
                for child, weight in zip(children, weights, strict=True)
            ]
            for child, share in zip(
                children, divide(total, claims, in_order=in_order), strict=True
            ):
                fine[child][name] = share
    return {
        member: {name: (amount + _ROUNDING) // _FINE for name, amount in share.items()}
        for member, share in fine.items()
    }


def _turn_under_fifo(member: Schedulable) -> tuple[int, int]:
    # What runs counts too, or an app would lose its place by being served.
    requests = member.requests.values() if isinstance(member, App) else ()
    return -max((request.priority for request in requests), default=0), member.seniority


def _find_usable(books: Books, queue: Queue, possible: int, usable: Shares, of_apps: bool) -> Extra:
    """Record what the queue and all below it could use, and return the part that waits."""
    possible &= books.shapes.within(queue.max_share)
    extra = _extra(queue.waiting, possible)
    for child in queue.queues.values():
        for resources, amounts in _find_usable(books, child, possible, usable, of_apps).items():
            add(extra.setdefault(resources, {}), amounts)
    # Work that one limit holds back cannot use its other resources either.
    for name, most in queue.max_share.items():
        asked = sum(amounts.get(name, 0) for amounts in extra.values())
        room = max(most - queue.usage.get(name, 0), 0)
        if asked > room:
            for resources, amounts in extra.items():
                if name in resources:
                    extra[resources] = {n: -(-a * room // asked) for n, a in amounts.items()}
    total = _total(queue.usage, extra)
    usable[queue] = {name: min(n, queue.max_share.get(name, n)) for name, n in total.items()}
    for app in queue.apps if of_apps or queue.queues else ():
        if app.admitted:
            usable[app] = _total(app.usage, _extra(app.waiting(), possible))
    return extra


def _extra(waiting: Mapping[Shape, int], possible: int) -> Extra:
    extra: Extra = {}
    for shape, count in waiting.items():
        if shape.bit & possible:
            add(extra.setdefault(shape.kind.resources, {}), shape.amounts, count)
    return extra


def _total(usage: Amounts, extra: Extra) -> Amounts:
    total = dict(usage)
    for amounts in extra.values():
        add(total, amounts)
    return total
