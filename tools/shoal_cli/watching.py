"""Seeing a task set to its end, for `shoal run`."""

import asyncio
import base64
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from shoal import Client, GatewayError, SetHandle
from shoal.messages.task_sets import Counts, Failed, SetFinished, Started, Succeeded, TaskEvent
from shoal.topics import app_of_set
from shoal_cli.remote import reasons
from shoal_cli.render import TaskOutput, note

EXPLAIN_AFTER_SECONDS = 4.0
REMIND_SECONDS = 30.0
FAILURES_KEPT = 100


@dataclass
class Tally:
    """What a run's events add up to."""

    total: int
    succeeded: int = 0
    failed: int = 0
    running: set[int] = field(default_factory=set)
    failures: list[Failed] = field(default_factory=list)
    """The first of the tasks that failed for good."""
    causes: Counter[str] = field(default_factory=Counter)
    """Of all of them."""

    @classmethod
    def starting_at(cls, counts: Counts) -> "Tally":
        return cls(counts.total, counts.succeeded, counts.failed)

    def add(self, event: TaskEvent) -> None:
        if isinstance(event, Started):
            self.running.add(event.index)
        elif isinstance(event, Succeeded):
            self.running.discard(event.index)
            self.succeeded += 1
        elif isinstance(event, Failed):
            self.running.discard(event.index)
            if event.final and event.cause != "cancelled":
                self.failed += 1
                self.causes[event.cause] += 1
                if len(self.failures) < FAILURES_KEPT:
                    self.failures.append(event)
        elif event.type == "accepted" or event.type == "set_finished":
            self.total = event.counts.total

    def __str__(self) -> str:
        return (
            f"{self.succeeded:,} succeeded, {self.failed:,} failed, {len(self.running):,} running"
        )


def describe_failure(failure: Failed) -> str:
    if failure.message:
        return failure.message
    return failure.cause if failure.exit_code is None else f"exit code {failure.exit_code}"


class AttemptOutput:
    """Copies one attempt's output from its node, as it grows."""

    def __init__(self, client: Client, attempt: Started | Succeeded | Failed) -> None:
        self._client = client
        self._query = attempt.model_dump(include={"set", "run", "index", "attempt", "node"})
        self.attempt = attempt.attempt
        self.offset = 0
        self._output = TaskOutput()
        self._copying = asyncio.Lock()

    async def copy(self) -> str | None:
        """Print what is new. Returns why that could not be done, if so."""
        async with self._copying:
            while True:
                try:
                    answer = await self._client.get("/v1/logs", **self._query, offset=self.offset)
                except GatewayError as error:
                    return str(error)
                for log in answer["logs"]:
                    data = base64.b64decode(log["data"])
                    self._output.write(data)
                    self.offset += len(data)
                if not answer["truncated"]:
                    return f"{answer['silent'][0]} did not answer" if answer["silent"] else None


class Watch:
    def __init__(self, client: Client, handle: SetHandle, *, for_people: bool) -> None:
        self._client = client
        self._handle = handle
        self._for_people = for_people
        self._shows_output = for_people and handle.counts.total == 1
        self._output: AttemptOutput | None = None
        self._last_event = time.monotonic()
        self.tally = Tally.starting_at(handle.counts)

    async def until_finished(self) -> SetFinished:
        """The side jobs never end, unless one fails."""
        following = asyncio.create_task(self._follow())
        jobs = [following, *map(asyncio.create_task, (self._explain_waits(), self._copy_output()))]
        try:
            done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            for job in done:
                job.result()
            return following.result()
        finally:
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)

    async def _follow(self) -> SetFinished:
        with self._progress():
            async for event in self._handle.events():
                self._last_event = time.monotonic()
                self.tally.add(event)
                if self._shows_output and isinstance(event, Started | Succeeded | Failed):
                    await self._show_attempt(event)
        assert isinstance(event, SetFinished)
        return event

    async def _show_attempt(self, event: Started | Succeeded | Failed) -> None:
        if self._output is None or self._output.attempt != event.attempt:
            self._output = AttemptOutput(self._client, event)
        if isinstance(event, Started):
            return
        output, self._output = self._output, None
        if problem := await output.copy():
            note(f"warning: the task's output may be incomplete: {problem}")
        if isinstance(event, Failed) and not event.final:
            note(f"Attempt {event.attempt} failed ({describe_failure(event)}); trying again.")

    async def _copy_output(self) -> None:
        """Each look is a round trip to the node, so a quiet task is looked at less often."""
        pause = 1.0
        while True:
            await asyncio.sleep(pause)
            if output := self._output:
                before = output.offset
                await output.copy()
                pause = 1 if output.offset > before else min(1.5 * pause, 5)

    async def _explain_waits(self) -> None:
        said: list[str] = []
        next_question = 0.0
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            quiet = now - self._last_event >= EXPLAIN_AFTER_SECONDS
            if self.tally.running or not quiet or now < next_question:
                continue
            next_question = now + REMIND_SECONDS
            with suppress(GatewayError):
                try:
                    lines = reasons(await self._client.why(app_of_set(self._handle.name)))
                except TimeoutError:
                    lines = ["the router does not answer: see `shoal status`"]
                if lines and lines != said:
                    note("Nothing is running:")
                    for line in lines:
                        note(f"  {line}")
                said = lines

    @contextmanager
    def _progress(self) -> Iterator[None]:
        if self._shows_output or not self._for_people:
            yield
        elif sys.stderr.isatty():
            with self._bar():
                yield
        else:
            with self._lines():
                yield

    @contextmanager
    def _bar(self) -> Iterator[None]:
        from rich.console import Console, RenderableType
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        def draw() -> RenderableType:
            tally, row = self.tally, Table.grid(padding=(0, 1))
            done = tally.succeeded + tally.failed
            bar = ProgressBar(tally.total, done, width=24)
            row.add_row(bar, Text(f"{done:,}/{tally.total:,}  {tally}"))
            return row

        with Live(console=Console(stderr=True), get_renderable=draw, transient=True):
            yield

    @contextmanager
    def _lines(self) -> Iterator[None]:
        async def report() -> None:
            while True:
                await asyncio.sleep(10)
                if self.tally.running:
                    note(f"{self.tally}, of {self.tally.total:,}")

        reporting = asyncio.create_task(report())
        try:
            yield
        finally:
            reporting.cancel()
