"""YARN's recorded answers about constraints, and Shoal's to the same cases."""

import gzip
import json
from pathlib import Path

from shoal.constraints.limits import read_within_limits
from shoal.constraints.meaning import holds

RECORDING = Path(__file__).parents[1] / "data" / "yarn" / "constraints.jsonl.gz"
RECORDS = [json.loads(line) for line in gzip.decompress(RECORDING.read_bytes()).splitlines()]


def shoal_nodes(case):
    """The names of the nodes on which the text holds, or None if it is refused."""
    try:
        constraint = read_within_limits(case["text"])
    except ValueError as error:
        assert str(error).startswith("column "), error
        return None
    return [
        node["name"]
        for node in case["nodes"]
        if holds(constraint, labels(node).get, lambda leaf, n=node: in_bounds(case, n, leaf))
    ]


def labels(node):
    return node["labels"] | {"node": node["name"], "rack": node["rack"]}


def in_bounds(case, node, leaf):
    apps = {
        "self": [case["app"]],
        "not-self": [app for app in case["apps"] if app != case["app"]],
        "all": case["apps"],
        "app-id": [leaf.of],
        "app-tag": [app for app, tags in case["apps"].items() if leaf.of in tags],
    }[leaf.namespace]
    count = sum(
        running["app"] in apps and leaf.tag in running["tags"]
        for other in case["nodes"]
        if labels(other).get(leaf.scope) == labels(node)[leaf.scope]
        for running in other["running"]
    )
    return leaf.min <= count and (leaf.max is None or count <= leaf.max)
