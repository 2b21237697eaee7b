"""Readers for Alibaba's openb task and node lists, and for the Standard Workload Format."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from shoal.config.document import Place
from shoal.config.model import Nodes
from shoal.config.ranges import MAX_NODES
from shoal.constraints.model import GPU_MODEL
from shoal.errors import ShoalError
from shoal.quantities import Quantity, to_resources
from shoal.validation import explain

MAX_LINE = 65_536
MAX_JOB_NAME = 200

_MIB = 2**20
_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_POD_TIMES = ("creation_time", "deletion_time", "scheduled_time")
_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")
_SWF_FIELDS = 18
_SWF_PARTIAL_RUNS = (2, 3, 4)
_SWF_START = re.compile(r"\s*(;|\d+\s+-?\d+\s+-?\d+\s)")
_SWF_SIZE = re.compile(r"\s*;\s*(MaxProcs|MaxNodes)\s*:\s*(\d{1,9})\b", re.IGNORECASE)
# Three decimals are refused: 12.000 is twelve thousand in much of the world.
_NUMBER = re.compile(r"-?(\d{1,12}(\.(\d{1,2}|\d{4,17}))?|\d(\.\d{1,17})?[eE]\+?0?\d)", re.ASCII)


class Job(NamedTuple):
    name: str
    resources: dict[str, Quantity]
    """Of each allocation."""
    allocations: int = 1
    submit: float = 0
    run_for: float | None = None
    user: str | None = None
    estimate: float | None = None
    """The time that the user asked for, which is also its limit."""
    gpu_models: tuple[str, ...] = ()


@dataclass(slots=True)
class Trace:
    jobs: list[Job] = field(default_factory=list)
    """In order of submission, the first at time 0."""
    timed: bool = True
    nodes: Nodes | None = None
    """The machine, if the trace describes it."""
    remarks: Counter[str] = field(default_factory=Counter)
    """What was assumed or left out, and for how many jobs."""
    time_remarks: Counter[str] = field(default_factory=Counter)
    """The same, of what matters only if the times are used."""


Line = tuple[Place, str]


def read_trace(path: Path, limit: int | None = None) -> Trace:
    """Read an openb task list or an SWF log, or only its first `limit` usable jobs."""
    lines = _lines(path)
    first = next(lines, None)
    if first is None:
        raise ShoalError(f"{path}: the file is empty")
    suffixes = [suffix.lower() for suffix in path.suffixes]
    is_swf = ".swf" in suffixes or (".csv" not in suffixes and _SWF_START.match(first[1]))
    trace, seen = Trace(), dict[str, int]()
    for place, job in islice((_swf if is_swf else _pods)(chain([first], lines), trace), limit):
        if seen.setdefault(job.name, place.line) != place.line:
            raise place.error(f"the job {job.name!r} is also on line {seen[job.name]}")
        trace.jobs.append(job)
    if not trace.jobs:
        causes = "".join(f"; {remark} ({count})" for remark, count in trace.remarks.items())
        raise ShoalError(f"{path}: the file has no job to replay{causes}")
    start = min(job.submit for job in trace.jobs)
    shifted = (job._replace(submit=job.submit - start) for job in trace.jobs)
    trace.jobs = sorted(shifted, key=lambda job: job.submit)
    return trace


def read_nodes(path: Path) -> list[Nodes]:
    """Read an openb node list. A GPU's model becomes the label `gpu_model`."""
    nodes, seen = [], dict[str, int]()
    for place, row in _rows(_lines(path), "node list", _NODE_COLUMNS, ("model",)):
        cpu, memory, gpus = (_whole(row, column, place) for column in _NODE_COLUMNS[1:])
        name = _name(row, "sn", place)
        if seen.setdefault(name, place.line) != place.line:
            raise place.error(f"the node {name!r} is also on line {seen[name]}")
        if len(seen) > MAX_NODES:
            raise place.error(f"a cluster may have {MAX_NODES} nodes at most")
        resources = to_resources({"cpu": cpu, "gpu": gpus * 1000, "memory": memory * _MIB})
        labels = {GPU_MODEL: row["model"]} if row.get("model") else {}
        try:
            nodes.append(Nodes(name=name, resources=resources, labels=labels))
        except ValidationError as error:
            raise place.error(explain(error)) from None
    if not nodes:
        raise ShoalError(f"{path}: the file lists no node")
    return nodes


def _pods(lines: Iterator[Line], trace: Trace) -> Iterator[tuple[Place, Job]]:
    for place, row in _rows(lines, "task list", _POD_COLUMNS, (*_POD_TIMES, "gpu_spec")):
        name = _name(row, "name", place)
        cpu, memory, gpus, part = (_whole(row, column, place) for column in _POD_COLUMNS[1:])
        if gpus and not (0 < part <= 1000 and (gpus == 1 or part == 1000)):
            raise place.error(
                f"gpu_milli must be 1 to 1000 for one GPU, and 1000 for several, not {part}"
            )
        resources = to_resources({"cpu": cpu, "gpu": gpus * part, "memory": memory * _MIB})
        models = {model.strip() for model in row.get("gpu_spec", "").split("|")} - {""}
        job = Job(name, resources, gpu_models=tuple(sorted(models)))
        if not resources:
            trace.remarks["left out, as they ask for nothing"] += 1
            continue
        trace.timed = "creation_time" in row
        yield place, _with_times(job, row, place, trace) if trace.timed else job


def _with_times(job: Job, row: dict[str, str], place: Place, trace: Trace) -> Job:
    submit = start = _number(row["creation_time"], "creation_time", place)
    if not row.get("deletion_time"):
        trace.time_remarks["no deletion_time, so they never end"] += 1
        return job._replace(submit=submit)
    if row.get("scheduled_time"):
        start = _number(row["scheduled_time"], "scheduled_time", place)
    else:
        trace.time_remarks["no scheduled_time, so they run as long as they existed"] += 1
    run_for = _number(row["deletion_time"], "deletion_time", place) - start
    if run_for < 0:
        raise place.error("deletion_time is before the task's start")
    return job._replace(submit=submit, run_for=run_for)


def _swf(lines: Iterator[Line], trace: Trace) -> Iterator[tuple[Place, Job]]:
    sizes: dict[str, int] = {}
    one_cpu: dict[str, Quantity] = {"cpu": 1}
    for place, line in lines:
        if match := _SWF_SIZE.match(line):
            sizes[match[1].lower()] = int(match[2])
            trace.nodes = _machine(sizes.get("maxprocs", 0), sizes.get("maxnodes", 0))
        words = line.partition(";")[0].split()
        if not words:
            continue
        if len(words) != _SWF_FIELDS:
            raise place.error(
                f"an SWF job has {_SWF_FIELDS} fields with spaces between them, and this line "
                f"has {len(words)}; a comment starts with ;"
            )
        submit, run_for, used, asked, estimate, status = (
            _number(words[n - 1], f"field {n}", place) for n in (2, 4, 5, 8, 9, 11)
        )
        _number(words[0], "field 1", place)
        width = asked if asked > 0 else used
        if width != int(width):
            raise place.error(f"{width} is not a whole number of processors")
        if status in _SWF_PARTIAL_RUNS:
            trace.remarks["left out, as they are parts of jobs that have their own lines"] += 1
        elif submit < 0 or run_for < 0 or width <= 0:
            trace.remarks["left out, as their submit time, run time or width is unknown"] += 1
        else:
            user = None if words[11].startswith("-") else f"user{words[11]}"
            job = Job(words[0], one_cpu, int(width), submit, run_for, user)
            if estimate <= 0:
                trace.time_remarks["no requested time, so backfill takes them to be endless"] += 1
            else:
                if run_for > estimate:
                    trace.time_remarks["ran past their requested time, and are cut to it"] += 1
                job = job._replace(run_for=min(run_for, estimate), estimate=estimate)
            yield place, job


def _machine(processors: int, nodes: int) -> Nodes | None:
    processors = processors or nodes
    if not processors:
        return None
    if not nodes or processors % nodes:
        nodes = processors
    if nodes > MAX_NODES:
        return None
    return Nodes(name=f"n{{1..{nodes}}}", resources={"cpu": processors // nodes})


def _lines(path: Path) -> Iterator[Line]:
    """The lines that are not blank. A name that ends in .gz is unpacked."""
    number, name = 0, str(path)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            while line := file.readline(MAX_LINE):
                number += 1
                if "\0" in line:
                    raise Place(name, number).error(
                        "this is not UTF-8 text; a file packed with gzip needs the suffix .gz"
                    )
                if len(line) == MAX_LINE:
                    raise Place(name, number).error(f"a line may have {MAX_LINE - 1} characters")
                if line.strip():
                    yield Place(name, number), line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Place(name, number + 1).error(f"cannot unpack the file: {error}") from None
    except OSError as error:
        raise ShoalError(f"cannot read {path}: {error.strerror}") from None


def _rows(
    lines: Iterator[Line], what: str, needed: tuple[str, ...], optional: tuple[str, ...]
) -> Iterator[tuple[Place, dict[str, str]]]:
    header: list[str] = []
    separator = ","
    for place, line in lines:
        if not header:
            separator = max(",;\t", key=line.count)
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise place.error(f"this is not CSV: {error}") from None
        cells = [cell.strip() for cell in cells]
        if not any(cells):
            continue
        if not header:
            header = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
            _check_header(header, what, needed, optional, place)
        elif any(header[len(cells) :]) or len(cells) > len(header):
            raise place.error(f"this row has {len(cells)} values, and the header {len(header)}")
        else:
            yield place, dict(zip(header, cells, strict=False))


def _check_header(
    header: list[str], what: str, needed: tuple[str, ...], optional: tuple[str, ...], place: Place
) -> None:
    if missing := [column for column in needed if column not in header]:
        raise place.error(
            f"an openb {what} starts with a header that has {', '.join(needed)}, "
            f"and this line lacks {', '.join(missing)}"
        )
    for column in (*needed, *optional):
        if header.count(column) > 1:
            raise place.error(f"the header has {column} twice")


def _name(row: dict[str, str], column: str, place: Place) -> str:
    name = row[column]
    if not 0 < len(name) <= MAX_JOB_NAME or not name.isprintable() or "\ufffd" in name:
        raise place.error(f"{column} must be 1 to {MAX_JOB_NAME} printable characters, in UTF-8")
    if name.lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        raise place.error("this looks like a row of totals: remove it, or rename it if it is not")
    return name


def _number(text: str, what: str, place: Place) -> float:
    if not _NUMBER.fullmatch(text):
        raise place.error(f"{what} must be a plain number such as 12000, not {text[:40]!r}")
    return float(text)


def _whole(row: dict[str, str], column: str, place: Place) -> int:
    number = _number(row[column], column, place)
    if number < 0 or number != int(number):
        raise place.error(f"{column} must be a whole number of 0 or more, not {row[column]!r}")
    return int(number)
