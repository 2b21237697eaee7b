"""A task-set manager with a test in the place of the router, the schedulers and the agents."""

import json
from itertools import count

from pydantic import TypeAdapter

from shoal.control import Control
from shoal.core import apply_changes
from shoal.messages.requests import RequestMessage
from shoal.messages.task_sets import TaskEvent
from shoal.topics import Layout, Record, Stream, Topic, app_of_set
from shoal.wire.envelope import pack
from shoal.wire.tasks import TaskExited, TaskStarted, unpack_to_node
from shoal_task_sets import SERVICE

LAYOUT = Layout(app_partitions=1)
_event, _request = TypeAdapter(TaskEvent), TypeAdapter(RequestMessage)


def record(topic, value, key=None):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return Record(Stream(topic), 0, key, raw)


def report(launch, cause=None, exit_code=None):
    names = ("tenant", "set", "run", "index", "attempt", "allocation")
    about = {name: getattr(launch, name) for name in names} | {"node": "n1"}
    message = (
        TaskExited(**about, cause=cause, exit_code=exit_code) if cause else TaskStarted(**about)
    )
    return record(Topic.TASK_REPORTS, next(pack([message])))


class Bench:
    """Each step also goes to a core just restored from the journal, which must decide alike."""

    def __init__(self, state=None, now=100.0):
        self.state, self.now = state or {}, now
        self.core = self._restore()
        self.events, self.requests, self.launches, self.letters, self.notes = [], [], [], [], []
        self.request_ids = {}
        self._numbers = count(1)
        self.step(Control())

    def _restore(self):
        rows = {name: dict(reversed(table.items())) for name, table in self.state.items()}
        return SERVICE.restore(LAYOUT, 0, json.loads(json.dumps(rows)))

    def step(self, *inputs):
        twin = self._restore()
        self.last = self.core.step(inputs, self.now)
        assert twin.step([Control(), *inputs], self.now) == self.last
        apply_changes(self.state, json.loads(json.dumps(self.last.changes)))
        assert self.state == self.core.dump()
        assert twin.summary() == self.core.summary()
        assert self.last.deadline is None or self.last.deadline > self.now
        for stream, _, value in self.last.records:
            match stream.topic:
                case Topic.TASK_EVENTS:
                    _event.validate_json(value)
                    self.events.append(json.loads(value))
                case Topic.REQUESTS:
                    message = _request.validate_json(value)
                    self.requests.append(message)
                    if message.type == "request":
                        self.request_ids[message.app] = message.request_id
                case Topic.NODE_COMMANDS:
                    self.launches += unpack_to_node(value)
                case Topic.TASK_REPORTS:
                    self.notes.append(record(stream.topic, value))
                case _:
                    self.letters.append(json.loads(value))

    def wait(self, seconds):
        self.now += seconds
        self.step()

    def read_notes(self):
        notes, self.notes = self.notes, []
        self.step(*notes)

    def send(self, kind, name="s", /, **fields):
        self.step(record(Topic.TASK_SETS, {"type": kind, "set": name, **fields}))

    def submit(self, name="s", **fields):
        self.send("submit", name, **({"command": ["fit"]} | fields))

    def heard(self, kind, name="s", ids=(), **fields):
        app = app_of_set(name)
        event = {"type": kind, "app": app, "request_id": self.request_ids[app], "time": self.now}
        event |= {"sub_cluster": "east", "seq": 1, "queue": "root.default", "resources": {}}
        event["allocations"] = [{"id": one, "node": "n1", "rack": "r"} for one in ids]
        return record(Topic.ALLOCATIONS, event | fields, app.encode())

    def grant(self, how_many=1):
        before = len(self.launches)
        ids = [f"east-{next(self._numbers)}" for _ in range(how_many)]
        self.step(self.heard("allocated", ids=ids))
        return self.launches[before:]

    def released(self, launch, reason):
        return self.heard("released", launch.set, [launch.allocation], reason=reason)

    def finish(self, launches, exit_code=0):
        self.step(*(report(launch, "exited", exit_code) for launch in launches))

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def asked(self):
        return [message.count for message in self.requests if message.type == "request"]

    @property
    def counts(self):
        return {name: n for name, n in self.core.summary()["set:s"].counts.items() if n}
