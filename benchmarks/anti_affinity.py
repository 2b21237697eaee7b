"""How the cost of placing mutually anti-affine allocations grows with their number.

    python benchmarks/anti_affinity.py

N allocations that may not share a node are placed on N nodes, each of which has room for many. The
CPU time is that of the production router and scheduler, from the requests to their last event. The
two sizes are run in alternating rounds, and the figure is the ratio of their medians. A case fails
at once if it is already past the target at four times the small size.
"""

import gc
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from shoal.config.model import Config
from shoal.runtime.process import GC_THRESHOLDS
from shoal_sim.cluster import Cluster

SMALL, LARGE, MOST_RATIO = 500, 5000, 15
ROUNDS = 5

Batches = list[list[dict[str, Any]]]
"""The cluster comes to rest after each."""


def request(app: str, count: int) -> dict[str, Any]:
    apart = {"tags": ["db"], "constraint": "notin,node,all/db", "resources": {"cpu": 1}}
    return {"type": "request", "app": app, "request_id": "r", "count": count, **apart}


CASES: dict[str, Callable[[int], Batches]] = {
    "one request": lambda n: [[request("db", n)]],
    "one gang": lambda n: [[request("db", n) | {"gang": True}]],
    "an app each, at once": lambda n: [[request(f"db{i}", 1) for i in range(n)]],
    "an app each, in turn": lambda n: [[request(f"db{i}", 1)] for i in range(n)],
}


def seconds(size: int, batches: Batches) -> float:
    nodes = [{"name": f"n{{1..{size}}}", "resources": {"cpu": 32}}]
    cluster = Cluster(Config.model_validate({"nodes": nodes}))
    cluster.run_until(0)
    gc.collect()
    started = time.process_time()
    for batch in batches:
        for message in batch:
            cluster.publish(message)
        cluster.run_until(0)
    spent = time.process_time() - started
    used = [a["node"] for e in cluster.events if e["type"] == "allocated" for a in e["allocations"]]
    assert len(used) == len(set(used)) == size, f"{len(used)} placed on {len(set(used))} nodes"
    return spent


def main() -> int:
    gc.set_threshold(*GC_THRESHOLDS)
    print(f"{SMALL:,} on {SMALL:,} nodes, and {LARGE:,} on {LARGE:,}; the target is {MOST_RATIO}.")
    ratios = []
    for name, batches in CASES.items():
        small, probe = (seconds(n, batches(n)) for n in (SMALL, 4 * SMALL))
        if probe > MOST_RATIO * small:
            ratios.append(probe / small)
            print(f"{name}: MISSED, with a ratio of {ratios[-1]:.1f} at only {4 * SMALL:,}")
            continue
        rounds = [[seconds(n, batches(n)) for n in (SMALL, LARGE)] for _ in range(ROUNDS)]
        small, large = (statistics.median(times) for times in zip(*rounds, strict=True))
        ratios.append(large / small)
        print(f"{name}: {small * 1e3:,.0f} ms and {large * 1e3:,.0f} ms, ratio {ratios[-1]:.1f}")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
