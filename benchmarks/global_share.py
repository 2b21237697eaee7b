"""How near each team comes to its weighted max-min share of a whole federation.

    python benchmarks/global_share.py [--seeds 3] [--hours 3]

Four unequal sub-clusters serve five teams, of which three may run in only one. Every team has a
backlog of one-CPU tasks, of lengths from 1 to 10 minutes, that it submits in small requests as its
earlier ones end. The production router and schedulers run in virtual time, with no preemption.
A team's share is its mean usage after the first half hour, going by the allocation events.
"""

import argparse
import random
from collections import Counter
from fractions import Fraction
from functools import partial
from itertools import combinations, count
from typing import Any, NamedTuple

from shoal.config.model import Config
from shoal_sim.cluster import Cluster

SIZES = {"a": 160, "b": 96, "c": 64, "d": 32}
WARM_UP = 1800
PER_REQUEST = 4


class Team(NamedTuple):
    weight: int
    homes: tuple[str, ...]


TEAMS = {
    "anywhere": Team(1, tuple(SIZES)),
    "heavy": Team(2, tuple(SIZES)),
    "only-a": Team(2, ("a",)),
    "only-b": Team(1, ("b",)),
    "only-d": Team(1, ("d",)),
}


def exact_shares(sizes: dict[str, int], teams: dict[str, Team]) -> dict[str, float]:
    """The teams with the least room for their weight share it, and so on with what is left."""
    sizes, teams, shares = dict(sizes), dict(teams), {}

    def level(group: tuple[str, ...]) -> Fraction:
        room = sum(
            size for name, size in sizes.items() if any(name in teams[t].homes for t in group)
        )
        return Fraction(room, sum(teams[team].weight for team in group))

    while teams:
        groups = (group for n in range(len(teams), 0, -1) for group in combinations(teams, n))
        tightest = min(groups, key=level)
        shares |= {team: float(level(tightest) * teams[team].weight) for team in tightest}
        for team in tightest:
            sizes |= dict.fromkeys(teams.pop(team).homes, 0)
    return shares


def measure(
    sizes: dict[str, int], teams: dict[str, Team], seconds: float, seed: int, *, fair: bool
) -> dict[str, float]:
    nodes = [
        {"name": f"{name}{{1..{size // 8}}}", "sub_cluster": name, "resources": {"cpu": 8}}
        for name, size in sizes.items()
    ]
    queues = [{"name": name, "weight": team.weight} for name, team in teams.items()]
    config = Config.model_validate({"nodes": nodes, "queues": queues, "global_fairness": fair})
    cluster, rng, ids = Cluster(config, seed=seed), random.Random(seed), count()
    used: dict[str, float] = dict.fromkeys(teams, 0)
    ended: Counter[str] = Counter()

    def ask(team: str) -> None:
        about = {"app": team, "queue": team, "request_id": str(next(ids))}
        size = {"count": PER_REQUEST, "resources": {"cpu": 1}}
        cluster.publish({"type": "request", **about, **size, "sub_clusters": teams[team].homes})

    def end(team: str, allocation: str) -> None:
        cluster.publish({"type": "release", "app": team, "allocations": [allocation]})
        ended[team] += 1
        if ended[team] % PER_REQUEST == 0:
            ask(team)

    def follow(event: dict[str, Any]) -> None:
        for allocation in event["allocations"] if event["type"] == "allocated" else ():
            until = event["time"] + rng.uniform(60, 600)
            used[event["app"]] += max(min(until, seconds) - max(event["time"], WARM_UP), 0)
            cluster.at(until, partial(end, event["app"], allocation["id"]))

    cluster.follow(follow)
    for _ in range(sum(sizes.values()) // PER_REQUEST):
        for team in teams:
            ask(team)
    cluster.run_until(seconds)
    return {team: total / (seconds - WARM_UP) for team, total in used.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--hours", type=float, default=3)
    options = parser.parse_args()
    exact = exact_shares(SIZES, TEAMS)
    print(f"{'CPUs':18}" + "".join(f"{team:>10}" for team in TEAMS) + "   furthest")
    print(f"{'exact':18}" + "".join(f"{exact[team]:10.1f}" for team in TEAMS))
    for fair in (True, False):
        for seed in range(options.seeds):
            got = measure(SIZES, TEAMS, options.hours * 3600, seed, fair=fair)
            worst = max(abs(got[team] / exact[team] - 1) for team in TEAMS)
            label = f"{'global' if fair else 'separate'}, seed {seed}"
            figures = "".join(f"{got[team]:10.1f}" for team in TEAMS)
            print(f"{label:18}{figures}{worst:11.1%}", flush=True)


if __name__ == "__main__":
    main()
