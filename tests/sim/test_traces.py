import gzip
import os
from pathlib import Path

import pytest

from shoal.errors import ShoalError
from shoal_sim.traces import Job, read_nodes, read_trace

PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
late,500,1024,1,250,T4|G2,130,400,150
early,4000,0,0,0,,100,160,
"""
JOBS = [
    Job("early", {"cpu": 4}, 1, 0, 60),
    Job("late", {"cpu": 0.5, "gpu": 0.25, "memory": "1Gi"}, 1, 30, 250, gpu_models=("G2", "T4")),
]
SWF = """\
; MaxNodes: 4
; MaxProcs: 16
1 10 0 60  2 -1 -1  3 99 -1 1  7 1 -1 -1 -1 -1 -1
2 25 0  0  1 -1 -1 -1 99 -1 1 -1 1 -1 -1 -1 -1 -1
3 30 0 -1  1 -1 -1  1 99 -1 5  7 1 -1 -1 -1 -1 -1
"""


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trace.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def test_an_openb_list_gives_jobs_in_order_and_says_what_it_assumed(saved):
    trace = read_trace(saved(PODS))
    assert trace.jobs == JOBS
    assert trace.time_remarks.total() == 1


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PODS.replace("\n", "\r\n"),
        PODS.replace("\n", "\r"),
        PODS.replace(",", ";"),
        PODS.replace(",", "\t"),
        PODS.replace(",", " , "),
        "\n" + PODS.replace("\n", "\n,,,\n\n"),
        PODS.replace("\n", ",\n"),
        PODS.replace("4000", "4e+03"),
        PODS.replace("cpu_milli", "CPU Milli").replace("late", '"late"').replace("150", "150.0"),
    ],
)
def test_the_way_in_which_a_list_was_saved_makes_no_difference(saved, text):
    assert read_trace(saved(text)).jobs == JOBS


def test_gzip_goes_by_the_suffix(saved):
    packed = gzip.compress(PODS.encode())
    assert read_trace(saved(packed, "trace.csv.gz")).jobs == JOBS
    with pytest.raises(ShoalError, match=r"needs the suffix \.gz"):
        read_trace(saved(packed))
    with pytest.raises(ShoalError, match="cannot unpack"):
        read_trace(saved(packed[:-20], "cut.csv.gz"))


def test_a_list_without_times(saved):
    trace = read_trace(saved("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,0,0,2,1000\n"))
    assert (trace.timed, trace.jobs) == (False, [Job("p", {"gpu": 2})])


def test_swf_takes_the_width_that_was_asked_for_and_the_machine_of_its_header(saved):
    trace = read_trace(saved(SWF, "log.txt"))
    assert trace.jobs == [
        Job("1", {"cpu": 1}, 3, 0, 60, "user7", estimate=99),
        Job("2", {"cpu": 1}, 1, 15, 0, estimate=99),
    ]
    assert (trace.nodes.count, trace.nodes.resources) == (4, {"cpu": 4})
    assert sum(n for remark, n in trace.remarks.items() if "left out" in remark) == 1


@pytest.mark.parametrize(
    ("asked", "times", "remark"), [("45", (45, 45), "ran past"), ("-1", (60, None), "no requested")]
)
def test_swf_takes_the_requested_time_as_estimate_and_limit(saved, asked, times, remark):
    trace = read_trace(saved(SWF.replace("3 99", f"3 {asked}"), "a.swf"))
    assert (trace.jobs[0].run_for, trace.jobs[0].estimate) == times
    assert [said.startswith(remark) for said in trace.time_remarks] == [True]


def test_a_limit_reads_no_further(saved):
    assert len(read_trace(saved(SWF + "junk\n", "a.swf"), limit=2).jobs) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("My trace\n" + PODS, "line 1: .* lacks name, cpu_milli"),
        (PODS.splitlines()[0], "no job to replay"),
        (PODS.replace("4000", "4.000"), "line 3: cpu_milli must be a plain number"),
        (PODS.replace("1024", "1,024"), "line 2: this row has 10 values"),
        (PODS.replace("4000", "-4"), "line 3: cpu_milli must be a whole number of 0 or more"),
        (PODS.replace("1,250", "2,250"), "line 2: gpu_milli must be .* 1000 for several"),
        (PODS.replace("1,250", "1,0"), "line 2: gpu_milli must be 1 to 1000"),
        (PODS.replace("400,", "140,"), "line 2: deletion_time is before"),
        (PODS.replace("early", "late"), "line 3: the job 'late' is also on line 2"),
        (PODS.replace("early", "\x1b[2J"), "line 3: name must be"),
        (PODS + "Total,4500,1024,3,1250,,230,560,150", "line 4: this looks like a row of totals"),
        (PODS + "x" * 100_000, "line 4: a line may have"),
        (SWF + "4 40 0\n", "line 6: an SWF job has 18 fields .* has 3"),
        (SWF.replace("60", "1m"), "line 3: field 4 must be a plain number"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_is_named_with_its_line(saved, text, message):
    with pytest.raises(ShoalError, match=message):
        read_trace(saved(text, "trace"))


def test_a_node_list(saved):
    text = "sn,cpu_milli,memory_mib,gpu,model\na,32000,2048,0,\nb,64000,1024,8,T4\n"
    plain, gpus = read_nodes(saved(text))
    assert (plain.name, plain.resources, plain.labels) == ("a", {"cpu": 32, "memory": "2Gi"}, {})
    assert (gpus.resources["gpu"], gpus.labels) == (8, {"gpu_model": "T4"})
    with pytest.raises(ShoalError, match="line 3: the node 'a' is also on line 2"):
        read_nodes(saved(text.replace("b,6", "a,6")))


@pytest.mark.parametrize(
    ("name", "jobs", "fractions"),
    [
        ("openb/openb_pod_list_default.csv.gz", 8152, 3078),
        ("openb/openb_pod_list_gpuspec33.csv.gz", 8152, 3078),
        ("openb/openb_pod_list_multigpu50.csv.gz", 9061, 3078),
        ("KTH-SP2.swf.gz", 28_489, 0),
    ],
)
def test_the_published_traces_are_read_whole(name, jobs, fractions):
    if not (data := os.environ.get("SHOAL_TEST_DATA")):
        pytest.skip("SHOAL_TEST_DATA does not name the folder of the public traces")
    trace = read_trace(Path(data, "traces", name))
    assert len(trace.jobs) == jobs
    assert sum(0 < job.resources.get("gpu", 0) < 1 for job in trace.jobs) == fractions
