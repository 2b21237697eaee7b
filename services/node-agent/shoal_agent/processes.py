"""Starts tasks, and keeps track of every process that they start in turn.

Each task leads a session of its own, and the supervisor is a subreaper. So whatever a task leaves
behind descends from the supervisor, and the last of it to die raises SIGCHLD: nothing is polled.
"""

import os
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from shoal_agent import procfs
from shoal_agent.core import Attempt, Signal, Spawn
from shoal_agent.folder import NodeFolder, Running, run_digest


class LaunchError(Exception):
    """The task cannot start, for the reason given."""


class Exit(NamedTuple):
    attempt: Attempt
    exit_code: int
    """As a shell gives it: 128 plus the number of the signal, if one ended the command."""
    message: str
    left_children: bool


@dataclass(slots=True, eq=False)
class _Family:
    """The processes of one attempt."""

    attempt: Attempt
    leader: subprocess.Popen[bytes]
    mark: str
    record: Running
    killed: bool = False


class _Seen(NamedTuple):
    inode: int
    start: int
    owners: set[_Family] | None
    """None if it is no task's. An orphan that hid its origin belongs to every task that may have
    started it, and is stopped with the last of them."""


class Processes:
    def __init__(self, folder: NodeFolder, mark: str) -> None:
        procfs.adopt_orphans()
        self._folder = folder
        self._pid = os.getpid()
        self._marks = (f"{mark}.{number}" for number in count())
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._families: dict[Attempt, _Family] = {}
        self._by_leader: dict[int, _Family] = {}
        """Until the leader is reaped, after which its pid may be reused."""
        self._leaderless: list[_Family] = []
        self._seen: dict[int, _Seen] = {}

    def spawn(self, spawn: Spawn) -> None:
        if not spawn.command:
            raise LaunchError("the command is empty")
        tenant, name, run, index, number = spawn.attempt
        log_name = f"{run_digest(tenant, name, run)}/{index}.{number}.log"
        cwd, mark = spawn.cwd or str(self._folder.work), next(self._marks)
        log = self._open_log(log_name)
        try:
            leader = subprocess.Popen(
                spawn.command,
                cwd=cwd,
                env=spawn.environment | {"PWD": os.path.abspath(cwd), procfs.MARK_VARIABLE: mark},
                stdin=self._null,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = _explain(error, spawn.command[0], cwd)
            with suppress(OSError):
                os.write(log, f"shoal: {cause}\n".encode())
            raise LaunchError(cause) from None
        finally:
            os.close(log)
        stat = procfs.stat(leader.pid)
        record = Running(leader.pid, stat.start if stat else 0, log_name)
        family = _Family(spawn.attempt, leader, mark, record)
        self._families[spawn.attempt] = self._by_leader[leader.pid] = family
        with suppress(OSError):  # On a full disk, the next supervisor still finds it by its mark.
            self._folder.remember(record)

    def signal(self, signals: Iterable[Signal]) -> None:
        wanted = [(self._families[a], kill) for a, kill in signals if a in self._families]
        members = self._members() if wanted else {}
        for family, kill in wanted:
            family.killed |= kill
            self._signal(family, members.get(family, []))

    def kill_all(self) -> None:
        self.signal([Signal(attempt, kill=True) for attempt in self._families])

    def reap(self) -> list[Exit]:
        """The tasks whose command has exited. One that left children comes again, until none."""
        reaped = False
        with suppress(ChildProcessError):
            while (result := os.waitpid(-1, os.WNOHANG))[0]:
                reaped = True
                if family := self._by_leader.pop(result[0], None):
                    family.leader.returncode = os.waitstatus_to_exitcode(result[1])
                    self._leaderless.append(family)
        if not reaped or not self._leaderless:
            return []
        members, exits = self._members(), []
        leaderless, self._leaderless = self._leaderless, []
        for family in leaderless:
            if family in members:
                self._leaderless.append(family)
                if family.killed:  # One may have been forked between the listing and the signal.
                    self._signal(family, members[family])
            else:
                self._forget(family)
            exits.append(Exit(family.attempt, *_outcome(family), family in members))
        return exits

    def _open_log(self, name: str) -> int:
        path = f"{self._folder.logs}/{name}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC
        try:
            with suppress(FileNotFoundError):
                return os.open(path, flags, 0o600)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return os.open(path, flags, 0o600)
        except OSError as error:
            raise LaunchError(f"cannot create the task's log: {error.strerror}") from None

    def _signal(self, family: _Family, members: list[int]) -> None:
        targets = members
        if family.leader.returncode is None:
            # A signal to the group also reaches what it forks meanwhile. None gets TERM twice.
            group = family.leader.pid
            others = (pid for pid in members if (s := procfs.stat(pid)) and s.group != group)
            targets = [-group, *others]
        for target in targets:
            for number in [signal.SIGKILL] if family.killed else [signal.SIGTERM, signal.SIGCONT]:
                procfs.send(target, number)

    def _forget(self, family: _Family) -> None:
        del self._families[family.attempt]
        with suppress(OSError):
            self._folder.forget(family.record)
            os.utime(f"{self._folder.logs}/{family.record.log}")  # A log's age counts from here.

    def _members(self) -> dict[_Family, list[int]]:
        """Each family's processes, zombies too. Only those not seen before are looked into."""
        listing, known = procfs.listing(), self._seen
        self._seen = {p: seen for p, seen in known.items() if listing.get(p) == seen.inode}
        for pid in listing.keys() - self._seen.keys() - self._by_leader.keys():
            self._classify(pid, listing, known)
        members: dict[_Family, list[int]] = {}
        for pid, (_, _, owners) in self._seen.items():
            if owners is None:
                continue
            if len(owners) > 1:
                current = {family for family in owners if family.leader.returncode is None}
                waiting = [f for f in owners if self._families.get(f.attempt) is f]
                owners &= current or set(waiting[:1])
            if len(owners) <= 1:
                owner = next(iter(owners), None)
                if owner and self._families.get(owner.attempt) is owner:
                    members.setdefault(owner, []).append(pid)
                else:
                    procfs.send(pid, signal.SIGKILL)
        return members

    def _classify(self, pid: int, listing: dict[int, int], known: dict[int, _Seen]) -> None:
        """Enter the process in `_seen`, after those of its ancestors that are not there yet."""
        line = [pid]
        while line:
            pid = line[-1]
            stat = procfs.stat(pid)
            owners: set[_Family] | None
            if stat is None:
                line.pop()
                listing.pop(pid, None)
                continue
            if pid in known and known[pid].start == stat.start:
                owners = known[pid].owners
            elif stat.parent == self._pid:
                owners = self._owners_of_orphan(pid, stat)
            elif stat.parent in self._by_leader:
                owners = {self._by_leader[stat.parent]}
            elif stat.parent in self._seen:
                owners = self._seen[stat.parent].owners
            elif stat.parent not in line and procfs.stat(stat.parent):
                line.append(stat.parent)
                continue
            elif (again := procfs.stat(pid)) and again.parent != stat.parent:
                continue  # Its parent has just died.
            else:
                owners = None
            self._seen[line.pop()] = _Seen(listing.get(pid, 0), stat.start, owners)

    def _owners_of_orphan(self, pid: int, stat: procfs.Stat) -> set[_Family]:
        families, mark = self._families.values(), procfs.mark(pid)
        return (
            {family for family in families if family.leader.pid == stat.session}
            or {family for family in families if family.mark == mark}
            or {family for family in families if family.record.start <= stat.start}
        )


def _outcome(family: _Family) -> tuple[int, str]:
    code = family.leader.returncode
    if code >= 0:
        return code, ""
    return 128 - code, f"ended by signal {-code} ({signal.strsignal(-code)})"


def _explain(error: OSError | ValueError, program: str, cwd: str) -> str:
    if isinstance(error, ValueError):
        return f"cannot run {program[:200]!r}: {error}"
    if error.filename == cwd and not os.access(f"{cwd}/.", os.X_OK):
        return f"cannot enter the directory {cwd[:500]!r}: {error.strerror}"
    if isinstance(error, FileNotFoundError) and "/" not in program:
        return f"command not found: {program[:200]!r} is not on the task's PATH"
    return f"cannot run {program[:500]!r}: {error.strerror}"
