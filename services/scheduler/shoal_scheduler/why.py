"""Why a request waits, read off the same gates, masks and ranks that decide it."""

from collections import Counter
from itertools import takewhile
from typing import Any

from shoal.quantities import describe, describe_amount, describe_duration
from shoal_scheduler.books import Books
from shoal_scheduler.nodes import Node
from shoal_scheduler.preemption import Preemptor
from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import App, Request, turn
from shoal_scheduler.shapes import Shape

MAX_WAITS = 100
MAX_NAMED = 3


def explain(books: Books, preemptor: Preemptor, apps: list[App]) -> dict[str, Any]:
    """The fields of a `waiting` event."""
    requests = sorted((r for app in apps for line in app.lines.values() for r in line), key=turn)
    node_reasons: dict[Shape, tuple[str, str]] = {}
    waits = []
    for request in requests[:MAX_WAITS]:
        cause = _app_limit(books, request.app) or _hold(books, request) or _queue_max(request)
        if cause is None:
            if request.shape not in node_reasons:
                node_reasons[request.shape] = _nodes(books, request.shape)
            cause = node_reasons[request.shape]
        reason, message = cause
        if reason in ("no_room", "queue_max", "in_line"):
            message += _ahead(books, request) + _relief(books, preemptor, request)
        wait = {"request_id": request.id, "count": request.waiting}
        waits.append(wait | {"reason": reason, "message": message})
    return {"requests": waits, "omitted": len(requests) - len(waits)}


def _app_limit(books: Books, app: App) -> tuple[str, str] | None:
    gate = None if app.admitted else books.admission.blocker(app)
    if gate is None:
        return None
    running, limit = books.admission.count(gate)
    who = f"Queue {gate.name}" if isinstance(gate, Queue) else f"User {gate[1]}"
    return "app_limit", (
        f"{who} runs {_some(running, 'app')}, and its limit is {limit}. "
        f"This one is number {books.admission.place_in_line(app) + 1} in line."
    )


def _hold(books: Books, request: Request) -> tuple[str, str] | None:
    if not request.holds:
        return None
    nodes = _names(list(dict.fromkeys(hold.node.name for hold in request.holds)))
    deadlines = [a.ending.deadline or 0 for a in books.warned.values() if a.ending]
    left = max(deadlines, default=0) - books.now
    when = f"within {describe_duration(left)}" if left > 0 else "now"
    return "preempting", (
        f"Room for {len(request.holds)} of them is held on {nodes}. "
        f"What is in the way is being stopped {when}."
    )


def _queue_max(request: Request) -> tuple[str, str] | None:
    amounts = request.shape.amounts
    for queue in request.app.queue.ancestry():
        if not queue.allowed() & request.shape.bit:
            name = next(n for n, room in queue.headroom().items() if amounts.get(n, room) > room)
            most, held = queue.max_share[name], queue.held.get(name, 0)
            also = f", with {describe_amount(name, held)} more held for it" if held else ""
            return "queue_max", (
                f"Queue {queue.name} uses {describe_amount(name, queue.usage.get(name, 0))} of "
                f"its maximum of {describe({name: most})}{also}, "
                f"and this needs {describe_amount(name, amounts[name])} more."
            )
    return None


def _nodes(books: Books, shape: Shape) -> tuple[str, str]:
    size, total = describe(shape.amounts), len(books.nodes.by_name)
    if not total:
        return "no_nodes", "The sub-cluster has no nodes."
    if books.nodes.fitting() & shape.bit:
        return "in_line", f"There is room for {size}, which is being handed out."
    failures = Counter(_failure(node, shape) for node in books.nodes)
    counts = ", ".join(f"{count} {failure}" for failure, count in failures.most_common())
    if books.nodes.possible() & shape.bit:
        return "no_room", f"No node has {size} free. Of {_some(total, 'node')}: {counts}."
    return "no_nodes", f"No open node could hold {size}. Of {_some(total, 'node')}: {counts}."


def _failure(node: Node, shape: Shape) -> str:
    if not node.open:
        return "draining" if node.lost_at is None else "lost"
    if shape.needs_agent and not node.agent:
        return "without an agent"
    wanted = shape.amounts.items()
    if small := [name for name, n in wanted if node.capacity.get(name, 0) < n]:
        return f"with too little {' and '.join(small)} even when empty"
    if full := [name for name, n in wanted if node.room[name] + node.held.get(name, 0) < n]:
        return f"short of free {' and '.join(full)}"
    return "holding room for another request"


def _ahead(books: Books, request: Request) -> str:
    """Who is served first when room appears: from the top, or from the limit that binds, down."""
    bit, ahead = request.shape.bit, []
    for member in reversed(list(takewhile(lambda m: m.wanted & bit, request.app.lineage()))):
        if queue := member.parent:
            mine = queue.rank(member, request, member.usage)
            rivals = (c for c in queue.contenders() if c is not member and c.wanted & bit)
            ranks = sorted(queue.rank(rival, rival.assign(bit), rival.usage) for rival in rivals)
            ahead += [
                f"{'queue' if isinstance(rank[-1], Queue) else 'app'} {rank[-1].name}"
                for rank in ranks
                if rank < mine
            ]
    line = request.app.lines[request.shape]
    ahead += [f"request {other.id}" for other in line[: line.index(request)]]
    return f" Ahead of it: {_names(ahead)}." if ahead else ""


def _relief(books: Books, preemptor: Preemptor, request: Request) -> str:
    times = [preemptor.due_at(member) for member in (request.app.queue, request.app)]
    due = min((time for time in times if time is not None), default=None)
    if due is None:
        return ""
    if due > books.now:
        return (
            f" It is short of its share, and may preempt in {describe_duration(due - books.now)}."
        )
    return " It is short of its share, but nothing that may be preempted would make room."


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def _names(names: list[str]) -> str:
    more = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
