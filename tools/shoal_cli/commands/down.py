"""`shoal down`: stop the local cluster."""

import typer

app = typer.Typer()


@app.command()
def down() -> None:
    """Stop the local cluster and its tasks. Its state is kept for the next `shoal up`."""
    from shoal.settings import home
    from shoal_cli.local import teardown

    print("Shoal has stopped." if teardown.down() else f"No cluster is running in {home()}.")
