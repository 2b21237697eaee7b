"""A local cluster, driven only through the `shoal` command."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil


class LocalCluster:
    def __init__(self, folder: Path, executable: Path | None = None) -> None:
        self.folder = folder
        self.home = folder / "the home"
        self.executable = executable or Path(sys.executable).with_name("shoal")
        self.variables = {"SHOAL_HOME": str(self.home)}

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.executable, *arguments],
            cwd=self.folder,
            env=os.environ | self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.executable, *arguments],
            cwd=self.folder,
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
        )

    def shoal(self, *arguments: str) -> str:
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask(self, *arguments: str) -> Any:
        return json.loads(self.shoal(*arguments, "--json"))

    def record(self) -> dict[str, Any]:
        return json.loads((self.home / "processes.json").read_text())

    def pids(self, service: str) -> list[int]:
        return [p["pid"] for p in self.record()["processes"] if p["service"] == service]

    def survivors(self) -> list[psutil.Process]:
        """Found without asking Shoal: all that works in this folder, or has it for its home."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("SHOAL_HOME") == str(self.home)
                if ours or Path(process.cwd()).is_relative_to(self.folder):
                    found.append(process)
        return found

    @contextmanager
    def stopped_afterwards(self) -> Iterator["LocalCluster"]:
        try:
            yield self
        finally:
            self.shoal("down")
        assert not self.survivors()
