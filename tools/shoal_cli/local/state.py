"""Which processes the local cluster has, kept on disk so that none outlives a killed supervisor."""

import contextlib
import signal
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import psutil

from shoal.settings import home
from shoal_cli.local.files import read_versioned, write_versioned

STATE_VERSION = 1


@dataclass(frozen=True)
class Process:
    service: str
    pid: int
    started: float
    """Seconds from boot, which a corrected clock does not move. Tells a reused pid apart."""

    @classmethod
    def of(cls, service: str, pid: int) -> Self:
        boot = psutil.boot_time()
        return cls(service, pid, psutil.Process(pid).create_time() - boot)

    def is_alive(self) -> bool:
        try:
            same = abs(self.of(self.service, self.pid).started - self.started) < 0.005
            process = psutil.Process(self.pid)
            # A leader that has ended before its threads is a zombie that still holds its ports.
            return same and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
        except psutil.Error:
            return False

    def send(self, number: signal.Signals) -> None:
        if self.is_alive():
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(self.pid).send_signal(number)


@dataclass
class State:
    supervisor: Process
    embedded: bool
    processes: list[Process] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)
    """The sub-cluster of each node that has an agent here, and so may have tasks to stop."""

    def save(self) -> None:
        write_versioned(state_file(), STATE_VERSION, asdict(self))


def state_file() -> Path:
    return home() / "processes.json"


def load() -> State | None:
    if (stored := read_versioned(state_file(), STATE_VERSION)) is None:
        return None
    running = [Process(**process) for process in stored["processes"]]
    return State(Process(**stored["supervisor"]), stored["embedded"], running, stored["nodes"])


def processes() -> list[dict[str, Any]] | None:
    """The live processes of the local cluster, or None if there is no such cluster."""
    if (state := load()) is None:
        return None
    return [{"service": p.service, "pid": p.pid} for p in state.processes if p.is_alive()]


def stop(targets: Sequence[Process], patience: float) -> None:
    """Ask them to end, kill those that take too long, and return when all are gone."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in targets:
            process.send(number)
        deadline = time.monotonic() + patience
        while any(process.is_alive() for process in targets) and time.monotonic() < deadline:
            time.sleep(0.02)
