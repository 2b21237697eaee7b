"""`shoal env`: how to reach the local cluster."""

import json
import shlex
from typing import Annotated

import typer

from shoal.errors import ShoalError

app = typer.Typer()


@app.command()
def env(
    as_json: Annotated[
        bool, typer.Option("--json", help="Addresses and secrets, for programs.")
    ] = False,
) -> None:
    """Show how to reach the local cluster. After eval "$(shoal env)", kcat needs no options."""
    from shoal.settings import Settings, cluster_file, home
    from shoal_cli.local import access, state

    access.isolate()
    if not (state.processes() and cluster_file().exists()):
        raise ShoalError(f"no cluster is running in {home()}: start one with `shoal up`")
    settings = Settings.load()
    if as_json:
        print(json.dumps(access.describe(settings), indent=2))
        return
    # Only paths: they hold across restarts, and keep secrets out of what a shell starts.
    print(f"export SHOAL_HOME={shlex.quote(str(home()))}")
    if settings.kafka_bootstrap:
        print(f"export KCAT_CONFIG={shlex.quote(str(access.kcat_file()))}")
    else:
        print("# An embedded cluster has no Kafka for kcat to reach.")
