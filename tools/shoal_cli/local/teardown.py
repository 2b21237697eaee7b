"""Stopping the local cluster, or what a killed supervisor left of it."""

import time
from contextlib import AbstractContextManager
from pathlib import Path

from shoal.settings import home
from shoal_cli.local import access, state
from shoal_cli.local.files import locked

_STORES = ("kafka", "redis")


def lock_file() -> Path:
    return home() / "cluster.lock"


def cluster_lock() -> AbstractContextManager[bool]:
    """Held by the supervisor for its whole life, and by whoever cleans up after one."""
    return locked(lock_file(), wait=False)


def down() -> bool:
    """Whether there was anything to stop."""
    access.isolate()
    if not lock_file().exists():
        return False
    stopped = False
    while True:
        with cluster_lock() as taken:
            if taken:
                return clean_up() or stopped
        if (found := state.load()) and found.supervisor.is_alive():
            state.stop([found.supervisor], patience=60)
            stopped = True
        time.sleep(0.05)


def clean_up() -> bool:
    """End all that is on record, and say whether anything was. The caller holds the lock."""
    if (found := state.load()) is None:
        return False
    if not found.embedded:
        state.stop([p for p in found.processes if p.service not in _STORES], patience=10)
    if found.nodes:
        from shoal_cli.local import agents

        agents.shut_down(found.nodes, embedded=found.embedded)
    state.stop([p for p in found.processes if p.service in _STORES], patience=20)
    access.withdraw()
    state.state_file().unlink()
    return True
