"""Random histories, in which news is late, repeated and out of order.

The bench checks at each step that the journal equals the state, and that a restored core would
have decided the same. This checks what the public events promise.
"""

import random
from collections import Counter, defaultdict

import pytest

from tests.support.task_sets import Bench, report

ENDINGS = [
    *[("exited", 0, "released")] * 4,
    ("exited", 0, "preempted"),
    ("exited", 1, "released"),
    ("launch_failed", None, "released"),
    ("stopped", -15, "preempted"),
    ("stopped", -15, "expired"),
    ("refused", None, "released"),
    (None, None, "node_lost"),
]


@pytest.mark.parametrize("seed", range(60))
def test_every_index_gets_one_final_result(seed):
    chance, bench = random.Random(seed), Bench()
    retries, cap = chance.randrange(3), chance.randint(1, 8)
    bench.submit(array=f"0-{chance.randrange(15)}%{cap}", retries=retries)
    news, granted, given_up = [], 0, False
    for _ in range(3000):
        if bench.of_type("set_finished"):
            break
        roll = chance.random()
        if roll < 0.25 and (owed := bench.asked[-1] - granted) > 0:
            how_many = chance.randint(1, owed + 1)
            granted += how_many
            for launch in bench.grant(how_many):
                cause, exit_code, reason = chance.choice(ENDINGS)
                news += [report(launch), bench.released(launch, reason)]
                news += [report(launch, cause, exit_code)] if cause else []
        elif roll < 0.28:
            bench.send("resize", count=chance.randrange(20))
        elif roll < 0.285:
            bench.send("cancel")
            given_up = True
        elif roll < 0.4:
            bench.wait(chance.choice([0.1, 1, 30]))
            news += bench.notes
            bench.notes = []
        else:
            chance.shuffle(news)
            batch, news = news[:3], news[3:]
            news += [item for item in batch if chance.random() < 0.2]
            bench.step(*batch)
        assert min(bench.counts.values(), default=0) >= 0
        assert bench.counts.get("running", 0) <= cap
    bench.step(*news)

    finished = bench.events[-1]
    assert bench.of_type("set_finished") == [finished]
    stories = defaultdict(list)
    for event in bench.events:
        if "index" in event:
            stories[event["index"]].append(event)
    assert sum(map(len, stories.values())) == 2 * len(bench.launches)
    finals = Counter()
    for story in stories.values():
        starts, results = story[::2], story[1::2]
        attempts = list(range(1, len(starts) + 1))
        assert [event["attempt"] for event in starts if event["type"] == "started"] == attempts
        assert [event["attempt"] for event in results if event["type"] != "started"] == attempts
        assert not any(event.get("final", True) for event in results[:-1])
        spent = sum(e.get("cause") in ("exited", "launch_failed", "expired") for e in results)
        assert spent <= retries + 1
        if not given_up:
            assert results[-1].get("final", True)
            assert (results[-1]["type"] == "failed") == (spent > retries)
        finals[results[-1]["type"]] += 1
    assert finished["counts"]["succeeded"] == finals["succeeded"]
    if not given_up:
        assert sorted(stories) == list(range(finished["counts"]["total"]))
        assert finished["counts"]["failed"] == finals["failed"]
