"""What a machine has to offer: CPUs and memory within the agent's own limits, and NVIDIA GPUs."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
NVIDIA_SMI_SECONDS = 20

logger = structlog.get_logger()


class Gpu(NamedTuple):
    device: str
    """As `CUDA_VISIBLE_DEVICES` names it."""
    model: str


def cpus() -> float:
    most: float = len(os.sched_getaffinity(0))
    for cgroup in _cgroups("cpu"):
        match _words(cgroup, "cpu.max") or _words(cgroup, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case quota, period if quota.isdecimal():
                most = min(most, int(quota) * 1000 // int(period) / 1000)
    return most


def memory() -> int:
    most = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for cgroup in _cgroups("memory"):
        match _words(cgroup, "memory.max") or _words(cgroup, "memory.limit_in_bytes"):
            case [limit] if limit.isdecimal():
                most = min(most, int(limit))
    return most


def gpus() -> list[Gpu]:
    """Those that `nvidia-smi` lists, narrowed by the agent's own `CUDA_VISIBLE_DEVICES`."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listed = subprocess.check_output(query, text=True, timeout=NVIDIA_SMI_SECONDS)
    except FileNotFoundError:
        return []
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("nvidia-smi failed, so no GPU is detected", cause=str(error))
        return []
    rows = [[field.strip() for field in line.split(",", 2)] for line in listed.splitlines()]
    rows = [row for row in rows if len(row) == 3 and row[0].isdecimal()]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    found: dict[Gpu, None] = {}
    for name in [row[0] for row in rows] if visible is None else map(str.strip, visible.split(",")):
        matches = [r for r in rows if name == r[0] or (len(name) > 4 and r[1].startswith(name))]
        if len(matches) != 1:
            break  # CUDA too stops at the first name that it cannot place.
        found[Gpu(matches[0][0], matches[0][2])] = None
    return list(found)


def delegated_cgroup() -> Path | None:
    """The cgroup above the agent's own, if systemd has handed it over (`DelegateSubgroup=`)."""
    for line in OWN_CGROUPS.read_text().splitlines():
        if line.startswith("0::/"):
            parent = (CGROUPS / line.removeprefix("0::/")).parent
            with suppress(OSError):
                if os.getxattr(parent, "user.delegate") == b"1":
                    return parent
    return None


def _cgroups(controller: str) -> Iterator[Path]:
    """The agent's own and those above it, in either version. A container shows only the last."""
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / each for each in (own, *own.parents))


def _words(cgroup: Path, *names: str) -> list[str]:
    try:
        return [word for name in names for word in (cgroup / name).read_text().split()]
    except OSError:
        return []
