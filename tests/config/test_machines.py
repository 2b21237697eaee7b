"""YARN's machine list: the resolver, and `machines` in the configuration."""

import hashlib
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal import ShoalError, SubClusterResolver, UnknownNameError
from shoal.config import ranges
from shoal.config.difference import Change, changes
from shoal.control import CONTROL, Control, configure
from shoal.topics import Record

LINES = ["n1,east,r1", " n2 , West, R1", "N3,West, r2"]
PLAIN = "\n".join(LINES) + "\n"


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def resolve(content):
        Path("list").write_bytes(content if isinstance(content, bytes) else content.encode())
        return SubClusterResolver.from_file("list")

    return resolve


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "\ufeff" + PLAIN,
        "\r\n".join(LINES),
        "\r".join(LINES),
        "\n \n,,\n".join(["", *LINES, ""]),
        "\ufeffNode, Sub-cluster, Rack\r\n" + PLAIN,
        "\nhostname,subClusterId,rack_name\n" + PLAIN,
        "name,sub_cluster,rack\n" + PLAIN,
        "FQDN,cluster,rack\n" + PLAIN,
        "NodeManager,SubCluster,Rack\n" + PLAIN,
        "# node, subcluster, rack\n#n4,east,r1\n" + PLAIN,
        "rack,node,subcluster\nr1,n1,east\nR1,n2,West\nr2,N3,West",
        '"n1","east","r1"\n"n2", "West", "R1"\nN3,West,r2,,',
    ],
)
def test_the_ways_of_saving_a_list_read_alike(resolve, load, content):
    resolver = resolve(content)
    assert [resolver.sub_cluster_of(n) for n in ("N1", "n2", "n3")] == ["east", "West", "West"]
    assert resolver.sub_clusters_of("r1") == {"east", "West"}
    config, warnings = load("machines: list")
    assert config.machines.root == {"West": {"r1": ("n2",), "r2": ("N3",)}, "east": {"r1": ("n1",)}}
    assert resolver.warnings == warnings == []


def test_hadoops_own_lists_read_as_in_its_tests():
    folder = Path(os.environ.get("SHOAL_TEST_DATA", "")) / "yarn" / "machine-lists"
    if not folder.is_dir():
        pytest.skip("SHOAL_TEST_DATA has no machine lists")
    resolver = SubClusterResolver.from_file(folder / "nodes")
    homes = [resolver.sub_cluster_of(name) for name in ("node1", "NODE2", "node3", "node4")]
    assert homes == ["subcluster1", "subcluster2", "subcluster3", "subcluster3"]
    assert resolver.sub_clusters_of("rack1") == {"subcluster1", "subcluster2"}
    assert resolver.sub_clusters_of("SUBCLUSTER1-rack1") == {"subcluster1"}
    assert resolver.warnings == []

    resolver.load(folder / "nodes-malformed")
    assert [warning.split(": ")[0][-6:] for warning in resolver.warnings] == ["line 1", "line 2"]
    assert resolver.sub_cluster_of("node3") == "subcluster3"
    assert not (resolver.homes("node", "node1") or resolver.homes("node", "node2"))
    assert not resolver.homes("rack", "rack1")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x,s,", "expected `node, sub-cluster, rack`, with commas, not 2 fields: 'x, s'"),
        ("x,s,r,more", "expected `node, sub-cluster, rack`, with commas, not 4 fields"),
        ("x,,r", "the sub-cluster is empty"),
        (",s,r", "the node is empty"),
        ("x{1..2},s,r", "'x{1..2}' has a brace"),
        ("x,s,r\x01r", "the rack: must not contain control characters"),
    ],
)
def test_a_bad_line_is_skipped_and_reported_with_its_number(resolve, load, line, cause):
    resolver = resolve(f"n1,east,r1\r\n\r\n{line}\r\nn2,east, \r\n")
    (warning,) = resolver.warnings
    assert warning.startswith(f"list, line 3: skipped: {cause}")
    assert load("machines: list").warnings == [warning]
    assert (resolver.sub_cluster_of("n2"), resolver.homes("node", "x")) == ("east", set())


def test_the_last_line_of_a_node_wins_and_the_earlier_rack_stays(resolve):
    resolver = resolve("n,east,r1\nN,west,r2")
    assert (resolver.sub_cluster_of("n"), resolver.sub_clusters_of("r1")) == ("west", {"east"})
    assert resolver.warnings == ["list, line 2: 'N' is also on line 1: this line wins"]


def test_an_unknown_name_is_an_error_that_names_it(resolve):
    resolver = resolve("worker1,east,rack1")
    with pytest.raises(UnknownNameError, match=r"node 'wroker1' is .* did you mean 'worker1'"):
        resolver.sub_cluster_of("wroker1")
    with pytest.raises(LookupError, match="the rack '/rack1' is neither listed nor registered"):
        resolver.sub_clusters_of("/rack1")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"n1;south;r1", "line 1: skipped: .* no line"), (b"n1,south,r1\n\xe9", "line 2: .* UTF-8")],
)
def test_a_reload_replaces_all_or_nothing(resolve, content, cause):
    resolver = resolve(PLAIN)
    resolver.register("own", "north", "r9")
    Path("list").write_bytes(content)
    with pytest.raises(ShoalError, match=cause):
        resolver.load("list")
    assert resolver.sub_cluster_of("n1") == "east"
    Path("list").write_text("n1,south,r1")
    resolver.load("list")
    assert [resolver.homes("node", n) for n in ("n1", "n2", "own")] == [{"south"}, set(), {"north"}]


def test_a_registration_outranks_the_list_and_a_live_one_a_lost_one(resolve):
    resolver = resolve(PLAIN)
    resolver.register("N1", "north", "r2")
    resolver.register("N1", "south", "r7", live=False)
    assert resolver.sub_cluster_of("n1") == "north"
    assert resolver.sub_clusters_of("R2") == {"West", "north"}
    assert resolver.misplaced() == [(("N1", "north", "r2"), "east")]
    resolver.unregister("N1", "north")
    resolver.unregister("N1", "south")
    assert (resolver.sub_cluster_of("n1"), resolver.sub_clusters_of("r2")) == ("east", {"West"})
    assert not resolver.homes("rack", "r7")


@given(st.sets(st.text("019a.", min_size=1, max_size=4) | st.text("01", min_size=9, max_size=11)))
def test_folded_names_expand_to_themselves(names):
    patterns = map(ranges.check, ranges.fold(names))
    assert sorted(name for pattern in patterns for name in ranges.expand(pattern)) == sorted(names)


def test_a_large_list_travels_in_one_small_record(resolve, load):
    resolve("".join(f"host{n}.dc2.example.org,s{n // 1000},r{n // 40}\n" for n in range(5000)))
    record = configure(load("machines: list").config)
    assert len(record.value) < 6000
    machines = Control().after([Record(CONTROL, 0, None, record.value)]).config.machines
    assert len(machines.by_node) == 5000
    assert machines.find("HOST4321.dc2.example.org")[1:] == ("s4", "r108")


def test_a_list_too_large_for_a_record_is_refused_at_load(refusal):
    names = (hashlib.sha512(b"%d" % n).hexdigest().replace("0", "x")[:120] for n in range(7000))
    Path("list").write_text("".join(f"{name},s,r\n" for name in names))
    assert "its 7,000 names take 861,013 bytes" in refusal("machines: list")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("absent", "machines: cannot read absent"),
        ("[a]", "machines takes the name of a machine list"),
        ("{s: {r: ['n{1..2}', N2]}}", "machines: the node 'N2' is named twice"),
        ("{s: {r: ['n{1..999999}']}}", "machines: may name 200,000 machines at most"),
    ],
)
def test_a_bad_setting_names_its_line(refusal, value, cause):
    assert refusal(f"\nmachines: {value}").startswith(f"shoal.yaml, line 2: {cause}")


def test_a_reload_shows_as_a_difference_and_an_xml_file_keeps_the_list(resolve, load):
    resolve(PLAIN)
    old = load("machines: list").config
    assert load("<allocations/>", "a.xml", running=old).config.machines == old.machines
    resolve("n1,West,r1\nn2,West,r1")
    new, warnings = load("machines: list\nnodes: [{name: n2, resources: {cpu: 1}}]")
    assert changes(old, new)[1:] == [
        Change("changed", "listed machine n1", ("sub_cluster: east -> West",)),
        Change("removed", "listed machine N3"),
    ]
    assert warnings == [
        "shoal.yaml, line 2: the machine list has 'n2' in West, rack r1, "
        "and this entry in default, rack default: the entry wins"
    ]
