"""Shoal works without its checkout: from a wheel, and from a git URL."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.infra import unavailable
from tests.support.local_cluster import LocalCluster

pytestmark = pytest.mark.broker

CHECKOUT = Path(__file__).parents[2]


def uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def from_wheel(folder: Path) -> str:
    """Built by way of the source distribution, so that a file missing from either shows."""
    uv("build", "--python", sys.executable, "--out-dir", folder, CHECKOUT)
    (wheel,) = folder.glob("*.whl")
    return str(wheel)


def from_git(_: Path) -> str:
    if not (CHECKOUT / ".git").exists():
        unavailable("this is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_up_and_run_work_in_a_clean_environment(
    source, tmp_path: Path, java_and_redis: None
) -> None:
    venv = tmp_path / "venv"
    uv("venv", "--python", sys.executable, venv)
    uv(
        *("pip", "install", "--python", venv, "--compile-bytecode"),
        *("--constraints", CHECKOUT / "requirements.txt", source(tmp_path / "dist")),
    )

    with LocalCluster(tmp_path, venv / "bin" / "shoal").stopped_afterwards() as cluster:
        cluster.shoal("up", "--detach")
        cluster.shoal("run", "--array", "1-3", "--", "sh", "-c", "touch ran-$SHOAL_TASK_INDEX")

    assert sorted(path.name for path in tmp_path.glob("ran-*")) == ["ran-1", "ran-2", "ran-3"]
