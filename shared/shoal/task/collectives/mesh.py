"""One epoch's Gloo connections: making them, using them, and dropping them all at once.

A process that is not next to a dead one learns of the death only when its own neighbours hang up.
Gloo hangs up when the last reference to a group goes, so none may leave this module, not even in
a traceback.
"""

import socket
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from shoal.task.handle import Task, TaskError
from shoal.task.membership import Membership

WORLD = "*"
"""The group of every process. No subscription can have this name."""
CONNECT_SECONDS = 20.0
"""For the steps that cannot be interrupted, which begin only once the other side is there."""
POLL_SECONDS = 0.02


class BrokenGroupError(TaskError):
    """The epoch's group broke, or never formed."""


def ranks_of(membership: Membership, name: str) -> list[int]:
    """The ranks in the world of a group's processes."""
    if name == WORLD:
        return list(range(membership.world_size))
    within, each = set(membership.subscriptions[name].members), membership.processes
    places = (place for place, member in enumerate(membership.members) if member.index in within)
    return [place * each + process for place in places for process in range(each)]


class Mesh:
    def __init__(self, task: Task, membership: Membership, timeout: float) -> None:
        assert membership.rank is not None
        self.membership, self.rank = membership, membership.rank
        self._broken: str | None = None
        """Why, once it is."""
        self.superseded = False
        """A later epoch began while this one waited for its members."""
        self._task, self._timeout = task, timeout
        self._store: Any = None
        self._groups: dict[str, Any] = {}

    def connect(self) -> None:
        self._guarded(self._connect)

    def run(self, name: str, start: Callable[[Any], Any]) -> None:
        """Start an operation on a Gloo group, and wait for it."""
        self._guarded(lambda: start(self._groups[name]).wait())

    def check(self) -> None:
        if self._broken:
            raise BrokenGroupError(f"epoch {self.membership.epoch} lost its group: {self._broken}")

    def close(self, why: str = "its epoch is over") -> None:
        self._broken = self._broken or why
        self._groups.clear()
        self._store = None

    def _guarded(self, action: Callable[[], object]) -> None:
        if not self._broken:
            try:
                action()
                return
            except (RuntimeError, OSError) as error:
                why = str(error).partition("\n")[0] or type(error).__name__
            self.close(why)
        self.check()

    def _connect(self) -> None:
        membership, patience = self.membership, timedelta(seconds=CONNECT_SECONDS)
        deadline = time.monotonic() + self._timeout
        host, port = membership.rendezvous
        hosting = {}
        if self.rank == 0:
            # Left to itself, the store would listen on every interface.
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
            hosting = {"is_master": True, "master_listen_fd": listener.detach()}
        else:
            self._until(lambda: _is_listening(host, port), deadline, f"{host}:{port} to listen")
        store = dist.TCPStore(host, port, timeout=patience, wait_for_workers=False, **hosting)
        self._store = store = dist.PrefixStore(f"{self._task.set}/{membership.epoch}", store)
        store.add("present", 1)
        size = membership.world_size
        self._until(lambda: store.add("present", 0) >= size, deadline, "every member to join")

        options = dist.ProcessGroupGloo._Options()
        own_address = membership.members[self.rank // membership.processes].address
        options._devices = [dist.ProcessGroupGloo.create_device(hostname=own_address)]
        options._threads, options._timeout = 1, patience
        for name in (WORLD, *membership.subscribed):
            ranks = ranks_of(membership, name)
            self._groups[name] = dist.ProcessGroupGloo(
                dist.PrefixStore(name, store), ranks.index(self.rank), len(ranks), options
            )
            self._groups[name].set_timeout(timedelta(seconds=self._timeout))

    def _until(self, ready: Callable[[], bool], deadline: float, what: str) -> None:
        """Gloo's own waits are deaf to a later epoch, so it starts only when all are present."""
        while not ready():
            if self._task.membership.epoch > self.membership.epoch:
                self.superseded = True
                raise InterruptedError("a later epoch began")
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {self._timeout:g} s for {what}")
            time.sleep(POLL_SECONDS)


def _is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except (ConnectionError, TimeoutError):
        return False
    return True
