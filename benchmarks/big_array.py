"""What an array of a million tasks costs the task-set manager, beside an array of one.

It needs a durable cluster on this machine (`shoal up --detach`). The large set runs for a while,
so that its memory includes tasks in flight, and is then cancelled.

    python benchmarks/big_array.py [TASKS] [SECONDS]
"""

import json
import statistics
import subprocess
import sys
import time
import uuid

import psutil

from shoal import BlockingClient, SubmitSet

ROUNDS = 5


def managers() -> list[psutil.Process]:
    status = json.loads(subprocess.check_output(["shoal", "status", "--json"]))
    processes = status["processes"]
    return [psutil.Process(p["pid"]) for p in processes if p["service"] == "task-set-manager"]


def megabytes(processes: list[psutil.Process]) -> float:
    return sum(process.memory_info().rss for process in processes) / 1e6


def submit(client: BlockingClient, tasks: int, run_for: float) -> tuple[float, int]:
    """The seconds until it was accepted, and how many of its tasks succeeded."""
    message = SubmitSet(set=f"array-{uuid.uuid4().hex[:8]}", array=f"1-{tasks}", command=("true",))
    began = time.perf_counter()
    handle = client.submit(message)
    answered = time.perf_counter() - began
    assert handle.counts.total == tasks
    time.sleep(run_for)
    handle.cancel()
    return answered, handle.wait(timeout=120).counts.succeeded


def main(tasks: int = 1_000_000, seconds: int = 20) -> None:
    processes = managers()
    with BlockingClient() as client:
        small = [submit(client, 1, 0)[0] for _ in range(ROUNDS)]
        before = megabytes(processes)
        large = [submit(client, tasks, 0)[0] for _ in range(ROUNDS)]
        submitted = megabytes(processes)
        _, succeeded = submit(client, tasks, seconds)
        ran = megabytes(processes)
    one, many = statistics.median(small), statistics.median(large)
    print(f"accepted in {one * 1000:.0f} ms for 1 task, and {many * 1000:.0f} ms for {tasks:,}")
    print(f"  {many / one:.2f} times as long; the slowest of {ROUNDS} took {max(large):.2f} s")
    print(f"the manager had {before:.0f} MB, and {submitted - before:+.1f} MB once it had answered")
    print(f"  {ran - before:+.1f} MB after {succeeded:,} tasks had succeeded in {seconds} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
