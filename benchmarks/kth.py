"""Backfill on an SWF log, through the production router and scheduler in virtual time.

    python benchmarks/kth.py KTH-SP2.swf.gz            # EASY and the default, against the targets
    python benchmarks/kth.py LOG.swf.gz --grid [--processors N] [--limit N]

The conditions are those of the results published with github.com/jad-darrous/predictsim: the
processors are interchangeable, so they are one node; jobs without a run time are dropped; a run
is cut to its requested time, which is all that the scheduler is told. Each job is a gang of one-CPU
allocations. `--per-node` spreads the processors over many nodes instead. The log is from the
Parallel Workloads Archive (Lars Malinowsky, KTH; converted by Dror Feitelson).
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from shoal.config.model import Config
from shoal.quantities import to_amounts
from shoal_sim.measures import Spread
from shoal_sim.replay import Submission, simulate, submissions
from shoal_sim.traces import read_trace

KTH_JOBS = 28_481
EASY_SLOWDOWN, TOLERANCE = 92.58, 0.01
BEST_SLOWDOWN, ITS_LONGEST_RESPONSE = 69.41, 372_238
"""Published for EASY with the shortest job backfilled first."""

EASY = {
    "queues": [{"name": "default", "policy": "fifo"}],
    "backfill": {"reservations": 1, "order": "arrival"},
}
GRID = {
    f"{order}, {reservations} reserved": {
        "backfill": {"reservations": reservations, "order": order}
    }
    for reservations in (1, 2, 16)
    for order in ("arrival", "shortest", "smallest")
}


def run(name: str, planned: list[Submission], config: dict[str, Any]) -> tuple[Spread, Spread]:
    started = time.process_time()
    outcome = simulate(planned, Config.model_validate(config))
    assert not outcome.verdict.faults, outcome.verdict.faults[:3]
    spreads = outcome.measures.spreads
    slowdown, response = spreads["bounded_slowdown"], spreads["response"]
    assert slowdown and response and slowdown.count == len(planned), outcome.verdict.requests
    print(
        f"{name:24} bounded slowdown {slowdown.mean:8.2f}   "
        f"response: mean {response.mean:7,.0f} s, longest {response.max:9,.0f} s   "
        f"({time.process_time() - started:.0f} s of CPU)",
        flush=True,
    )
    return slowdown, response


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    parser.add_argument("--grid", action="store_true", help="also try other backfill settings")
    parser.add_argument("--processors", type=int, help="instead of those of the header")
    parser.add_argument("--per-node", type=int, help="processors on each node")
    parser.add_argument("--limit", type=int, help="only the first so many jobs")
    options = parser.parse_args()

    trace = read_trace(options.log, options.limit)
    if not (options.processors or trace.nodes):
        parser.error("the header has no MaxProcs: give --processors")
    processors = options.processors or (
        trace.nodes.count * to_amounts(trace.nodes.resources)["cpu"] // 1000
    )
    per_node = options.per_node or processors
    nodes = {
        "nodes": [{"name": f"n{{1..{processors // per_node}}}", "resources": {"cpu": per_node}}]
    }
    planned = submissions([job for job in trace.jobs if job.run_for], "log", speed=1)
    print(f"{len(planned):,} jobs on {processors // per_node:,} nodes of {per_node:,} processors")

    easy, _ = run("EASY", planned, nodes | EASY)
    default, response = run("default", planned, nodes)
    for name, settings in GRID.items() if options.grid else ():
        run(name, planned, nodes | settings)
    if (len(planned), processors) != (KTH_JOBS, 100):
        return 0
    targets = {
        f"EASY within 1% of {EASY_SLOWDOWN}": abs(easy.mean / EASY_SLOWDOWN - 1) <= TOLERANCE,
        f"default below {BEST_SLOWDOWN}": default.mean < BEST_SLOWDOWN,
        f"no response over {ITS_LONGEST_RESPONSE:,} s": response.max <= ITS_LONGEST_RESPONSE,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
