"""`shoal logs`: what tasks printed, fetched from their nodes."""

import base64
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shoal.errors import ShoalError
from shoal_cli.remote import with_client
from shoal_cli.render import JsonFlag, TaskOutput, note, print_json, some

if TYPE_CHECKING:
    from shoal import Client

app = typer.Typer()


@app.command()
def logs(
    name: Annotated[str, typer.Argument(metavar="SET", help="The task set.")],
    index: Annotated[int | None, typer.Argument(help="One task. By default, all.")] = None,
    attempt: Annotated[
        int | None, typer.Option(help="One attempt, from 1. By default, all.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what the tasks of a set have printed so far.

    Without INDEX, each line is led by its task's index.
    """
    answer = with_client(lambda client: _fetch(client, name, index, attempt))
    if as_json:
        texts = [
            {field: log[field] for field in ("index", "attempt", "node")}
            | {"text": log["data"].decode(errors="replace")}
            for log in answer["logs"]
        ]
        print_json(answer | {"logs": texts})
    else:
        _show(answer["logs"], with_index=index is None)
    if answer["silent"]:
        raise ShoalError(f"output may be missing, as {some(answer['silent'])} did not answer")
    if answer["truncated"]:
        raise ShoalError("there is more output: give INDEX and --attempt to read one log whole")
    if not answer["logs"] and not as_json:
        note("No output: nothing has been printed, or no such task has started.")


async def _fetch(
    client: "Client", name: str, index: int | None, attempt: int | None
) -> dict[str, Any]:
    query: dict[str, Any] = {"set": name, "index": index, "attempt": attempt}
    answer: dict[str, Any] = await client.get("/v1/logs", **query)
    for log in answer["logs"]:
        log["data"] = base64.b64decode(log["data"])
    while answer["truncated"] and index is not None and attempt is not None:
        log = answer["logs"][0]
        query |= {"run": answer["run"], "node": log["node"], "offset": len(log["data"])}
        more = await client.get("/v1/logs", **query)
        log["data"] += b"".join(base64.b64decode(part["data"]) for part in more["logs"])
        answer = more | {"logs": [log]}
    return answer


def _show(logs: list[dict[str, Any]], with_index: bool) -> None:
    output = TaskOutput()
    for log in logs:
        if with_index:
            retry = f" attempt {log['attempt']}" if log["attempt"] > 1 else ""
            lead = f"[{log['index']}{retry}] ".encode()
            lines = log["data"].removesuffix(b"\n").split(b"\n")
            output.write(b"".join(lead + line + b"\n" for line in lines))
        else:
            if len(logs) > 1:
                note(f"--- attempt {log['attempt']} on {log['node']} ---")
            output.write(log["data"])
