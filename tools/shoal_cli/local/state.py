"""Which processes the local cluster has, kept on disk so that none outlives a killed supervisor."""

import contextlib
import json
import signal
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import psutil

from shoal.errors import NewerFormatError, ShoalError
from shoal.settings import home
from shoal_cli.local.files import write_private

STATE_VERSION = 1


@dataclass(frozen=True)
class Process:
    service: str
    pid: int
    started: float
    """Seconds from boot, which a corrected clock does not move. Tells a reused pid apart."""

    @classmethod
    def of(cls, service: str, pid: int) -> Self:
        return cls(service, pid, psutil.Process(pid).create_time() - psutil.boot_time())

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
    nodes: list[str] = field(default_factory=list)
    """Those that have an agent here, and so may have tasks to stop."""

    def save(self) -> None:
        write_private(state_file(), json.dumps({"version": STATE_VERSION, **asdict(self)}))


def state_file() -> Path:
    return home() / "processes.json"


def load() -> State | None:
    try:
        stored = json.loads(state_file().read_bytes())
        if stored["version"] > STATE_VERSION:
            raise NewerFormatError(str(state_file()), stored["version"], STATE_VERSION)
        running = [Process(**process) for process in stored["processes"]]
        return State(Process(**stored["supervisor"]), stored["embedded"], running, stored["nodes"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ShoalError(f"cannot read {state_file()}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise ShoalError(
            f"{state_file()} is damaged: end the cluster's processes, if any run, and delete it"
        ) from None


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
