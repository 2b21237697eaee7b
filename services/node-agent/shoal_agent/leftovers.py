"""Stops the tasks of a supervisor that died. They are nobody's children here, so this polls."""

import os
import signal
import time
from collections import defaultdict
from pathlib import Path

from shoal_agent import cgroups, procfs
from shoal_agent.folder import NodeFolder


def stop_leftovers(folder: NodeFolder, grace: float) -> int:
    """TERM, grace, KILL. Returns how many processes there were, once all are gone.

    The caller holds the supervisor's lock.
    """
    state, records = folder.load(), folder.running()
    known: set[tuple[int, int]] = set()
    termed: set[int] = set()
    if state and state.boot == procfs.boot_id():
        known.update((record.pid, record.start) for record in records)
        confined = cgroups.members(Path(state.cgroup)) if state.cgroup else []
        known.update((pid, stat.start) for pid in confined if (stat := procfs.stat(pid)))
        kill_at = time.monotonic() + grace
        while alive := _find(known, state.mark):
            for pid in alive:
                if time.monotonic() >= kill_at:
                    procfs.send(pid, signal.SIGKILL)
                elif pid not in termed:
                    procfs.send(pid, signal.SIGTERM)
            termed.update(alive)
            time.sleep(0.05)
    for record in records:
        folder.forget(record)
    return len(termed)


def _find(known: set[tuple[int, int]], mark: str) -> list[int]:
    """The living among `known` (pid and start), the marked, and the kin of either.

    All of them are added to `known`. A pid alone proves nothing, as it may have been reused.
    """
    stats = {pid: stat for pid in procfs.listing() if (stat := procfs.stat(pid))}
    stats.pop(os.getpid(), None)
    kin = defaultdict(list)
    for pid, stat in stats.items():
        kin[stat.parent].append(pid)
        kin[stat.session].append(pid)
    pending = [
        pid
        for pid, stat in stats.items()
        if (pid, stat.start) in known or procfs.mark(pid).startswith(f"{mark}.")
    ]
    found: set[int] = set()
    while pending:
        if (pid := pending.pop()) not in found:
            found.add(pid)
            pending += kin[pid]
    known.update((pid, stats[pid].start) for pid in found)
    return [pid for pid in found if not stats[pid].zombie]
