"""The figures of small runs, worked out by hand, and the page that shows them."""

import json
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from shoal.errors import ShoalError
from shoal_cli.commands.simulate import app
from shoal_sim.scenario import measure, play
from tests.support.stories import scenario_of

NODES = "nodes: [{name: n, resources: {cpu: 4}}]"


def ask(at, app, count, run_for=None, **fields):
    request = {"type": "request", "app": app, "request_id": "r", "count": count}
    return {"at": at, "publish": request | {"resources": {"cpu": 1}} | fields, "run_for": run_for}


def text_of(until, *timeline, setup=NODES):
    return f"{setup}\nuntil: {until}\ntimeline: {json.dumps(timeline)}"


def figures(*arguments, **options):
    scenario = scenario_of(text_of(*arguments, **options))
    return measure(scenario, play(scenario)).as_json()


def test_waits_slowdowns_and_utilisation():
    got = figures(400, ask(0, "a", 4, 100, user="ana"), ask(5, "b", 1, 5, user="bo"))
    assert got["wait"] == {"count": 5, "mean": 19, "median": 0, "p95": 95, "max": 95}
    assert got["response"]["mean"] == 100
    assert (got["slowdown"]["max"], got["bounded_slowdown"]["max"]) == (20, 10)
    assert got["bounded_slowdown"]["mean"] == pytest.approx(14 / 5)
    assert got["utilisation"] == {"cpu": pytest.approx(405 / 1600)}
    assert got["fairness"] == {"queues": None, "users": pytest.approx(1.1**2 / (2 * 1.01))}


def test_a_gang_counts_as_one_job():
    got = figures(400, ask(0, "a", 1, 100), ask(20, "g", 4, 10, gang=True))
    assert (got["wait"]["count"], got["wait"]["mean"]) == (2, 40)
    assert got["bounded_slowdown"]["mean"] == 5


def test_utilisation_is_of_the_nodes_that_there_were():
    grow = {"at": 100, "configure": {"nodes": [{"name": "n", "resources": {"cpu": 12}}]}}
    assert figures(200, ask(0, "a", 4), grow)["utilisation"]["cpu"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("then", "waiting"),
    [
        (ask(50, "a", 9), 5),
        (ask(50, "a", 5), 1),
        (ask(50, "a", 0), 0),
        (ask(50, "a", 9, resources={"cpu": 2}), 3),
        ({"at": 50, "publish": {"type": "cancel", "app": "a"}}, 0),
    ],
)
def test_what_waits_at_the_end_follows_repeats_and_cancels(then, waiting):
    assert figures(100, ask(0, "a", 7), then)["queues"][0]["waiting"] == waiting


def test_preemption_buys_fairness_with_lost_work():
    timeline = ask(0, "a", 4, queue="a"), ask(120, "b", 4, queue="b")
    setup = NODES + "\nqueues: [{name: a}, {name: b, weight: 3}]"
    without = figures(240, *timeline, setup=setup)
    assert (without["fairness"]["queues"], without["preemptions"]["allocations"]) == (0.5, 0)

    got = figures(240, *timeline, setup=setup + "\npreemption: {after: 20s, grace: 10s}")
    assert got["fairness"]["queues"] == pytest.approx((30 * 0.5 + 90) / 120)
    assert got["preemptions"] == {"allocations": 3, "hours_lost": {"cpu": pytest.approx(0.125)}}
    assert got["slowdown"] is None, "work that was cut short has no slowdown"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def simulate(folder, text, name="s.yaml", page="page.html"):
    (folder / name).write_text(text)
    arguments = [str(folder / name), "--html", str(folder / page)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_the_page_has_the_figures_of_the_table_and_keeps_names_as_text(tmp_path):
    queues = ["<img src=x onerror=alert(1)>", *(f"q{n}" for n in range(9))]
    timeline = [ask(n, f"a{n}", 4, 50 - n, queue=queue) for n, queue in enumerate(queues)]
    timeline.append(ask(0, "<script>", 1, resources={"cpu": 9}))
    setup = f"{NODES}\nqueues: {json.dumps([{'name': queue} for queue in queues])}"
    printed = simulate(tmp_path, text_of(600, *timeline, setup=setup), "<b>.yaml")
    page = Page(tmp_path / "page.html")
    assert page.tags.count("svg") == 5
    assert not {"img", "script", "b", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    for text in (queues[0], "<script>", "<b>.yaml", "3 others", "75.8% of cpu"):
        assert text in page.text
    assert "75.8% of cpu" in printed


@pytest.mark.parametrize("text", ["until: 1h", text_of(0, ask(0, "a", 9)), text_of(60)])
def test_a_run_without_time_or_work_still_has_a_report(tmp_path, text):
    assert "preemptions: 0" in simulate(tmp_path, text)
    assert "preemptions: 0" in Page(tmp_path / "page.html").text


def test_the_page_never_replaces_the_scenario(tmp_path):
    with pytest.raises(ShoalError, match="would lose"):
        simulate(tmp_path, "until: 1h", page="s.yaml")
