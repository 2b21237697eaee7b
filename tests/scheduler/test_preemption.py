"""Taking a share back."""

from tests.support.scheduler import Harness, add, nodes

ON = {"after": 30, "grace": 10}


def contested(preemption=ON, cpus=8, **config):
    """`hog` fills one node, and ten seconds later `new` wants all of it."""
    h = Harness(nodes=nodes(1, cpu=cpus), preemption=preemption, **config)
    h.ask("hog", "hog", 99)
    h.run_until(10)
    h.ask("new", "new", 99)
    return h


def test_the_youngest_are_warned_after_the_time_out_and_stopped_after_the_grace():
    h = contested()
    h.run_until(1000)
    story = [(e["type"], e["app"], e["time"], len(e["allocations"])) for e in h.events[1:]]
    assert story == [
        ("preempting", "hog", 40, 4),
        ("released", "hog", 50, 4),
        ("allocated", "new", 50, 4),
    ]
    assert sorted(h.ids("released", reason="preempted")) == [f"default-{n}" for n in (5, 6, 7, 8)]
    assert h.deadline is None


def test_nothing_is_preempted_unless_it_is_configured():
    h = contested(preemption=None)
    h.run_until(1000)
    assert h.held() == {"hog": 8}


def test_warnings_and_holds_outlive_a_takeover():
    h = contested()
    h.run_until(45)
    h.restart()
    h.run_until(50)
    assert (h.held(), len(h.ids("preempting"))) == ({"hog": 4, "new": 4}, 4)


def test_a_threshold_restores_that_part_of_the_entitlement():
    h = contested(ON | {"threshold": 0.5})
    h.run_until(1000)
    assert h.held() == {"hog": 6, "new": 2}


def test_a_small_demand_is_restored_whole_under_a_threshold():
    h = Harness(nodes=nodes(1, cpu=40), preemption=ON | {"threshold": 0.5})
    h.ask("hog", "hog", 99)
    h.ask("new", "new", 6)
    h.run_until(1000)
    assert h.held() == {"hog": 34, "new": 6}


def test_a_minimum_has_its_own_time_out():
    new = {"name": "new", "min": {"cpu": 2}, "preemption": {"min_share_after": 5}}
    h = contested(queues=[new])
    h.run_until(25)
    assert h.held() == {"hog": 6, "new": 2}
    h.run_until(50)
    assert h.held() == {"hog": 4, "new": 4}


def test_a_protected_subtree_loses_nothing():
    h = contested(root={"preemptable": False})
    h.run_until(1000)
    assert h.held() == {"hog": 8}


def test_a_victim_runs_its_minimum_time_first():
    h = contested(ON | {"min_run_time": 100})
    h.run_until(1000)
    assert [e["time"] for e in h.events if e["type"] == "preempting"] == [100]


def test_victims_are_reprieved_when_the_need_goes():
    h = contested()
    h.run_until(45)
    h.cancel("new")
    h.run_until(1000)
    assert sorted(h.ids("reprieved")) == sorted(h.ids("preempting"))
    assert h.held() == {"hog": 8}


def test_what_ends_by_itself_during_the_grace_spares_a_victim():
    h = contested()
    h.run_until(45)
    h.release("hog", ["default-1", "default-2"])
    h.run_until(1000)
    assert (h.held(), len(h.ids("released", reason="preempted"))) == ({"hog": 4, "new": 4}, 2)


def test_one_large_victim_is_preferred_to_several_younger_ones():
    h = Harness(nodes=nodes(2, cpu=4), preemption=ON)
    h.ask("hog", "hog", 2, request_id="large", resources={"cpu": 2})
    h.ask("hog", "hog", 4, request_id="small")
    h.ask("new", "new", resources={"cpu": 2})
    h.run_until(1000)
    assert h.ids("preempting") == ["default-2"]


def test_freed_room_is_held_while_the_rest_is_cleared():
    h = Harness(nodes=nodes(1, cpu=8), preemption=ON)
    h.ask("hog", "hog", 99)
    h.ask("new", "new", resources={"cpu": 3})
    h.run_until(35)
    h.release("hog", ["default-8"])
    assert h.held() == {"hog": 7}
    h.run_until(41)
    assert h.held() == {"hog": 5, "new": 1}


def test_nothing_is_evicted_if_the_request_would_still_not_fit():
    h = Harness(
        nodes=nodes(2, cpu=4), preemption=ON, queues=[{"name": "safe", "preemptable": False}]
    )
    for _ in range(2):
        h.ask("safe", "safe")
        h.ask("hog", "hog", 3)
    h.ask("new", "new", resources={"cpu": 4})
    h.configure(**h.config | {"queues": [*h.config["queues"], {"name": "new", "weight": 9}]})
    h.run_until(1000)
    assert h.ids("preempting") == []
    assert "nothing that may be preempted would make room" in h.why("new")[0][1]


def test_why_says_when_the_minimum_run_time_is_what_holds_preemption_back():
    h = contested(ON | {"min_run_time": 100})
    h.run_until(60)
    assert "protected by min_run_time, the oldest for 40s more" in h.why("new")[0][1]
    h.run_until(1000)
    assert h.held() == {"hog": 4, "new": 4}
    assert "min_run_time" not in h.why("hog")[0][1]


def test_a_sibling_is_preempted_under_a_parents_maximum_though_nodes_are_idle():
    team = {"name": "t", "max": {"cpu": 4}, "parent": True}
    h = Harness(nodes=nodes(4, cpu=4), queues=[team], preemption=ON)
    h.ask("hog", "t.hog", 99)
    h.ask("other", "other", 2)
    h.ask("new", "t.new", 99)
    h.run_until(1000)
    assert h.held() == {"hog": 2, "new": 2, "other": 2}


def test_restored_room_is_shared_between_the_apps_of_the_starved_queue():
    h = Harness(nodes=nodes(1, cpu=8), preemption=ON)
    h.ask("hog", "hog", 99)
    h.send(add("a", "new", 99), add("b", "new", 99))
    h.run_until(1000)
    assert h.held() == {"hog": 4, "a": 2, "b": 2}


def test_apps_of_one_leaf_preempt_each_other_only_if_told_to():
    for between_apps, expected in [(False, {"a": 8}), (True, {"a": 4, "b": 4})]:
        h = Harness(nodes=nodes(1, cpu=8), preemption=ON | {"between_apps": between_apps})
        h.ask("a", count=99)
        h.ask("b", count=99)
        h.run_until(1000)
        assert h.held() == expected
