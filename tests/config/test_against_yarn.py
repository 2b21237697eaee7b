"""Every recorded case gives real YARN's answer, or differs for a documented reason.

`pytest tests/config/test_against_yarn.py -s` prints how many cases each reason touches.
"""

import copy
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.config import oracle
from tests.config.reasons import DEFAULT, explain
from tests.config.reference import HOLDING_RULES, SHARE_RULES, Model

DOC = Path(__file__).parents[2] / "docs/from-yarn.md"


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    return {trial.id: trial for trial in oracle.trials(tmp_path_factory.mktemp("yarn"))}


@pytest.fixture(scope="module")
def explained(trials):
    return {name: explain(trial) for name, trial in trials.items()}


def test_every_difference_has_a_reason(explained):
    assert len(explained) >= 904
    unexplained = [
        (name, d) for name, found in explained.items() for d, why in found.items() if not why
    ]
    assert not unexplained[:10]


def test_the_reasons_in_use_are_those_in_the_manual(explained):
    cases = Counter(r for found in explained.values() for r in set().union(*found.values()))
    about_queues = DOC.read_text("utf-8").partition("## Placement constraints")[0]
    assert set(cases) == set(re.findall(r"^\| \*\*(.+?)\*\* \|", about_queues, re.M))

    def only_shown(d):
        return d.field in ("steady_share", "share", "demand") or (
            d.subject == DEFAULT and d.field in ("exists", "dynamic")
        )

    alike = sum(all(map(only_shown, found)) for found in explained.values())
    same = sum(not found for found in explained.values())
    print(f"\n{len(explained)} cases: {same} agree in every field, {alike} in all that is decided")
    print(*(f"{count:5} {reason}" for reason, count in cases.most_common()), sep="\n")


def test_a_refused_file_is_refused_at_a_line(trials):
    errors = [trial.shoal["error"] for trial in trials.values() if "error" in trial.shoal]
    assert errors
    assert [e for e in errors if not re.search(r"fair-scheduler\.xml, line \d+: \S", e)] == []


def shares_unlike_the_models(trial, side, field):
    answer, rules = getattr(trial, side), SHARE_RULES if side == "shoal" else ()
    shares = Model(trial, answer).shares(rules, steady=field == "steady_share")
    for (queue, resource), share in shares.items():
        margin = 0.01 if side == "shoal" else oracle.rounding(queue)
        if abs(share - (given := answer["queues"][queue][field][resource])) > margin:
            yield trial.id, queue, resource, share, given


@pytest.mark.parametrize("field", ["steady_share", "share"])
@pytest.mark.parametrize("side", ["yarn", "shoal"])
def test_the_model_gives_each_sides_shares(trials, side, field):
    wrong = [
        share
        for trial in trials.values()
        if "error" not in trial.yarn | trial.shoal
        for share in shares_unlike_the_models(trial, side, field)
    ]
    assert not wrong[:10]


def assert_holdings_follow_the_rules(trial):
    model = Model(trial, trial.shoal)
    expected = model.holdings(HOLDING_RULES)
    held = {name: app["containers"] for name, app in model.apps.items()}
    assert held == {name: expected[name] for name in held}, trial.id


def test_holdings_that_are_not_yarns_follow_shoals_rules(trials, explained):
    names = [
        name
        for name, found in explained.items()
        if "mixed-shapes" not in name and any(d.field in ("usage", "containers") for d in found)
    ]
    assert names
    for name in names:
        assert_holdings_follow_the_rules(trials[name])


@pytest.mark.parametrize("number", range(35))
def test_holdings_of_mixed_shapes_follow_shoals_rules(trials, number):
    assert_holdings_follow_the_rules(trials[f"sharing/mixed-shapes/{number:02}"])


@pytest.mark.parametrize(
    ("kind", "field", "wrong"),
    [
        ("queues", "weight", 77),
        ("queues", "max", {"memory_mb": 1, "vcores": 1}),
        ("queues", "demand", {"memory_mb": 1, "vcores": 1}),
        ("apps", "queue", DEFAULT),
        ("apps", "containers", 9999),
        ("apps", "runnable", False),
    ],
)
def test_a_wrong_answer_finds_no_excuse(trials, kind, field, wrong):
    trial = copy.deepcopy(trials["sharing/flat/00"])
    next(iter(trial.shoal[kind].values()))[field] = wrong
    assert set() in [why for d, why in explain(trial).items() if d.field == field]
