"""The cluster's health. It is an answer, never an error, whatever is down."""

from typing import Any

from shoal.log.port import LogError
from shoal.snapshots.port import Snapshot, SnapshotError
from shoal.usage import ACCOUNTING
from shoal.wire.summaries import LOAD, NODES, SCHEDULER
from shoal.wire.tasks import TASK_SET_MANAGER
from shoal_gateway.cluster import Cluster, is_live, log_deadline, section
from shoal_gateway.views import spelt

ROUTER, ROUTER_SECTION = "federation-router", "router"
KAFKA_SECONDS = 3.0


async def status(cluster: Cluster) -> dict[str, Any]:
    layout = cluster.layout
    services = {"kafka": _health(None), "redis": _health(None)}
    try:
        async with log_deadline(KAFKA_SECONDS):
            await cluster.control()
    except LogError as error:
        services["kafka"] = _health(str(error))

    # The manager's sections are one to a set, and none is needed to see that it lives.
    owners = {
        SCHEDULER: (layout.sub_cluster_partitions, [LOAD, NODES]),
        ROUTER: (layout.app_partitions, []),
        TASK_SET_MANAGER: (layout.app_partitions, []),
        ACCOUNTING: (1, []),
    }
    found: dict[str, dict[int, Snapshot]] = {}
    try:
        for name, (count, sections) in owners.items():
            found[name] = await cluster.snapshots(name, range(count), sections)
    except SnapshotError as error:
        services["redis"] = _health(str(error))
    for name, (count, _) in owners.items():
        services[name] = _service(count, found.get(name))

    control = cluster.last_control
    sub_clusters = [
        _sub_cluster(name, partition, found.get(SCHEDULER, {}).get(partition))
        for partition, name in enumerate(control.claims)
    ]
    return {
        # No work waits for accounting, and it catches up when it returns.
        "healthy": all(each["healthy"] for name, each in services.items() if name != ACCOUNTING),
        "services": services,
        "sub_clusters": sub_clusters,
        "nodes": sum(each["nodes"] for each in sub_clusters if each["live"]),
        "config_version": control.config_version,
    }


def _health(problem: str | None) -> dict[str, Any]:
    return {"healthy": problem is None, "problem": problem}


def _service(count: int, snapshots: dict[int, Snapshot] | None) -> dict[str, Any]:
    live = [snapshot for snapshot in (snapshots or {}).values() if is_live(snapshot)]
    problem = None
    if snapshots is None:
        problem = "unknown while Redis is away"
    elif len(live) < count:
        unowned = f"{count - len(live)} of {count} partitions have " if count > 1 else ""
        problem = f"{unowned}no live owner"
    owners = sorted({snapshot.stamp.owner for snapshot in live})
    return _health(problem) | {"partitions": count, "live": len(live), "owners": owners}


def _sub_cluster(name: str, partition: int, snapshot: Snapshot | None) -> dict[str, Any]:
    load = section(snapshot, LOAD) or {}
    nodes = section(snapshot, NODES) or []
    lost = sum(node["state"] == "lost" for node in nodes)
    return {
        "name": name,
        "partition": partition,
        "live": bool(load) and is_live(snapshot),
        "nodes": len(nodes) - lost,
        "lost_nodes": lost,
        "allocations": load.get("allocations", 0),
        **{field: spelt(load.get(field, {})) for field in ("capacity", "free", "waiting")},
    }
