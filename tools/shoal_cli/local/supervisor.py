"""Starts programs, and starts them again when they die."""

import asyncio
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import structlog

from shoal.errors import ShoalError
from shoal_cli.local.programs import Program
from shoal_cli.local.state import Process, State

SHORTEST_LIFE = 3.0
"""A program that keeps dying is started at most once in so many seconds."""
LARGEST_LOG = 64 * 2**20

logger = structlog.get_logger()


@dataclass
class _Child:
    program: Program
    handle: subprocess.Popen[bytes]
    process: Process
    since: float


class Supervisor:
    def __init__(self, state: State, logs: Path) -> None:
        self._state = state
        self._logs = logs
        self._children: dict[str, _Child] = {}
        self.restarts = False
        """Until the cluster has been ready once, a death is a failure to start."""

    def start(self, program: Program) -> None:
        handle = program.start(self._log_of(program))
        process = Process.of(program.service, handle.pid)
        self._children[program.name] = _Child(program, handle, process, time.monotonic())
        self._state.processes = [child.process for child in self._children.values()]
        self._state.save()

    async def watch(self) -> None:
        while True:
            for child in list(self._children.values()):
                try:
                    self._tend(child)
                except OSError as error:
                    # A full disk or process table passes, and the others still need tending.
                    logger.error("cannot tend", program=child.program.name, cause=str(error))
                    await asyncio.sleep(1)
            await asyncio.sleep(0.2)

    def _tend(self, child: _Child) -> None:
        log, name = self._log_of(child.program), child.program.name
        if (code := child.handle.poll()) is None:
            _rotate(log)
        elif not self.restarts:
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-10:])
            raise ShoalError(f"{name} ended with status {code} while starting. From {log}:\n{tail}")
        elif time.monotonic() - child.since >= SHORTEST_LIFE:
            logger.warning("restarting", program=name, status=code)
            self.start(child.program)

    def _log_of(self, program: Program) -> Path:
        return self._logs / f"{program.name}.log"


def _rotate(log: Path) -> None:
    """By copying, as the program keeps its file open."""
    if log.exists() and log.stat().st_size > LARGEST_LOG:
        shutil.copyfile(log, log.with_suffix(".log.1"))
        log.write_bytes(b"")
