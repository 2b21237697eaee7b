"""`fair-scheduler.xml`. What each element means is judged in test_against_yarn.py."""

import os
import re
from pathlib import Path

import pytest

from shoal.config.model import Config
from shoal.config.tree import QueueTree

SAMPLE = """<?xml version="1.0"?>
<allocations>
  <queue name="équipe">
    <weight>2.5</weight>
    <maxResources>4096 mb, 2 vcores</maxResources>
  </queue>
</allocations>
"""
REFUSED_SAMPLES = {
    "fair-scheduler-invalid.xml": "line 20: this is not well-formed XML",
    "fair-scheduler-invalidplacementrules.xml": "line 54: this rule can never be reached",
}


def allocations(body):
    return f"<allocations>\n{body}\n</allocations>"


def in_queue(body):
    return allocations(f'<queue name="a">\n{body}</queue>')


def rules(body):
    return allocations(f"<queuePlacementPolicy>\n{body}</queuePlacementPolicy>")


def resaved(text):
    return ["\ufeff" + text, text.replace("\n", "\r\n"), "\n " + text.replace(">\n", ">\t\n\n")]


def test_a_file_reads_alike_however_it_was_saved_or_named(load):
    expected = load(SAMPLE, "f.xml")
    (queue,) = expected.config.queues
    assert (queue.name, queue.weight, queue.max) == ("équipe", 2.5, {"cpu": 2, "memory": "4Gi"})
    latin = SAMPLE.replace("?>", ' encoding="ISO-8859-1"?>').encode("latin-1")
    for content in [*resaved(SAMPLE), SAMPLE.encode("utf-16"), latin]:
        assert load(content, "f.xml") == expected
    assert load(SAMPLE, "f.bak") == expected


def test_hadoops_own_samples(load, refusal):
    if not (data := os.environ.get("SHOAL_TEST_DATA")):
        pytest.skip("SHOAL_TEST_DATA does not name the folder with Hadoop's sample files")
    files = sorted(Path(data, "yarn/allocations").glob("*.xml"))
    assert len(files) > len(REFUSED_SAMPLES)
    for file in files:
        text = file.read_text("utf-8")
        if file.name in REFUSED_SAMPLES:
            assert REFUSED_SAMPLES[file.name] in refusal(text, "f.xml")
            continue
        config, warnings = load(text, "f.xml")
        names = {spec.name.rpartition(".")[2] for spec in QueueTree(config)}
        assert names == {"root", "default", *re.findall(r'<(?:queue|pool) name="(.+?)"', text)}
        assert all(re.match(r"f\.xml, line \d+: ", warning) for warning in warnings)
        assert all(load(other, "f.xml").config == config for other in resaved(text))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (in_queue("<maxAMShare>0.5</maxAMShare>"), 3, "no application masters"),
        (in_queue("<wieght>2</wieght>"), 3, "did you mean <weight>"),
        (in_queue("<minMaps>2</minMaps>"), 3, "Hadoop 1"),
        (in_queue("<queueMaxAppsDefault>2</queueMaxAppsDefault>"), 3, "directly inside"),
        (in_queue("<weight>2</weight>\n<weight>3</weight>"), 4, "replaces the one on line 3"),
        (in_queue("<allowPreemptionFrom>yes</allowPreemptionFrom>"), 3, "counts as false"),
        (in_queue("<maxResources>1.5 mb, 1 vcores</maxResources>"), 3, "fraction"),
        (allocations('<queue name="a" weight="2"/>'), 2, "attribute 'weight' is ignored"),
        (allocations("<weight>2</weight>"), 2, "inside a <queue>"),
        (rules("<!-- none -->"), 2, "has no <rule>"),
        (rules('<rul name="user"/><rule name="default"/>'), 3, "did you mean <rule>"),
    ],
)
def test_what_does_nothing_gives_one_warning(load, text, line, words):
    (warning,) = load(text, "f.xml").warnings
    assert warning.startswith(f"f.xml, line {line}: ")
    assert words in warning


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "not well-formed"),
        (in_queue("<weight>2</wieght>"), 3, "inside <weight> of line 3"),
        (in_queue("<weight/>"), 3, "has no value"),
        (in_queue("<maxResources>4 gb, 2 vcores</maxResources>"), 3, "like 4096 mb, 2 vcores"),
        (in_queue('<queue name="b.c"/>'), 3, "has a dot"),
        (rules('<rule name="primarygroup"/>'), 3, "did you mean 'primaryGroup'"),
        (rules('<rule name="specified"/>'), 3, "may not decide"),
        ("<configuration/>", 1, "expected <allocations>"),
        ('<!DOCTYPE a [<!ENTITY e "x">]>\n<allocations>&e;</allocations>', 1, "DOCTYPE"),
        pytest.param(allocations('<queue name="a">' * 5000), 2, "nested more than", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_line_and_cause(refusal, text, line, cause):
    message = refusal(text, "f.xml")
    assert message.startswith(f"f.xml, line {line}: ")
    assert cause in message


def test_a_time_out_turns_preemption_on_as_yarn_does_it(load):
    assert load(SAMPLE, "f.xml").config.preemption is None
    text = in_queue("<fairSharePreemptionTimeout>5</fairSharePreemptionTimeout>")
    running = Config(preemption={"after": "1m", "grace": "40s"})
    config, _ = load(text, "f.xml", running=running)
    tree = QueueTree(config)
    assert (config.preemption.between_apps, config.preemption.grace) == (True, 40)
    assert (tree.find("a").fair_share_after, tree.find("a").threshold) == (5, 0.5)
    assert tree.root.fair_share_after is None
    assert load("queues: f.xml\npreemption: false").config.preemption is None
