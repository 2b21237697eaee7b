"""What `shoal simulate` and `shoal replay-trace` print and write."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from shoal.errors import ShoalError
from shoal.quantities import describe_duration
from shoal.wire.tasks import SET_SECTION_PREFIX, TASK_SET_MANAGER
from shoal_sim.cluster import Cluster, Message
from shoal_sim.measures import Measures

MOST_LINES = 10

Table = list[Sequence[str]]
"""Rows, the first of which is the header."""


def task_sets(cluster: Cluster) -> list[Message]:
    return [
        {"set": each.name, "state": each.state, "counts": each.counts}
        for partition in range(cluster.layout.app_partitions)
        for name, each in sorted(cluster.summary(TASK_SET_MANAGER, partition).items())
        if name.startswith(SET_SECTION_PREFIX)
    ]


def rejection(event: Message) -> str:
    name = "/".join(event[key] for key in ("set", "app", "request_id") if event.get(key))
    return f"rejected {name} ({event['reason']}): {event['message']}"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some(lines: Sequence[str], most: int = MOST_LINES) -> list[str]:
    rest = [f"... and {len(lines) - most:,} more; --json has them all"] if lines[most:] else []
    return [*map(printable, lines[:most]), *rest]


def print_some(lines: Sequence[str]) -> None:
    for line in some(lines):
        print(line)


def tables(measures: Measures) -> list[Table]:
    return [rows for rows in (_queues(measures), _spreads(measures)) if len(rows) > 1]


def _queues(measures: Measures) -> Table:
    queues = measures.queues
    columns = {
        "queue": [queue.name for queue in queues],
        "allocated": [f"{queue.allocated:,}" for queue in queues],
        "preempted": [f"{queue.preempted:,}" for queue in queues],
        "running": [f"{queue.running:,}" for queue in queues],
        "waiting": [f"{queue.waiting:,}" for queue in queues],
        "mean wait": [describe_duration(q.mean_wait) if q.allocated else "-" for q in queues],
    }
    for resource in ("cpu", "gpu"):
        if any(queue.hours.get(resource) for queue in queues):
            columns[f"{resource}-hours"] = [f"{q.hours.get(resource, 0):,.2f}" for q in queues]
    return [list(columns), *zip(*columns.values(), strict=True)]


def _spreads(measures: Measures) -> Table:
    rows: Table = [["", "jobs", "mean", "median", "95%", "max"]]
    for name, each in measures.spreads.items():
        if each:
            values = each.mean, each.median, each.p95, each.max
            cells = (f"{v:,.2f}" if "slowdown" in name else describe_duration(v) for v in values)
            rows.append([name.replace("_", " "), f"{each.count:,}", *cells])
    return rows


def figures(measures: Measures) -> list[str]:
    used = [f"{part:.1%} of {resource}" for resource, part in measures.utilisation.items()]
    fair = [f"{index:.3f} between {whom}" for whom, index in measures.fairness.items() if index]
    lost = [f"{n:,.2f} {r}-hours lost" for r in ("cpu", "gpu") if (n := measures.hours_lost[r])]
    return [
        f"utilisation: {', '.join(used) or 'no node has anything'}",
        f"fairness (1 is even): {', '.join(fair) or 'no queues or users to compare'}",
        f"preemptions: {', '.join([f'{measures.preempted:,}', *lost])}",
    ]


def print_measures(measures: Measures) -> None:
    """Never cut or wrapped to a terminal's width, so that every figure is whole."""
    for rows in tables(measures):
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        print()
        for name, *cells in rows:
            aligned = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
            print(name.ljust(first), *aligned, sep="  ")
    print("", *figures(measures), sep="\n")


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ShoalError(f"{path} is named twice, and writing to it would lose what it holds")
        taken.add(path.resolve())


def write_events(path: Path, events: Iterable[Message]) -> None:
    write_lines(path, (json.dumps(event) + "\n" for event in events))


def write_lines(path: Path, lines: Iterable[str], mode: str = "w") -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.writelines(lines)
    except OSError as error:
        raise ShoalError(f"cannot write {path}: {error.strerror}") from None
