"""Tells peers what each queue holds here, and takes in what it holds there and held before."""

from math import inf

from shoal.quantities import Amounts
from shoal.topics import Topic
from shoal.wire.peers import QUEUES_PER_MESSAGE, Holding, Report
from shoal_scheduler.books import Books
from shoal_scheduler.federation import past_at
from shoal_scheduler.shapes import nonzero

SHORTEST_PERIOD = 1.0
PERIOD_PER_PEER = 0.25
"""So each scheduler reads about four reports a second at most, however many peers it has."""
PERIOD_PER_QUEUE = 2e-4
REFRESHES_PER_HALF_LIFE = 50
HALF_LIVES_KEPT = 20


class Reporter:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._federation = books.federation
        self._own = dict(books.federation.memories)
        self._capacity: Amounts = {}
        """As last reported."""
        self._newcomers: dict[int, bool] = {}
        """The peers that are owed a whole report, and whether to ask for theirs."""
        self._owed = True
        self._rested = self._next_refresh = -inf

    def deadline(self) -> float | None:
        books = self._books
        due = self._rested if self._owed else inf
        # Otherwise nothing could come of a share that drifts until some other event does.
        if books.config.preemption and books.root.asked:
            due = min(due, self._next_refresh)
        return due if due < inf else None

    def greet(self, partition: int) -> None:
        self._newcomers[partition] = True

    def reconsider(self) -> None:
        """Call after the configuration has changed."""
        self._owed, self._next_refresh = True, -inf

    def read(self, report: Report) -> bool:
        """Returns whether the federation's capacity has changed."""
        federation, holdings = self._federation, report.holdings
        if report.whole:
            known = (key for key, by in federation.holdings.items() if report.sender in by)
            holdings = dict.fromkeys(known) | holdings
        for key, holding in holdings.items():
            federation.set_holding(key, report.sender, holding)
            self._books.hierarchy.refresh(key)
        if report.ask:
            self._newcomers.setdefault(report.sender, False)
        if resized := federation.peers[report.sender].capacity != report.capacity:
            federation.peer(report.sender).capacity = report.capacity
        return resized

    def let_the_past_fade(self) -> bool:
        """Returns whether it has."""
        books = self._books
        if books.now < self._next_refresh:
            return False
        for queue in books.root.subtree() if books.hierarchy.shortest_half_life < inf else ():
            if queue.spec.half_life:
                books.hierarchy.refresh(queue.key)
        wait = books.hierarchy.shortest_half_life / REFRESHES_PER_HALF_LIFE
        self._next_refresh = books.now + max(wait, SHORTEST_PERIOD)
        return True

    def report(self, *, changed: bool, at_once: bool) -> None:
        books, peers = self._books, self._federation.peers
        if not (peers or self._own or books.hierarchy.shortest_half_life < inf):
            self._owed = False
            return
        capacity = nonzero(books.nodes.capacity)
        self._owed |= capacity != self._capacity or (changed and self._usage_matters())
        if not (self._newcomers or (self._owed and (at_once or books.now >= self._rested))):
            return
        news = self._take_stock()
        for partition in sorted(peers):
            if partition in self._newcomers:
                self._send(partition, {**self._own}, whole=True, ask=self._newcomers[partition])
            elif news or capacity != self._capacity:
                self._send(partition, news)
        period = len(peers) * PERIOD_PER_PEER + len(self._own) * PERIOD_PER_QUEUE
        if self._own:
            self._rested = books.now + max(period, SHORTEST_PERIOD)
        self._capacity, self._newcomers, self._owed = capacity, {}, False

    def _usage_matters(self) -> bool:
        """Not while all work goes to `root.default`."""
        config = self._books.config
        return bool(config.queues or config.placement or self._own)

    def _take_stock(self) -> dict[str, Holding | None]:
        books, federation = self._books, self._federation
        queues = books.root.subtree() if self._usage_matters() else ()
        usages = {queue.key: nonzero(queue.future_usage()) for queue in queues if queue.parent}
        news: dict[str, Holding | None] = {}
        for key in usages | self._own:
            usage, old = usages.get(key, {}), self._own.get(key)
            if not (usage or old):
                continue
            half_life = books.hierarchy.spec(key).half_life
            new = _after(old, usage, half_life, books.now)
            federation.remember(key, new if half_life else None)
            if new is not old:
                news[key] = new
                federation.set_holding(key, federation.partition, new)
        merged = {**self._own, **news}
        self._own = {key: holding for key, holding in merged.items() if holding}
        return news

    def _send(
        self, to: int, holdings: dict[str, Holding | None], whole: bool = False, ask: bool = False
    ) -> None:
        books, items = self._books, list(holdings.items())
        for start in range(0, max(len(items), 1), QUEUES_PER_MESSAGE):
            report = Report(
                sender=self._federation.partition,
                capacity=nonzero(books.nodes.capacity),
                holdings=dict(items[start : start + QUEUES_PER_MESSAGE]),
                whole=whole and not start,
                ask=ask and not start,
            )
            books.announcer.out.send(Topic.SCHEDULER_INBOX, to, report)


def _after(
    old: Holding | None, usage: Amounts, half_life: float | None, now: float
) -> Holding | None:
    if old and old.usage == usage:
        faded = not usage and now > old.time + HALF_LIVES_KEPT * (half_life or 0)
        return None if faded else old
    past = past_at(old, half_life, now) if old and half_life else {}
    return Holding(time=now, usage=usage, past=past) if usage or past else None
