"""The simulator's own promises, shown with a toy core so that each can be broken on purpose."""

import pytest

from shoal.config.model import Config
from shoal.control import Control
from shoal.core import Outbox, Service, Step
from shoal.topics import Layout, Record, Stream, Topic
from shoal_sim.cluster import Cluster, SimulationError, input_topic

YEAR = 365 * 86400


class Alarm:
    """Counts messages, and rings `delay` after the last one."""

    delay = YEAR

    def __init__(self, layout, partition, state):
        self.outbox = Outbox(layout)
        self.row = state.get("alarm", {}).get("", {"heard": 0, "ring": None})
        self.started = False

    def step(self, inputs, now):
        assert self.started or isinstance(inputs[0], Control)
        self.started = True
        if self.row["ring"] is not None and self.row["ring"] <= now:
            self.outbox.allocation_event("default", {"app": "a", "time": now, **self.row})
            self.row["ring"] = None
        for _ in (item for item in inputs if isinstance(item, Record)):
            self.row = {"heard": self.row["heard"] + 1, "ring": now + self.delay}
        return Step(self.dump(), self.outbox.drain(), self.row["ring"])

    def dump(self):
        return {"alarm": {"": self.row}}


def cluster_of(core, **options):
    service = Service("toy", Topic.ROUTER_JOURNAL, lambda _: [Stream(Topic.REQUESTS)], core)
    return Cluster(Config(), Layout(app_partitions=1), services=[service], **options)


def test_an_idle_year_costs_one_step():
    cluster = cluster_of(Alarm)
    cluster.publish({"app": "a"})
    cluster.run_until(50 * YEAR)
    assert [event["time"] for event in cluster.events] == [YEAR]
    assert (cluster.steps, cluster.now) == (2, 50 * YEAR)


def test_a_restart_keeps_state_deadline_and_unread_input():
    cluster = cluster_of(Alarm, check_journals=True)
    cluster.publish({"app": "a"})
    cluster.run_until(5)
    cluster.publish({"app": "a"})
    cluster.restart("toy")
    cluster.run_until(2 * YEAR)
    assert [(event["heard"], event["time"]) for event in cluster.events] == [(2, YEAR + 5)]


def test_a_livelock_is_an_error():
    class Restless(Alarm):
        def step(self, inputs, now):
            return Step({}, [], now)

    with pytest.raises(SimulationError, match=r"livelock at 0s.*toy 0"):
        cluster_of(Restless, steps_per_instant=50).run_until(1)


def test_a_change_left_out_of_the_journal_is_an_error():
    class Forgetful(Alarm):
        def step(self, inputs, now):
            return super().step(inputs, now)._replace(changes={})

    with pytest.raises(SimulationError, match="its journal says None"):
        cluster_of(Forgetful, check_journals=True).run_until(1)


@pytest.mark.parametrize(
    ("message", "topic"),
    [
        ({"type": "cancel", "app": "a"}, Topic.REQUESTS),
        ({"type": "cancel", "set": "s"}, Topic.TASK_SETS),
        ({"type": "Submit"}, Topic.TASK_SETS),
        ({"type": ["nonsense"]}, Topic.REQUESTS),
    ],
)
def test_a_message_goes_to_the_topic_that_it_was_meant_for(message, topic):
    assert input_topic(message) is topic
