"""Turns a trace into requests, and plays them to the simulator."""

import json
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from shoal.config.model import Config, Nodes
from shoal.config.tree import QueueTree
from shoal.errors import ShoalError
from shoal.quantities import to_amounts
from shoal.topics import Layout
from shoal_sim.checker import Node, Verdict, check
from shoal_sim.cluster import Cluster, Message
from shoal_sim.measures import Measures, capacity_of
from shoal_sim.stand_ins import Apps
from shoal_sim.traces import Job

REQUEST_ID = "job"


class Submission(NamedTuple):
    at: float
    request: Message
    run_for: float | None


class Outcome(NamedTuple):
    events: list[Message]
    verdict: Verdict
    measures: Measures
    seconds: float
    remarks: list[str]
    """What the checker could not judge."""


def submissions(
    jobs: Sequence[Job], prefix: str, speed: float | None, queue: str | None = None
) -> list[Submission]:
    """Each job is an app of its own. Without a speed, all come at once and none ends."""
    planned = []
    for job in jobs:
        request: Message = {
            "type": "request",
            "app": f"{prefix}.{job.name}",
            "request_id": REQUEST_ID,
            "count": job.allocations,
            "resources": job.resources,
        }
        request |= {key: value for key, value in (("queue", queue), ("user", job.user)) if value}
        if job.allocations > 1:
            request["gang"] = True
        if job.gpu_models:
            request["gpu_models"] = list(job.gpu_models)
        if speed is not None and job.estimate is not None:
            request["duration"] = job.estimate / speed
        if speed is None:
            planned.append(Submission(0, request, None))
        else:
            run_for = None if job.run_for is None else job.run_for / speed
            planned.append(Submission(job.submit / speed, request, run_for))
    return planned


def deal(groups: Sequence[Nodes], sub_clusters: int) -> list[Nodes]:
    """Deal the nodes out in turn to `sub1`, `sub2`, ..., so that each gets a like mix."""
    nodes = [(name, group) for group in groups for name in group.names()]
    if sub_clusters > len(nodes):
        raise ShoalError(f"{sub_clusters} sub-clusters need as many nodes; there are {len(nodes)}")
    return [
        group.model_copy(update={"name": name, "sub_cluster": f"sub{rank % sub_clusters + 1}"})
        for rank, (name, group) in enumerate(nodes)
    ]


def config_text(groups: Sequence[Nodes]) -> str:
    """A `shoal.yaml` of these nodes. JSON is YAML, and needs no thought about quoting."""
    rows = (group.model_dump(mode="json", exclude_defaults=True) for group in groups)
    return "nodes:\n" + "".join(f"  - {json.dumps(row, ensure_ascii=False)}\n" for row in rows)


def node_list(groups: Sequence[Nodes]) -> dict[str, Node]:
    return {
        name: Node(group.sub_cluster, to_amounts(group.resources), group.rack, group.labels)
        for group in groups
        for name in group.names()
    }


def has_limits(config: Config) -> bool:
    """Whether a request may rightly wait although a node has room for it."""
    return (
        config.max_running_apps_per_user is not None
        or any(user.max_running_apps is not None for user in config.users.values())
        or any(
            spec.max
            or spec.child_max
            or spec.max_running_apps is not None
            or spec.min_share_after is not None
            or spec.fair_share_after is not None
            for spec in QueueTree(config)
        )
    )


def limits_remarks(limited: bool) -> list[str]:
    unjudged = "waiting is not judged, as limits, preemption or closed nodes may be its cause"
    return [unjudged] if limited else []


def simulate(planned: Sequence[Submission], config: Config, seed: int = 0) -> Outcome:
    sub_clusters = {group.sub_cluster for group in config.nodes}
    cluster = Cluster(config, Layout(sub_cluster_partitions=max(1, len(sub_clusters))), seed)
    apps = Apps(cluster)

    def submit(submission: Submission) -> None:
        if submission.run_for is not None:
            apps.expect(submission.request, submission.run_for)
        cluster.publish(submission.request)

    for submission in planned:
        cluster.at(submission.at, partial(submit, submission))
    cluster.run_until(math.inf)

    limited = has_limits(config)
    end = cluster.events[-1]["time"] if cluster.events else 0

    def judge() -> Verdict:
        requests = (message for _, message in cluster.sent)
        return check(requests, cluster.events, node_list(config.nodes), limited=limited)

    if (verdict := judge()).to_ask:
        for app in verdict.to_ask:
            cluster.publish({"type": "why", "app": app})
        cluster.run_until(cluster.now)
        verdict = judge()
    measures = Measures(cluster.sent, cluster.events, [(0, capacity_of(config.nodes))], config, end)
    return Outcome(cluster.events, verdict, measures, end, limits_remarks(limited))
