"""One module for each command. Each exports a typer `app`."""
