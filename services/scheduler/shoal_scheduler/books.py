"""A sub-cluster's books: every way in which requests, allocations and holds come and go.

An allocation runs, may be warned and then reprieved, is stopped, and is finished once nothing
runs in it. Only then is its room free. Whoever decides these moves makes them through here.
"""

from dataclasses import dataclass, field

from sortedcontainers import SortedList

from shoal.config.model import Config
from shoal.wire.nodes import Grant, Revoke
from shoal.wire.routing import Add
from shoal_scheduler.admission import Admission, gates
from shoal_scheduler.announcer import Announcer
from shoal_scheduler.hierarchy import Hierarchy
from shoal_scheduler.metering import Meter, Meters
from shoal_scheduler.nodes import Node, NodeIndex
from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import Allocation, App, Ending, Hold, Request
from shoal_scheduler.shapes import Shapes, add


@dataclass(slots=True)
class Touched:
    """What a step has changed. None stands for what is gone."""

    nodes: dict[str, Node | None] = field(default_factory=dict)
    apps: dict[int, App | None] = field(default_factory=dict)
    requests: dict[int, Request | None] = field(default_factory=dict)
    allocations: dict[int, Allocation | None] = field(default_factory=dict)
    holds: dict[int, Hold | None] = field(default_factory=dict)
    meters: dict[Meter, None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.nodes or self.apps or self.requests or self.allocations or self.holds)


class Books:
    def __init__(self, config: Config, announcer: Announcer) -> None:
        self.config = config
        self.announcer = announcer
        self.now = 0.0
        self.shapes = Shapes()
        self.nodes = NodeIndex(self.shapes)
        self.hierarchy = Hierarchy(config, self.shapes, self.nodes.capacity, {})
        self.root = self.hierarchy.root
        self.admission = Admission(config)
        self.meters = Meters()
        self.apps: dict[tuple[str, str], list[App]] = {}
        """By tenant and name: one for each leaf in which the app has requests."""
        self.allocations: dict[int, Allocation] = {}
        self.warned: dict[int, Allocation] = {}
        self.holds: dict[int, Hold] = {}
        self.expiries: SortedList[tuple[float, int]] = SortedList()
        self.seen: dict[int, int] = {}
        """By router partition, the number of its last `Add`."""
        self.last_allocation = 0
        self.last_number = 0
        """Of an app, a request or a hold."""
        self.touched = Touched()

    def configure(self, config: Config) -> None:
        self.config = self.admission.config = config
        self.hierarchy.configure(config)
        self._touch_apps(self.admission.reopen())

    # Apps and requests

    def request(self, tenant: str, name: str, request_id: str) -> Request | None:
        for app in self.apps.get((tenant, name), ()):
            if request := app.requests.get(request_id):
                return request
        return None

    def add(self, message: Add) -> None:
        request = self.request(message.tenant, message.app, message.request_id)
        if request is None:
            queue = self.hierarchy.queue(message.queue)
            app = self.app_in(queue, message.tenant, message.app)
            if app is None:
                app = App(message.tenant, message.app, queue, message.user, self._next(), self.now)
                self.enter_app(app, admitted=False)
            request = app.requests[message.request_id] = Request(
                number=self._next(),
                id=message.request_id,
                app=app,
                shape=self.shapes.get(message.amounts, message.needs_agent),
                user=message.user,
                priority=message.priority,
                duration=message.duration,
                meter=self.meters.get(app.tenant, queue.name, message.user),
            )
        self.set_waiting(request, request.waiting + message.count)

    def app_in(self, queue: Queue, tenant: str, name: str) -> App | None:
        return next((app for app in self.apps.get((tenant, name), ()) if app.queue is queue), None)

    def enter_app(self, app: App, *, admitted: bool) -> None:
        self.apps.setdefault((app.tenant, app.name), []).append(app)
        app.queue.apps[app] = None
        if admitted:
            self.admission.admit(app)
        else:
            self.admission.arrive(app)
        self.touched.apps[app.number] = app

    def set_waiting(self, request: Request, count: int) -> None:
        if count and not request.waiting:
            request.shape = self.shapes.get(request.shape.amounts, request.shape.needs_agent)
        while len(request.holds) > count:
            self.drop_hold(request.holds[-1])
        request.app.set_waiting(request, count)
        request.app.changed()
        self.touched.requests[request.number] = request
        self._close_if_done(request)

    def move(self, app: App, queue: Queue) -> None:
        """Carry an app's requests over to another leaf, with all that they hold."""
        target = self.app_in(queue, app.tenant, app.name)
        if target is None:
            target = App(app.tenant, app.name, queue, app.user, self._next(), app.start_time)
            self.enter_app(target, admitted=app.admitted)
        elif app.admitted and not target.admitted:
            self.admission.leave(target)
            self.admission.admit(target)
            self.touched.apps[target.number] = target
        self.announcer.flush()
        for request in list(app.requests.values()):
            while request.holds:
                self.drop_hold(request.holds[-1])
            waiting = request.waiting
            app.set_waiting(request, 0)
            self._charge_queues(request, -1)
            request.app = target
            request.meter = self.meters.get(app.tenant, queue.name, request.user)
            target.requests[request.id] = app.requests.pop(request.id)
            self._charge_queues(request, +1)
            self.set_waiting(request, waiting)
        app.changed()
        self._close_app(app)

    def _charge_queues(self, request: Request, sign: int) -> None:
        amounts, count = request.shape.amounts, len(request.allocations)
        leaving = sum(1 for allocation in request.allocations.values() if allocation.ending)
        request.app.charge(amounts, sign * count)
        for member in request.app.lineage():
            add(member.leaving, amounts, sign * leaving)
        self._meter(request, sign * count)

    def _close_if_done(self, request: Request) -> None:
        if request.waiting or request.allocations:
            return
        del request.app.requests[request.id]
        self.touched.requests[request.number] = None
        if not request.app.requests:
            self._close_app(request.app)

    def _close_app(self, app: App) -> None:
        key = (app.tenant, app.name)
        self.apps[key].remove(app)
        if not self.apps[key]:
            del self.apps[key]
        del app.queue.apps[app]
        self.touched.apps[app.number] = None
        self.admission.leave(app)
        self._touch_apps(self.admission.reopen(gates(app)))
        self.hierarchy.prune(app.queue)

    def _touch_apps(self, apps: list[App]) -> None:
        self.touched.apps.update((app.number, app) for app in apps)

    def _next(self) -> int:
        self.last_number += 1
        return self.last_number

    # Allocations

    def allocate(self, request: Request, node: Node) -> None:
        amounts, app = request.shape.amounts, request.app
        gpus = node.idle_gpus(amounts["gpu"] // 1000) if "gpu" in amounts else ()
        self.last_allocation += 1
        allocation = Allocation(self.last_allocation, request, node, self.now, gpus)
        self.enter_allocation(allocation)
        self._meter(request, +1)
        self.set_waiting(request, request.waiting - 1)
        self.touched.allocations[allocation.number] = allocation
        self.announcer.announce("allocated", allocation)
        if node.incarnation is not None:
            grant = Grant(
                incarnation=node.incarnation,
                allocation=self.announcer.id_of(allocation),
                tenant=app.tenant,
                app=app.name,
                amounts=amounts,
                gpus=list(gpus),
            )
            self.announcer.out.command(node.name, grant)

    def enter_allocation(self, allocation: Allocation) -> None:
        number, request, node = allocation.number, allocation.request, allocation.node
        self.allocations[number] = request.allocations[number] = allocation
        node.allocations[number] = allocation
        node.busy_gpus.update(allocation.gpus)
        self._occupy(allocation, +1)
        if request.duration is not None:
            self.expiries.add((allocation.started + request.duration, number))

    def set_ending(self, allocation: Allocation, ending: Ending | None) -> None:
        """Says nothing and journals nothing, so that preemption can try a plan out."""
        if sign := (ending is not None) - (allocation.ending is not None):
            amounts = allocation.request.shape.amounts
            add(allocation.node.leaving, amounts, sign)
            for member in allocation.request.app.lineage():
                add(member.leaving, amounts, sign)
        allocation.ending = ending
        if ending and ending.deadline is not None:
            self.warned[allocation.number] = allocation
        else:
            self.warned.pop(allocation.number, None)

    def warn(self, allocation: Allocation, reason: str, deadline: float) -> None:
        self.set_ending(allocation, Ending(reason, deadline))
        self.touched.allocations[allocation.number] = allocation
        self.announcer.announce("preempting", allocation, deadline=deadline, reason=reason)

    def reprieve(self, allocation: Allocation) -> None:
        self.set_ending(allocation, None)
        self.touched.allocations[allocation.number] = allocation
        self.announcer.announce("reprieved", allocation)

    def stop(self, allocation: Allocation, reason: str) -> None:
        """End it now or, on a node with an agent, once the agent confirms the stop."""
        node = allocation.node
        if node.incarnation is None:
            self.finish(allocation, reason)
        elif not is_stopping(allocation):
            self.set_ending(allocation, Ending(reason, None))
            self.touched.allocations[allocation.number] = allocation
            name = self.announcer.id_of(allocation)
            revoke = Revoke(incarnation=node.incarnation, allocation=name, reason=reason)
            self.announcer.out.command(node.name, revoke)

    def finish(self, allocation: Allocation, reason: str) -> None:
        """Free its room. One that was already stopping keeps the reason that it had."""
        number, request, node = allocation.number, allocation.request, allocation.node
        if allocation.ending:
            reason = allocation.ending.reason if is_stopping(allocation) else reason
            self.set_ending(allocation, None)
        del self.allocations[number], request.allocations[number], node.allocations[number]
        node.busy_gpus.difference_update(allocation.gpus)
        self._occupy(allocation, -1)
        self._meter(request, -1)
        if request.duration is not None:
            self.expiries.discard((allocation.started + request.duration, number))
        request.app.changed()
        self.touched.allocations[number] = None
        self.announcer.announce("released", allocation, reason=reason)
        self._close_if_done(request)

    def _occupy(self, allocation: Allocation, sign: int) -> None:
        amounts = allocation.request.shape.amounts
        add(allocation.node.room, amounts, -sign)
        self.nodes.update(allocation.node)
        allocation.request.app.charge(amounts, sign)

    def _meter(self, request: Request, sign: int) -> None:
        meter = request.meter
        meter.change(request.shape.amounts, sign, self.now)
        self.touched.meters[meter] = self.meters.unreported[meter] = None

    # Holds

    def hold(self, request: Request, node: Node) -> None:
        self.enter_hold(Hold(self._next(), request, node))

    def enter_hold(self, hold: Hold) -> None:
        self.holds[hold.number] = self.touched.holds[hold.number] = hold
        hold.request.holds.append(hold)
        self._reserve(hold, +1)

    def drop_hold(self, hold: Hold) -> None:
        del self.holds[hold.number]
        self.touched.holds[hold.number] = None
        hold.request.holds.remove(hold)
        self._reserve(hold, -1)

    def _reserve(self, hold: Hold, sign: int) -> None:
        amounts = hold.request.shape.amounts
        add(hold.node.held, amounts, sign)
        add(hold.node.room, amounts, -sign)
        self.nodes.update(hold.node)
        for member in hold.request.app.lineage():
            add(member.held, amounts, sign)
        hold.request.app.changed()


def is_stopping(allocation: Allocation) -> bool:
    return allocation.ending is not None and allocation.ending.deadline is None


def is_being_preempted(allocation: Allocation) -> bool:
    """Whether it is warned, on behalf of another request."""
    ending = allocation.ending
    return ending is not None and ending.deadline is not None and ending.reason == "preempted"
