import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from shoal.errors import NewerFormatError, ShoalError
from shoal_cli.local import state


@pytest.fixture(autouse=True)
def _home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SHOAL_HOME", str(tmp_path))


@pytest.fixture
def stubborn() -> Iterator[subprocess.Popen[bytes]]:
    script = "trap '' TERM; echo; exec sleep 1000"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_process_that_ignores_the_request_is_killed(stubborn: subprocess.Popen[bytes]) -> None:
    process = state.Process.of("scheduler", stubborn.pid)
    state.State(process, False, [process]).save()
    assert state.processes() == [{"service": "scheduler", "pid": stubborn.pid}]

    state.stop([process], patience=0.1)

    assert stubborn.wait() == -9
    assert state.processes() == []


def test_a_stranger_with_a_reused_pid_is_left_alone(stubborn: subprocess.Popen[bytes]) -> None:
    stranger = state.Process.of("scheduler", stubborn.pid)
    state.stop([replace(stranger, started=stranger.started - 1)], patience=0.1)
    assert stubborn.poll() is None


def test_an_unreadable_record_is_explained() -> None:
    assert state.processes() is None
    state.state_file().write_text('{"version": 2}')
    with pytest.raises(NewerFormatError):
        state.load()
    state.state_file().write_text("{")
    with pytest.raises(ShoalError, match="damaged"):
        state.load()
