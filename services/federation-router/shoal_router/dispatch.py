"""Brings what the sub-clusters were given into line with what each request wants.

Only differences are sent, and only what a scheduler says has come back is given out again. So
whatever the delays, the sub-clusters never hold more than the highest count that was asked for.
"""

from shoal.config.tree import QueueTree
from shoal.control import Control
from shoal.core import Observed, Outbox
from shoal.topics import Layout, Topic
from shoal.wire.routing import (
    Add,
    AgentNode,
    AgentShapes,
    Ended,
    EndRequest,
    Returned,
    TakeBack,
    ToScheduler,
)
from shoal_router import choice
from shoal_router.atlas import Atlas
from shoal_router.fleet import SubClusterResolver, static_shapes
from shoal_router.ledger import Ledger
from shoal_router.loads import Gauge
from shoal_router.maximums import check_gang
from shoal_router.refusal import RefusalError
from shoal_router.rows import App, Need, Request
from shoal_router.split import split


class Dispatcher:
    def __init__(self, layout: Layout, partition: int, ledger: Ledger, outbox: Outbox) -> None:
        self._layout = layout
        self._partition = partition
        self._ledger = ledger
        self._outbox = outbox
        self._gauges: dict[str, Gauge] = {}
        self._held: dict[Need, dict[str, Request]] = {}
        """The requests of which some part waits in the router, by need and key."""
        self.now = 0.0
        self._control = Control()
        self.tree = QueueTree(self._control.config)
        self._static = static_shapes(self._control)
        self._atlas: Atlas | None = None
        """Made when a request first needs it."""
        self._stale = False
        self.resolver = self._resolver()
        for request in ledger.unfinished.values():
            self._hold(request, request.owed > 0)

    def held(self) -> int:
        return sum(map(len, self._held.values()))

    def send(self, sub_cluster: str, message: ToScheduler) -> None:
        self._outbox.send(Topic.SCHEDULER_INBOX, self.resolver.partitions[sub_cluster], message)

    def announce(
        self, kind: str, tenant: str, app: str, request_id: str | None, **fields: object
    ) -> None:
        event = {"type": kind, "app": app, "request_id": request_id, "time": self.now}
        self._outbox.allocation_event(tenant, event | fields)

    def reject(self, tenant: str, app: str, request_id: str | None, why: RefusalError) -> None:
        self.announce("rejected", tenant, app, request_id, reason=why.reason, message=why.message)

    def configure(self, control: Control) -> None:
        if control.config is not self.tree.config:
            self.tree = QueueTree(control.config)
        self._control, self._static = control, static_shapes(control)
        self._atlas = None
        for name in control.sub_clusters(self._layout):
            if name not in self._gauges:
                self._gauges[name] = Gauge(name, self._partition)
        self._nodes_changed()

    def learn_shapes(self, message: AgentShapes) -> None:
        if message.shapes != self._ledger.agent_shapes.get(message.sub_cluster):
            self._ledger.set_agent_shapes(message.sub_cluster, message.shapes)
            self._stale = True

    def learn_node(self, node: AgentNode) -> None:
        self._ledger.set_agent_node(node)
        if self._atlas:
            self._atlas.update(node)
        self._stale = True

    def apply_learnt(self) -> None:
        """Once for a run of changes: a node's size and its labels come in separate messages."""
        if self._stale:
            self._nodes_changed()

    def observe(self, observed: Observed) -> None:
        for name, partition in self.resolver.partitions.items():
            self._gauges[name].observe(observed.sections.get(partition))

    def set_count(self, request: Request, count: int) -> None:
        app, placing = self._ledger.app_of(request), request.need.placing
        if count < request.count or (placing and placing.all_or_nothing):
            request.to_ask = sorted(request.given, key=lambda name: (-request.given[name], name))
        request.count = count
        self._ledger.save(request)
        tags = placing.terms.tags if placing else ()
        reach = [len(app.carried.get(tag, ())) for tag in tags]
        self._settle(request)
        # What waited to be near these tags may fit where they now are.
        if app.held and reach != [len(app.carried.get(tag, ())) for tag in tags]:
            self.resume(app)

    def cancel(self, request: Request, reason: str) -> None:
        if request.cancelled:
            return
        self._ledger.cancel(request, reason)
        for name in sorted(request.given):
            self.send(
                name,
                EndRequest(
                    tenant=request.tenant, app=request.app, request_id=request.id, reason=reason
                ),
            )
        if request.finished_at is None:
            self._settle(request)

    def account(self, report: Returned | Ended) -> None:
        request = self._ledger.request(report.tenant, report.app, report.request_id)
        if request is None or request.finished_at is not None:
            return
        count = max(0, min(report.count, request.given.get(report.sub_cluster, 0)))
        self._ledger.give(request, report.sub_cluster, -count)
        if isinstance(report, Ended):
            request.ended += count
        elif report.asked and request.asking == report.sub_cluster:
            request.asking = None
        app, placing = self._ledger.app_of(request), request.need.placing
        self._settle(request)
        # What waited to be near these tags may now be the first of its group, elsewhere.
        if placing and app.held and any(tag not in app.carried for tag in placing.terms.tags):
            self.resume(app)

    def resume(self, app: App) -> None:
        """Try again to route what the app has waiting here."""
        for request in sorted(app.held.values(), key=lambda request: request.order):
            self._settle(request)

    def _settle(self, request: Request) -> None:
        """Take the next step for an unfinished request."""
        if request.owed > 0 and request.to_ask:
            self._recall_if_outgrown(request)
        if request.owed > 0 and not self._ledger.app_of(request).moving:
            try:
                self._route(request)
            except RefusalError as refusal:
                # One that has been served before waits for its nodes to come back.
                if request.untouched:
                    self.reject(request.tenant, request.app, request.id, refusal)
                    self._hold(request, False)
                    self._ledger.discard(request)
                    return
        owed = request.owed
        if owed < 0:
            self._take_back(request, -owed)
        elif request.to_ask and not (owed > 0 and request.asking):
            request.to_ask = []
            self._ledger.save(request)
        self._hold(request, owed > 0)
        if not (owed > 0 or request.given or request.asking):
            self._ledger.finish(request, self.now)

    def _recall_if_outgrown(self, request: Request) -> None:
        """Only the scheduler knows if a gang has started. If not, all of it comes back."""
        if choice.has_outgrown(self.resolver, self.tree.resolve(request.queue), request):
            self._take_back(request, sum(request.given.values()))

    def _route(self, request: Request) -> None:
        need, resolver = request.need, self.resolver
        resolver.check(need, request.owed)
        slots, placing = resolver.slots(need), need.placing
        if placing:
            queue = self.tree.resolve(request.queue)
            if request.untouched:
                check_gang(queue, need, request.owed)
            slots = choice.eligible(resolver, queue, self._ledger.app_of(request), request, placing)
        shares = dict.fromkeys(slots, request.owed)
        if len(slots) > 1:
            candidates = [
                self._gauges[name].candidate(
                    need,
                    count,
                    resolver.capacity[name],
                    self._ledger.given[name],
                    self._ledger.opportunistic[name],
                )
                for name, count in slots.items()
            ]
            if placing:
                shares = choice.divide(resolver, request, placing, candidates)
            else:
                shares = split(request.owed, candidates)
        for name, count in shares.items():
            add = Add(
                tenant=request.tenant,
                app=request.app,
                request_id=request.id,
                count=count,
                amounts=need.amounts,
                queue=request.queue,
                user=request.user,
                priority=request.priority,
                duration=request.duration,
                needs_agent=need.needs_agent,
                number=self._ledger.next_add_number(),
            )
            if placing:
                add.terms = placing.terms
                add.parts = [] if request.given or request.ended else placing.parts
            self._ledger.give(request, name, count)
            self._gauges[name].added(add.number, need, count)
            self.send(name, add)

    def _take_back(self, request: Request, excess: int) -> None:
        """Ask one sub-cluster at a time: two at once could both give up the whole excess."""
        while request.to_ask and not request.asking:
            name = request.to_ask.pop(0)
            self._ledger.save(request)
            if count := min(excess, request.given.get(name, 0)):
                request.asking = name
                self.send(
                    name,
                    TakeBack(
                        tenant=request.tenant, app=request.app, request_id=request.id, count=count
                    ),
                )

    def _hold(self, request: Request, held: bool) -> None:
        app = self._ledger.app_of(request)
        if held:
            app.held[request.id] = request
            self._held.setdefault(request.need, {})[request.key] = request
        elif app.held.pop(request.id, None):
            del self._held[request.need][request.key]
            if not self._held[request.need]:
                del self._held[request.need]

    def _nodes_changed(self) -> None:
        self.resolver, self._stale = self._resolver(), False
        woken = [
            request
            for need, requests in self._held.items()
            if self.resolver.has_answer(need)
            for request in requests.values()
        ]
        for request in sorted(woken, key=lambda request: request.order):
            self._settle(request)

    def _resolver(self) -> SubClusterResolver:
        agents = self._ledger.agent_shapes
        return SubClusterResolver(
            self._layout, self._control, self._static, agents, self._get_atlas
        )

    def _get_atlas(self) -> Atlas:
        self._atlas = self._atlas or Atlas(self._control, self._ledger.agent_nodes.values())
        return self._atlas
