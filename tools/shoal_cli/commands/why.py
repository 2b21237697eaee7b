"""`shoal why`: ask the code that decides why work waits."""

from typing import TYPE_CHECKING, Annotated

import typer

from shoal_cli.remote import find_app, reasons, with_client
from shoal_cli.render import JsonFlag, print_json, say

if TYPE_CHECKING:
    from shoal import Client, Explanation

app = typer.Typer()


@app.command()
def why(
    name: Annotated[str, typer.Argument(metavar="APP", help="An app, or a task set.")],
    as_json: JsonFlag = False,
) -> None:
    """Explain, for each request that waits, what holds it back."""

    async def ask(client: "Client") -> tuple[str, "Explanation"]:
        found = await find_app(client, name)
        return found, await client.why(found)

    found, explanation = with_client(ask)
    if as_json:
        requests = [
            wait.model_dump() | {"sub_cluster": answer.sub_cluster}
            for answer in explanation.answers
            for wait in answer.requests
        ]
        omitted = sum(answer.omitted for answer in explanation.answers)
        print_json(
            {"app": found, "requests": requests, "omitted": omitted, "silent": explanation.silent}
        )
    else:
        for line in reasons(explanation) or [f"Nothing of {name} is waiting for resources."]:
            say(line)
