"""The LCG grid's log over eight unequal sub-clusters, against one pooled cluster of the same size.

    python benchmarks/lcg.py LCG-2005.swf.gz [--limit N] [--load 0.9] [--only pooled balanced]

The production router and schedulers run in virtual time, in which messages take none. Each job is
an app that asks for one CPU in one queue, and no run time is revealed. The log gives no sizes for
its sites, so the pool is sized for the log's work to fill `--load` of it between the first and the
last arrival, and is divided 1:2:...:8. Weights are the sizes. The log is from the Parallel
Workloads Archive (Hui Li; converted by Dror Feitelson).
"""

import argparse
import gc
import math
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import shoal_router
import shoal_scheduler
from shoal.config.model import Config
from shoal.topics import Layout
from shoal_sim.cluster import Cluster, Message
from shoal_sim.replay import Submission, submissions
from shoal_sim.stand_ins import Apps
from shoal_sim.traces import read_trace

PARTS = range(1, 9)
TOLERANCE = 0.10


def policies(sizes: dict[str, int]) -> dict[str, dict[str, Any]]:
    """`reject` runs nothing. A hash of the one queue would use one sub-cluster."""
    return {
        "balanced": {},
        "home": {"policy": "home"},
        "hash": {"policy": "hash", "key": "user"},
        "uniform": {"policy": "uniform"},
        "weighted": {"policy": "weighted", "weights": sizes},
        "priority": {"policy": "priority", "weights": sizes},
        "load": {"policy": "load"},
        "locality": {"policy": "locality", "weights": sizes},
        "balanced-unmoved": {"rebalance": False},
    }


def waits(
    planned: Sequence[Submission], sizes: dict[str, int], routing: dict[str, Any], routers: int
) -> list[float]:
    """In rising order. Every job must start exactly once."""
    nodes = [{"name": n, "sub_cluster": n, "resources": {"cpu": cpu}} for n, cpu in sizes.items()]
    config = Config.model_validate({"nodes": nodes, "root": {"routing": routing}})
    layout = Layout(app_partitions=routers, sub_cluster_partitions=len(sizes))
    cluster = Cluster(config, layout, services=[shoal_router.SERVICE, shoal_scheduler.SERVICE])
    apps, asked, found = Apps(cluster), dict[str, float](), list[float]()

    def note(event: Message) -> None:
        if event["type"] == "allocated":
            found.append(event["time"] - asked.pop(event["app"]))

    def submit(submission: Submission) -> None:
        asked[submission.request["app"]] = cluster.now
        apps.expect(submission.request, submission.run_for or 0)
        cluster.publish(submission.request)
        cluster.events.clear()
        cluster.sent.clear()

    cluster.follow(note)
    for submission in planned:
        cluster.at(submission.at, partial(submit, submission))
    gc.freeze()
    cluster.run_until(math.inf)
    gc.unfreeze()
    assert len(found) == len(planned) and not asked
    return sorted(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    parser.add_argument("--limit", type=int, help="only the first so many jobs")
    parser.add_argument("--load", type=float, default=0.9, help="how full the work makes the pool")
    parser.add_argument("--routers", type=int, default=1, help="router partitions")
    parser.add_argument("--only", nargs="+", choices=["pooled", *policies({})], metavar="RUN")
    options = parser.parse_args()

    planned = submissions(read_trace(options.log, options.limit).jobs, "log", speed=1)
    last = planned[-1].at
    work = sum(min(each.run_for or 0, last - each.at) for each in planned)
    unit = max(1, round(work / max(1, last) / options.load / sum(PARTS)))
    sizes = {f"sub{part}": part * unit for part in PARTS}
    print(f"{len(planned):,} jobs on {sum(sizes.values()):,} CPUs: {list(sizes.values())}")

    means: dict[str, float] = {}
    for name, routing in ({"pooled": {}} | policies(sizes)).items():
        if options.only and name not in options.only:
            continue
        started, fleet = time.process_time(), {"all": sum(sizes.values())}
        found = waits(planned, fleet if name == "pooled" else sizes, routing, options.routers)
        means[name] = sum(found) / len(found)
        ratio = f"{means[name] / means['pooled']:7.3f} x pooled" if means.get("pooled") else ""
        print(
            f"{name:17} mean wait {means[name]:9,.0f} s {ratio}   "
            f"waited {sum(wait > 0 for wait in found) / len(found):4.0%}   "
            f"p99 {found[len(found) * 99 // 100]:9,.0f} s   longest {found[-1]:9,.0f} s   "
            f"({time.process_time() - started:.0f} s of CPU)",
            flush=True,
        )
    if not means.keys() >= {"pooled", "balanced"}:
        return 0
    met = abs(means["balanced"] - means["pooled"]) <= TOLERANCE * means["pooled"]
    print(f"{'met' if met else 'MISSED'}: the default's mean wait within 10% of the pool's")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
