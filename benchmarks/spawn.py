"""How fast a node runs `/bin/true`, beside a bare loop that only starts and reaps it.

The node's figure covers grant, launch, log file, both reports and revoke, on an in-memory log.

    python benchmarks/spawn.py [TASKS]
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time

from shoal.control import Claim, control_record
from shoal.log.memory import MemoryLog
from shoal.runtime.context import Context
from shoal.runtime.health import Health
from shoal.settings import Settings
from shoal.snapshots.memory import MemorySnapshots
from shoal.topics import Outgoing, Stream, Topic
from shoal.wire.envelope import pack
from shoal.wire.nodes import Grant, Revoke, unpack_from_node
from shoal.wire.tasks import Launch, TaskExited, unpack_task_reports
from shoal_agent.service import serve, shut_down_node
from shoal_agent.settings import AgentSettings

COMMAND = ["/bin/true"]
AT_ONCE = 256


def bare(count: int) -> float:
    began = time.perf_counter()
    for done in range(0, count, AT_ONCE):
        batch = range(min(AT_ONCE, count - done))
        for process in [subprocess.Popen(COMMAND, env={}) for _ in batch]:
            process.wait()
    return count / (time.perf_counter() - began)


async def through_a_node(count: int) -> float:
    log, stopping = MemoryLog(), asyncio.Event()
    settings = AgentSettings(node_name="n", node_resources={"cpu": AT_ONCE})
    commands = Stream(Topic.NODE_COMMANDS, log.layout.partition_of_node("n"))
    reports = Stream(Topic.TASK_REPORTS, log.layout.partition_of_set("s"))
    context = Context(Settings(), log, MemorySnapshots(), stopping, Health())
    async with log.writer() as writer:
        await writer.write([control_record(Claim(sub_cluster="default"))])
        agent = asyncio.create_task(serve(context, settings))
        try:
            async with log.reader({Stream(Topic.NODES): 0}) as reader:
                life = unpack_from_node((await reader.read(30)).records[0].value)[0].incarnation

            def start(index: int) -> list[object]:
                held = {"allocation": str(index), "tenant": "default"}
                return [
                    Grant(incarnation=life, app="s", amounts={"cpu": 1000}, **held),
                    Launch(set="s", run=1, index=index, attempt=1, command=COMMAND, **held),
                ]

            began, done = time.perf_counter(), 0
            pending = [message for index in range(min(AT_ONCE, count)) for message in start(index)]
            async with log.reader({reports: 0}) as reader:
                while done < count:
                    await writer.write([Outgoing(commands, b"n", v) for v in pack(pending)])
                    pending = []
                    for record in (await reader.read(30)).records:
                        for report in unpack_task_reports(record.value):
                            if not isinstance(report, TaskExited):
                                continue
                            assert report.exit_code == 0, report
                            done += 1
                            pending.append(
                                Revoke(incarnation=life, allocation=report.allocation, reason="")
                            )
                            if report.index + AT_ONCE < count:
                                pending += start(report.index + AT_ONCE)
            return count / (time.perf_counter() - began)
        finally:
            stopping.set()
            await agent
            shut_down_node(settings)


if __name__ == "__main__":
    tasks = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
    with tempfile.TemporaryDirectory() as os.environ["SHOAL_HOME"]:
        loop, node = bare(tasks), asyncio.run(through_a_node(tasks))
    print(f"bare loop {loop:.0f}/s, node {node:.0f}/s, ratio {node / loop:.2f}")
