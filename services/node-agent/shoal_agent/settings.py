"""What an agent is told about its node, and what it finds out for itself."""

import hashlib
import json
import os
import re
import socket
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode

from shoal.config.model import SubClusterName
from shoal.quantities import (
    Amounts,
    Duration,
    PositiveDuration,
    Quantity,
    by_resource,
    parse_amount,
    quantities_only,
    to_amounts,
)
from shoal.settings import EnvSettings, home
from shoal.validation import Name
from shoal.wire.nodes import DEFAULT_RACK, DEFAULT_SUB_CLUSTER
from shoal_agent import machine
from shoal_agent.folder import NodeFolder

_PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR")


def _json_object(value: object) -> dict[str, object]:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError('must be a JSON object, as in {"name": "value"}')
    return parsed


def _resources(value: object) -> dict[str, Quantity]:
    """Zeros are kept, as they hide what would be detected."""
    resources = quantities_only(_json_object(value))
    assert isinstance(resources, dict)
    to_amounts(resources)
    return by_resource(resources)


def _labels(value: object) -> dict[str, object]:
    return {
        name: json.dumps(label) if isinstance(label, bool | int | float) else label
        for name, label in _json_object(value).items()
    }


def _size(value: Quantity) -> int:
    try:
        size = parse_amount("memory", value)
    except ValueError:
        size = 0
    if not size:
        raise ValueError("must be a size with a unit, as in 64Mi or 10Gi")
    return size


_Resources = Annotated[dict[str, Quantity], NoDecode, BeforeValidator(_resources)]
_Labels = Annotated[dict[Name, str], NoDecode, BeforeValidator(_labels)]
_Size = Annotated[int, BeforeValidator(_size)]


class AgentSettings(EnvSettings):
    node_name: Name = Field(default_factory=socket.gethostname)
    sub_cluster: SubClusterName = DEFAULT_SUB_CLUSTER
    rack: Name = DEFAULT_RACK
    node_resources: _Resources = Field(default_factory=dict)
    """`cpu`, `memory` and `gpu` are detected unless they are given."""
    node_labels: _Labels = Field(default_factory=dict)
    node_address: str = Field(default_factory=socket.gethostname)
    """At which the members of an elastic set reach this machine."""
    node_task_user: str | None = None
    node_cgroup: Path | None = None
    """A cgroup to make the node's own under. Without it, one that systemd has delegated."""
    node_lease: PositiveDuration = 600
    node_grace: Duration = 10
    """Between TERM and KILL."""
    node_log_retention: PositiveDuration = 7 * 86400
    """How long a task's log is kept after the task has ended."""
    node_log_size: _Size = Field(default="64Mi")  # type: ignore[assignment]
    """How much of the end of each log is kept."""
    node_log_space: _Size = Field(default="10Gi")  # type: ignore[assignment]

    def amounts(self, gpus: list[machine.Gpu] | None = None) -> Amounts:
        detected: dict[str, Quantity] = {
            "cpu": machine.cpus(),
            "memory": f"{machine.memory() // 2**20}Mi",
            "gpu": len(machine.gpus() if gpus is None else gpus),
        }
        return to_amounts(detected | self.node_resources)

    def folder(self) -> NodeFolder:
        name = self.node_name
        if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
            name = "=" + hashlib.sha256(name.encode()).hexdigest()[:32]
        return NodeFolder(home() / "agents" / name)


def task_environment() -> dict[str, str]:
    """The little of the agent's environment that tasks get. A list of secrets would go stale."""
    passed = {k: v for k, v in os.environ.items() if k in _PASSED_ON or k.startswith("LC_")}
    return {"PATH": os.defpath} | passed
