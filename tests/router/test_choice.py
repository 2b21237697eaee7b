"""Which sub-cluster is chosen, given fallbacks, tags, devices and opportunistic work."""

import pytest

from shoal.constraints import prefer
from shoal.wire.summaries import Load, Room
from tests.support.router import Bench, load, nodes
from tests.support.stories import Story

FLEET = [
    {"name": "e{0..1}", "sub_cluster": "east", "resources": {"cpu": 16}},
    {"name": "w{0..3}", "sub_cluster": "west", "resources": {"cpu": 2}},
    {"name": "s{0..1}", "sub_cluster": "west", "resources": {"cpu": 2}, "labels": {"disk": "ssd"}},
]
SSD_FOR_A_MINUTE = prefer("disk=ssd", after=60).model_dump()
SSD_IF_FREE = prefer("disk=ssd").model_dump()


@pytest.fixture
def bench():
    return Bench(nodes=FLEET)


def gpus(**devices):
    return [
        {"name": name, "sub_cluster": name, "resources": {"gpu": count}}
        for name, count in devices.items()
    ]


@pytest.mark.parametrize(
    ("count", "fields", "east_free", "west_waiting", "shares"),
    [
        (2, {"constraint": SSD_FOR_A_MINUTE}, 32, 0, {"west": 2}),
        (2, {"constraint": SSD_FOR_A_MINUTE, "gang": True}, 32, 0, {"west": 2}),
        (2, {"constraint": SSD_IF_FREE}, 0, 0, {"west": 2}),
        # It did not ask to wait; the ssd nodes hold only 4; west is overwhelmed.
        (2, {"constraint": SSD_IF_FREE}, 32, 0, {"east": 2}),
        (2, {"constraint": SSD_IF_FREE, "gang": True}, 32, 0, {"east": 2}),
        (9, {"constraint": SSD_FOR_A_MINUTE}, 32, 0, {"west": 4, "east": 5}),
        (5, {"constraint": SSD_FOR_A_MINUTE, "gang": True}, 32, 0, {"east": 5}),
        (2, {"constraint": SSD_FOR_A_MINUTE}, 32, 12, {"east": 2}),
        (2, {"constraint": SSD_FOR_A_MINUTE, "gang": True}, 32, 12, {"east": 2}),
    ],
)
def test_a_first_choice_that_is_busy(bench, count, fields, east_free, west_waiting, shares):
    bench.observe(load("east", free=east_free), load("west", free=0, waiting=west_waiting))
    bench.ask(count, **fields)
    assert bench.counts() == shares


def test_a_first_choice_is_taken_when_it_comes_free_within_the_delay():
    story = Story("""
        nodes:
          - {name: e, sub_cluster: east, resources: {cpu: 8}}
          - {name: w, sub_cluster: west, resources: {cpu: 1}, labels: {disk: ssd}}
    """)
    story.ask("early", queue=None, nodes=["w"], duration=10)
    story.ask("fussy", queue=None, constraint=SSD_FOR_A_MINUTE)
    story.wait(11)
    assert [each["node"] for each in story.allocations("allocated", app="fussy")] == ["w"]


def test_tags_that_nothing_counts_confine_nothing(bench):
    bench.ask(tags=["db"], sub_clusters=["west"])
    bench.ask(request_id="gang", tags=["db"], gang=True)
    assert bench.counts() == {"east": 1}
    bench.ask(42, request_id="many", tags=["db"])
    assert bench.counts() == {"east": 31, "west": 11}


@pytest.mark.parametrize(
    ("constraint", "shares"),
    [
        ("in,node,db", {"west": 43}),
        ("notin,rack,db", {"west": 43}),
        ("notin,node,db", {"east": 32, "west": 11}),
        ("in,node,not-self/db", {"east": 32, "west": 11}),
    ],
)
def test_tags_follow_only_a_count_that_needs_them_in_its_sub_cluster(bench, constraint, shares):
    bench.ask(constraint=constraint, sub_clusters=["west"])
    bench.take_over()
    bench.ask(43, request_id="db", tags=["db"])
    assert bench.counts() == shares


def test_a_request_goes_where_there_are_enough_of_the_tags_that_it_seeks(bench):
    bench.ask(1, request_id="few", tags=["db"], sub_clusters=["east"])
    bench.ask(3, request_id="enough", tags=["db"], sub_clusters=["west"])
    bench.ask(constraint="cardinality,rack,db,3,9")
    assert bench.counts() == {"west": 1}


def test_what_waits_to_be_near_a_tag_goes_once_the_tag_is_where_it_fits(bench):
    bench.ask(request_id="db", tags=["db"], sub_clusters=["west"])
    bench.ask(constraint="in,node,db", resources={"cpu": 4})
    assert bench.sent == []
    bench.ask(request_id="db2", tags=["db"], sub_clusters=["east"])
    assert [(name, add.request_id) for name, add in bench.sent] == [("east", "db2"), ("east", "r")]


@pytest.mark.parametrize(
    ("count", "fields", "shares"),
    [
        (6, {}, {"east": 4, "west": 2}),
        (4, {"gang": True}, {"east": 4}),
        (5, {"gang": True}, {}),
        (4, {"gang": {"members": [{"resources": {"gpu": 0.7}, "count": 2}]}}, {"east": 4}),
        (5, {"gang": {"members": [{"resources": {"gpu": 0.7}, "count": 2}]}}, {}),
        (6, {"gang": {"members": [{"resources": {"gpu": 0.4}, "count": 2}]}}, {"east": 6}),
    ],
)
def test_a_fraction_of_a_gpu_must_fit_on_one_device(count, fields, shares):
    bench = Bench(nodes=gpus(east=4, west=2))
    bench.ask(count, resources={"gpu": 0.6}, **fields)
    assert bench.counts() == shares


def test_fractions_asked_for_one_by_one_fill_every_device():
    bench, went = Bench(nodes=gpus(east=8, west=1)), []
    for index in range(9):
        bench.ask(request_id=f"r{index}", resources={"gpu": 0.6})
        went += bench.counts()
    assert (went.count("east"), went.count("west")) == (8, 1)


@pytest.mark.parametrize(("gpu", "where"), [(1, "west"), (0.6, "west"), (0.4, "east")])
def test_slivers_of_devices_do_not_add_up(gpu, where):
    def figures(name, free, slivers):
        room = Room(amounts={"gpu": free}, count=1, agent=False, gpu_slivers=slivers)
        return Load(sub_cluster=name, capacity={}, free=room.amounts, waiting={}, rooms=[room])

    bench = Bench(nodes=gpus(east=8, west=1))
    bench.observe(figures("east", 3200, [400] * 8), figures("west", 1000, []))
    bench.ask(resources={"gpu": gpu})
    assert bench.counts() == {where: 1}


def test_opportunistic_requests_fill_every_sub_cluster():
    story = Story("""
        nodes:
          - {name: e, sub_cluster: east, resources: {cpu: 5}}
          - {name: w, sub_cluster: west, resources: {cpu: 3}}
    """)
    for app in "abcdefgh":
        story.ask(app, queue=None, execution_type="opportunistic", enforce_execution_type=True)
        story.wait(5)
    assert story.running().total() == 8


@pytest.mark.parametrize(("kind", "where"), [("opportunistic", "west"), ("guaranteed", "east")])
def test_the_opportunistic_work_of_other_routers_is_in_the_way_only_of_its_like(kind, where):
    bench, east = Bench(nodes=nodes(east=8, west=2)), load("east", free=8)
    east.opportunistic = {"cpu": 8000}
    bench.observe(east, load("west", free=2))
    bench.ask(execution_type=kind)
    assert bench.counts() == {where: 1}


def test_a_scheduler_reports_its_slivers_and_its_opportunistic_work():
    story = Story("nodes: [{name: n, resources: {cpu: 2, gpu: 3}}]")
    story.ask("a", 2, queue=None, resources={"gpu": 0.6})
    story.ask("b", 3, queue=None, execution_type="opportunistic", enforce_execution_type=True)
    figures = story.cluster.summary("scheduler", 0)["load"]
    assert [room.gpu_slivers for room in figures.rooms] == [[400, 400]]
    assert figures.opportunistic == {"cpu": 3000}
