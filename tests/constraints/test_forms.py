"""The text form, the structured form and the helpers, as a request reads them."""

import json
import random
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from shoal import SchedulingRequest, constraints
from shoal.constraints import apart, at_most, near, not_on, on, prefer
from shoal.constraints.meaning import after_waiting, could_hold, stages
from shoal.messages.intake import BadMessageError, Intake
from shoal.messages.requests import RequestMessage
from shoal.messages.schema import schema_files
from tests.support.router import request

INTAKE = Intake(RequestMessage, "app")
MANUAL = (Path(__file__).parents[2] / "docs" / "constraints.md").read_text()
SCHEMA = Draft202012Validator(json.loads(schema_files()["requests.json"]))


def read(constraint):
    return INTAKE.validate(request(constraint=constraint)).constraint


def nest(levels, inner="a=1", wrap=lambda inner: {"all": [inner]}):
    return nest(levels - 1, wrap(inner), wrap) if levels else inner


@pytest.mark.parametrize(
    ("helper", "text"),
    [
        (at_most(2, "db", per="node"), "cardinality,node,db,0,1"),
        (at_most(1, "db", per="zone"), "notin,zone,db"),
        (apart("db", namespace="all"), " NOTIN , Node , all/db\r\n"),
        (near("db", within="rack", namespace="app-id", of="a/b"), "in,rack,app-id/a/b/db"),
        (on(disk={"ssd", "nvme"}, cores=8, ecc=True), "and(disk=nvme,ssd:cores=8:ecc=true)"),
        (not_on(os="bsd"), "os != bsd"),
        (on(a=1) & on(b=2) & "c=3" | near("db"), "or(and(a=1:b=2:c=3):in,node,db)"),
        (on(a=1) & (on(b=2) | on(c=3)), "and(a=1:\n  or(b=2:c=3))"),
    ],
)
def test_the_three_forms_say_the_same(helper, text):
    sent = json.loads(SchedulingRequest(**request(constraint=helper)).model_dump_json())
    SCHEMA.validate(sent)
    assert read(text) == helper == read(sent["constraint"])


def test_a_preference_loosens_in_its_time():
    constraint = prefer(on(node="n1"), then=prefer("rack=r1", after="1m"), after="30s")
    nodes = {"n1": "r1", "n2": "r1", "n3": "r2"}
    allowed = {
        wait: [
            name
            for name, rack in nodes.items()
            if could_hold(after_waiting(constraint, wait), {"node": name, "rack": rack}.get)
        ]
        for wait in stages(constraint)
    }
    assert allowed == {0: ["n1"], 30: ["n1", "n2"], 60: ["n1", "n2", "n3"]}


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ("notn,node,db", "column 1: expected in, notin"),
        ("and(a=1:in,node,db", "column 19: ')' is missing"),
        ("and(a=1:in,node,al/db)", "column 17: unknown namespace 'al'; did you mean 'all'?"),
        ("a=1:b=2", "column 4: unexpected ':'; join"),
        ("a=1 and b=2", "column 10: a second '='"),
        ("notin,db", "column 9: expected a scope and a tag"),
        ("cardinality,node,db,0,x", "column 23: expected a whole number"),
        ("cardinality,node,db,3,2", "column 23: the max 2 is less than the min 3"),
        ("db(3),notin,node,db", "`tags` and `count`"),
        ({"any": ["a=1", "in"]}, "constraint.any.1: column 3: a scope is missing"),
        ({"tag": "db", "maximum": 1}, "unknown field 'maximum'; did you mean 'max'?"),
        (
            {"all": [{"lable": "a"}]},
            "constraint.all.0: unknown field 'lable'; did you mean 'label'?",
        ),
        ({"fallback": [{"afer": 3}]}, "did you mean 'after'?"),
        ({"tag": "db", "label": "a"}, "one of the fields tag, label"),
        ({"tag": "db", "min": 2, "max": 1}, "min 2 is more than max 1"),
        ({"tag": "db", "namespace": "app-id"}, "`of`"),
        ({"label": "a", "values": []}, "constraint.values"),
        ({"any": []}, "holds nowhere"),
        (["a=1"], "must be text, or an object"),
        ("a=" + "x" * 8191, "8192 characters"),
        ({"all": ["a=" + "x" * 5000] * 2}, "8192 characters"),
        ({"all": ["a=1"] * 129}, "128 conditions"),
        ("in,node" + ",a" * 129, "128 conditions"),
        (nest(16), "16 deep"),
        (nest(8, "or(" * 8 + "a=1" + ")" * 8), "16 deep"),
        (nest(60, wrap=lambda inner: {"fallback": [{"constraint": inner}]}), "16 deep"),
        ("or(" * 2000 + "a=1" + ")" * 2000, "column 49: is nested more than 16 deep"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_constraint_names_its_cause(constraint, cause):
    with pytest.raises(BadMessageError, match=re.escape(cause)):
        read(constraint)


def test_a_constraint_at_the_limits_is_read():
    assert could_hold(read(nest(15)), {"a": "1"}.get)
    assert len(read({"any": ["a=1"] * 128}).any) == 128


def test_any_text_is_read_or_refused_with_a_column_inside_it():
    rng, refused = random.Random(1), 0
    words = ["in", "cardinality", "and(", "node", "all/", "1", "\x00", "\x1c", "é", *",,:()=! /\n"]
    for _ in range(3000):
        text = "".join(rng.choices(words, k=rng.randrange(9)))
        try:
            read(text)
        except BadMessageError as error:
            refused += 1
            assert 1 <= int(re.match(r"constraint: column (\d+)", str(error))[1]) <= len(text) + 1
    assert 1000 < refused < 3000


def test_the_examples_in_the_manual_are_valid():
    (python,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    exec(python, names := {})
    assert names["request"].constraint
    for example in map(json.loads, re.findall(r"```json\n(.*?)```", MANUAL, re.DOTALL)):
        message = example if "type" in example else request(constraint=example)
        SCHEMA.validate(message)
        assert INTAKE.validate(message).constraint
    assert [name for name in constraints.__all__ if f"`{name}" not in MANUAL] == []
