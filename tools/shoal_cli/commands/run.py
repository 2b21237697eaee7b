"""`shoal run`: submit commands, and wait for them."""

import asyncio
import os
import re
import secrets
import shlex
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from shoal.errors import ShoalError
from shoal.quantities import describe_duration
from shoal_cli.remote import LONG_RETRY_SECONDS, user_name, with_client
from shoal_cli.render import JsonFlag, counted, note, print_json, say

if TYPE_CHECKING:
    from shoal import Client, SetHandle, SubmitSet
    from shoal.messages.task_sets import SetFinished
    from shoal_cli.watching import Tally

FAILURES_SHOWN = 5
INTERRUPTED = 130
SLOW_SECONDS = 8

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
    array: Annotated[
        str | None, typer.Option(help="Indexes: 1-100, 1,3,5 or 1-7:2. Add %N to run N at once.")
    ] = None,
    count: Annotated[int | None, typer.Option(help="Run the indexes 0 to COUNT - 1.")] = None,
    cpu: Annotated[str, typer.Option(help="CPUs for each task, such as 0.5.")] = "1",
    memory: Annotated[str, typer.Option(help="Memory for each task, such as 4Gi.")] = "0",
    gpu: Annotated[str, typer.Option(help="GPUs for each task.")] = "0",
    queue: Annotated[str | None, typer.Option(help="The queue to run in.")] = None,
    priority: Annotated[int, typer.Option(help="Higher goes first within the queue.")] = 0,
    duration: Annotated[
        str | None, typer.Option(help="Stop an attempt after this long, such as 10m.")
    ] = None,
    retries: Annotated[int, typer.Option(help="Further tries of a task that fails.")] = 0,
    name: Annotated[str | None, typer.Option(help="The task set's name.")] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable. May be repeated.")
    ] = None,
    cwd: Annotated[
        str | None, typer.Option(help="Where tasks run. By default, the current folder.")
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the set's name and return at once.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a command on the cluster, once for each index, which is in $SHOAL_TASK_INDEX.

    Exits with 0 only if every task succeeded. Ctrl-C cancels the tasks.
    """
    from pydantic import ValidationError

    from shoal import SubmitSet
    from shoal.validation import explain

    fields = {
        "set": _name_for(command[0]) if name is None else name,
        "command": command,
        "array": array,
        "count": count,
        "resources": {"cpu": cpu, "memory": memory, "gpu": gpu},
        "queue": queue,
        "user": user_name(),
        "priority": priority,
        "duration": duration,
        "retries": retries,
        "env": _environment(env or []),
        "cwd": _folder(cwd),
    }
    for text in (*command, *(env or ()), str(fields["cwd"])):
        if re.search(r"[\ud800-\udfff]", text):
            raise ShoalError(f"{os.fsencode(text)[:60]!r} is not UTF-8, so it cannot be sent")
    try:
        task_set = SubmitSet.model_validate(fields)
    except ValidationError as error:
        raise ShoalError(explain(error)) from None
    action = _detach if detach else _attend
    raise typer.Exit(with_client(lambda c: action(c, task_set, as_json), LONG_RETRY_SECONDS))


def _name_for(program: str) -> str:
    stem = re.sub(r"[^\w.]+", "-", os.path.basename(program), flags=re.ASCII).strip("-")
    return f"{stem[:30] or 'run'}-{secrets.token_hex(4)}"


def _environment(assignments: list[str]) -> dict[str, str]:
    variables = {"PATH": os.environ["PATH"]} if "PATH" in os.environ else {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not (name and equals):
            raise ShoalError(f"--env takes NAME=VALUE, not {assignment[:60]!r}")
        variables[name] = value
    # The cluster takes an identical `submit` for a repeat, but typing a command again means it.
    return variables | {"SHOAL_SUBMISSION": secrets.token_hex(8)}


def _folder(given: str | None) -> str:
    try:
        return os.path.abspath(given or ".")
    except FileNotFoundError:
        raise ShoalError("the current folder no longer exists: give --cwd a full path") from None


async def _submit(client: "Client", task_set: "SubmitSet") -> "SetHandle":
    remark = f"Waiting for the cluster to accept {task_set.set}: see `shoal status`."
    reminder = asyncio.get_running_loop().call_later(SLOW_SECONDS, note, remark)
    try:
        return await client.submit(task_set)
    finally:
        reminder.cancel()


async def _detach(client: "Client", task_set: "SubmitSet", as_json: bool) -> int:
    handle = await _submit(client, task_set)
    if as_json:
        print_json({"set": handle.name, "run": handle.run, "counts": handle.counts.model_dump()})
    else:
        say(handle.name)
    return 0


async def _attend(client: "Client", task_set: "SubmitSet", as_json: bool) -> int:
    from shoal_cli.watching import Watch

    began = time.monotonic()
    interrupted = _catch_interrupts(task_set.set)
    handle = await _submit(client, task_set)
    if not as_json and handle.counts.total != 1:
        note(f"Running {counted(handle.counts.total, 'task')} as {handle.name}.")
    watch = Watch(client, handle, for_people=not as_json)
    cancelling = asyncio.create_task(_cancel_when(interrupted, handle))
    try:
        finished = await watch.until_finished()
    except BrokenPipeError:
        # As in a shell's pipeline, the command ends when its reader has left.
        interrupted.set()
        await cancelling
        raise
    except ShoalError as error:
        raise ShoalError(f"{error}; the task set {handle.name!r} was not cancelled") from None
    finally:
        cancelling.cancel()
    if as_json:
        failures = [failure.model_dump(mode="json") for failure in watch.tally.failures]
        print_json(finished.model_dump(mode="json", exclude={"type"}) | {"failures": failures})
    else:
        _summarise(finished, watch.tally, time.monotonic() - began)
    return 0 if finished.state == "succeeded" else INTERRUPTED if interrupted.is_set() else 1


def _catch_interrupts(name: str) -> asyncio.Event:
    """The first signal sets the event, and a second has its usual effect."""
    loop, interrupted = asyncio.get_running_loop(), asyncio.Event()
    signals = (signal.SIGINT, signal.SIGTERM)

    def interrupt() -> None:
        interrupted.set()
        for number in signals:
            loop.remove_signal_handler(number)
        note(f"Cancelling {name}. Press Ctrl-C again to leave without waiting.")

    for number in signals:
        loop.add_signal_handler(number, interrupt)
    return interrupted


async def _cancel_when(interrupted: asyncio.Event, handle: "SetHandle") -> None:
    from shoal import RejectedError

    await interrupted.wait()
    try:
        with suppress(RejectedError):  # It has just finished by itself.
            await handle.cancel()
    except (ShoalError, TimeoutError) as error:
        note(f"warning: {handle.name} may not be cancelled: {str(error) or 'no answer came'}")


def _summarise(finished: "SetFinished", tally: "Tally", seconds: float) -> None:
    from shoal_cli.watching import describe_failure

    counts, name = finished.counts, shlex.quote(finished.set)
    if finished.state == "succeeded":
        if counts.total != 1:
            note(f"{counted(counts.total, 'task')} succeeded in {describe_duration(seconds)}.")
            note(f"Their output: shoal logs {name}")
        return
    note(
        f"{finished.set} {finished.state} after {describe_duration(seconds)}: "
        f"{counts.succeeded:,} succeeded, {counts.failed:,} failed, {counts.cancelled:,} cancelled."
    )
    if finished.reason and (counts.cancelled or not tally.failures):
        note(f"  {finished.reason}")
    for failure in tally.failures[:FAILURES_SHOWN]:
        tries = f", attempt {failure.attempt}" if failure.attempt > 1 else ""
        note(f"  task {failure.index} on {failure.node}{tries}: {describe_failure(failure)}")
    if counts.failed > FAILURES_SHOWN and tally.causes:
        causes = ", ".join(f"{n:,} {cause}" for cause, n in tally.causes.most_common())
        note(f"  and {counts.failed - FAILURES_SHOWN:,} more; by cause, in all: {causes}")
    if tally.failures:
        note(f"To see a task's output: shoal logs {name} {tally.failures[0].index}")
