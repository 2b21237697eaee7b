"""Quantities, intake and the control topic, on what people really send."""

import json
import random

import pytest

from shoal.config.model import Config
from shoal.control import CONTROL, Claim, Control, configure, control_record
from shoal.core import Observed
from shoal.messages.intake import BadMessageError, Intake
from shoal.messages.requests import RequestMessage, SchedulingRequest
from shoal.quantities import format_amount, parse_amount, parse_duration
from shoal.topics import Record
from tests.support.router import Bench, inbox, nodes, public, request

INTAKE = Intake(RequestMessage, "app")
ODD = [None, True, -1, 0, 1e308, 10**40, "", " ", "1e99", "a\tb", "\ud800", "é" * 300, "a.b", "."]
ODD += [[], [[]], ["east"], {}, {"cpu": []}, {"cpu": 1e308}, {"": 1}, "sync", "move", "release"]


def garbled(seed):
    rng = random.Random(seed)
    for _ in range(2000):
        fields = rng.sample([*SchedulingRequest.model_fields, "allocations", ""], 2)
        value = bytearray(json.dumps(request() | {f: rng.choice(ODD) for f in fields}).encode())
        if rng.random() < 0.2:
            value[rng.randrange(len(value))] = rng.randrange(256)
        yield bytes(value)
    yield from (b"[" * 100_000, b'{"app":' + b"9" * 9000 + b"}", b"x" * 600_000)


@pytest.mark.parametrize(
    ("name", "text", "amount"),
    [("cpu", 0.1 + 0.2, 300), ("cpu", "250m", 250), ("memory", " 1.5 gib", 3 << 29)],
)
def test_quantities_are_exact_and_read_back(name, text, amount):
    assert parse_amount(name, text) == amount == parse_amount(name, format_amount(name, amount))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("memory", 4, "ambiguous"), ("cpu", 0.0001, "finer"), ("fpga", 1.5, "whole")],
)
def test_a_bad_quantity_names_its_cause(name, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_amount(name, text)


def test_durations():
    assert [parse_duration(text) for text in (90, "1H30m", "500ms")] == [90, 5400, 0.5]


def test_a_byte_order_mark_and_crlf_change_nothing():
    plain = json.dumps(request()).encode()
    assert INTAKE.address(b"\xef\xbb\xbf" + plain + b"\r\n") == INTAKE.address(plain)


def test_intake_raises_nothing_but_its_own_error():
    refused = 0
    for value in garbled(1):
        try:
            INTAKE.validate(INTAKE.address(value)[1])
        except BadMessageError:
            refused += 1
    assert 1000 < refused < 2000


def test_the_router_answers_every_garbled_record_once():
    bench, values = Bench(), list(garbled(2))
    bench.step(Observed({0: b"{"}), inbox({"type": "what"}), *map(public, values))
    assert len(bench.events) + len(bench.dead) == len(values) + 1


def test_control_keeps_claims_for_good_and_passes_over_bad_records():
    good = [
        control_record(Claim(sub_cluster="lab")),
        configure(Config(nodes=nodes(east=1, lab=1))),
        configure(Config(), replaces=1),
        configure(Config(nodes=nodes(late=1)), replaces=1),
    ]
    values = [*(record.value for record in good), *garbled(3)]
    control = Control().after(Record(CONTROL, n, None, v) for n, v in enumerate(values))
    assert (control.claims, control.config_version) == (("lab", "east"), 2)
    assert control.refused[0] == len(values) - 1
