"""Detection, from a stand-in for nvidia-smi and from cgroup files that the test lays out."""

import os

import pytest

from shoal_agent import machine
from tests.agent.rig import launch

LISTED = """0, GPU-aaaa-1, NVIDIA A100-SXM4-80GB
1, GPU-bbbb-2, NVIDIA A100-SXM4-80GB
2, GPU-cccc-3, Tesla T4"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho '{LISTED}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return program


@pytest.mark.parametrize(
    ("visible", "devices"), [("", ""), ("-1", ""), ("2, 0", "20"), ("GPU-bb,7,0", "1")]
)
def test_the_agents_own_variable_narrows_its_gpus(nvidia_smi, monkeypatch, visible, devices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.device for gpu in machine.gpus()] == list(devices)


def test_a_broken_driver_means_no_gpus(nvidia_smi):
    assert len(machine.gpus()) == 3
    nvidia_smi.write_text("#!/bin/sh\necho 'Failed to initialize NVML'; exit 18\n")
    assert machine.gpus() == []


async def test_a_node_offers_its_gpus_and_a_task_sees_its_own(machines, nvidia_smi, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    node = machines(node_resources={})
    beat = await node.registered()
    assert (beat.amounts["gpu"], beat.labels) == (2000, {"gpu_model": "NVIDIA A100-SXM4-80GB"})
    for index, gpus in enumerate(([0], [])):
        show = launch(index, "printenv", "CUDA_VISIBLE_DEVICES", env={"CUDA_VISIBLE_DEVICES": "2"})
        await node.send(node.grant(index, gpus=gpus), show)
        await node.exited(index)
    assert await node.log_text() == "1\n\n"


@pytest.mark.parametrize(
    "files",
    [
        {
            "own": "0::/a/b\n",
            "a/b/cpu.max": "max 100000",
            "a/cpu.max": "50000 100000",
            "a/b/memory.max": "1048576",
            "a/memory.max": "max",
        },
        {
            "own": "4:memory:/docker/x\n1:cpu,cpuacct:/docker/x\n0::/\n",
            "cpu,cpuacct/cpu.cfs_quota_us": "25000",
            "cpu,cpuacct/cpu.cfs_period_us": "50000",
            "memory/memory.limit_in_bytes": "1048576",
        },
    ],
    ids=["version 2", "version 1 in a container"],
)
def test_the_agents_own_limits_bound_what_it_offers(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine.cpus(), machine.memory()) == (0.5, 2**20)
    assert machine.delegated_cgroup() is None
