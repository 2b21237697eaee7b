"""Members as threads, with real channels and real Gloo on loopback. The test plays the manager."""

import json
import os
import queue
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict

from shoal.task import Task
from shoal.wire.tasks import Group, Member, Membership

PATIENCE = 60


class Died(BaseException):
    """Ends a member, whose connections then close as a dead process's do."""


class Stage:
    def __init__(self):
        self.local = threading.local()
        self.regroups = queue.Queue()
        self.epoch = 0
        self._name = f"shoal-test-{os.urandom(8).hex()}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self._name}")
        self._listener.listen()
        self._connections = []
        self._latest = None

    def announce(self, indexes, state="running", *, groups=None, processes=1, port=None):
        """`groups` has the members and the master of each subscription."""
        self.epoch += 1
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = port or free.getsockname()[1]
        where = {"attempt": 1, "allocation": "a", "node": "n", "address": "127.0.0.1", "joined": 1}
        groups = groups or {"all": (indexes, indexes[0])}
        membership = Membership(
            tenant="default",
            set="s",
            run=1,
            host="127.0.0.1",
            port=port,
            epoch=self.epoch,
            state=state,
            members=[Member(index=index, **where) for index in indexes],
            processes=processes,
            subscriptions=[Group(name=n, members=m, master=at) for n, (m, at) in groups.items()],
            subscriptions_id="+".join(groups),
        )
        self._latest = asdict(membership)
        for connection in self._connections:
            _send(connection, type="membership", membership=self._latest)

    def start(self, index, program, local_rank=0) -> Future:
        outcome = Future()
        variables = {"SHOAL_CHANNEL": f"{self._name}/token", "SHOAL_SET": "s", "SHOAL_NODE": "n"}
        variables |= {"SHOAL_TASK_INDEX": index, "SHOAL_TASK_ATTEMPT": 1, "LOCAL_RANK": local_rank}

        def run():
            try:
                self.local.task = Task({name: str(value) for name, value in variables.items()})
                outcome.set_result(program(index))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        connection = self._listener.accept()[0]
        self._connections.append(connection)
        _send(connection, type="welcome", version=1, membership=self._latest, checkpoint=None)
        threading.Thread(target=self._hear, args=[connection], daemon=True).start()
        return outcome

    def await_regroups(self, count=1):
        """Until so many processes have given up on the latest epoch."""
        while count:
            count -= self.regroups.get(timeout=PATIENCE) == self.epoch

    def close(self):
        for connection in self._connections:
            connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        self._listener.close()

    def _hear(self, connection):
        with suppress(OSError), connection.makefile() as lines:
            for line in map(json.loads, lines):
                if line["type"] == "regroup":
                    self.regroups.put(line["epoch"])


def _send(connection, **line):
    connection.sendall(json.dumps(line).encode() + b"\n")


def results(outcomes):
    return [outcome.result(PATIENCE) for outcome in outcomes]
