"""What an agent is told about its node, and what it finds out for itself."""

import hashlib
import json
import os
import re
import socket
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
    quantities_only,
    to_amounts,
)
from shoal.settings import EnvSettings, home
from shoal.validation import Name
from shoal.wire.nodes import DEFAULT_RACK, DEFAULT_SUB_CLUSTER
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


_Resources = Annotated[dict[str, Quantity], NoDecode, BeforeValidator(_resources)]
_Labels = Annotated[dict[Name, str], NoDecode, BeforeValidator(_labels)]


class AgentSettings(EnvSettings):
    node_name: Name = Field(default_factory=socket.gethostname)
    sub_cluster: SubClusterName = DEFAULT_SUB_CLUSTER
    rack: Name = DEFAULT_RACK
    node_resources: _Resources = Field(default_factory=dict)
    """`cpu` and `memory` are detected unless they are given."""
    node_labels: _Labels = Field(default_factory=dict)
    node_lease: PositiveDuration = 600
    node_grace: Duration = 10
    """Between TERM and KILL."""
    node_log_retention: PositiveDuration = 7 * 86400
    """How long a task's log is kept after the task has ended."""

    def amounts(self) -> Amounts:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
        detected: dict[str, Quantity] = {
            "cpu": len(os.sched_getaffinity(0)),
            "memory": f"{memory}Mi",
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
