"""`shoal topics`: what Shoal needs on a Kafka cluster, and making it."""

import asyncio
import json
from typing import Annotated

import typer

from shoal.log import plan as needs
from shoal.settings import Settings

app = typer.Typer(help="Plan or create Shoal's topics on a Kafka cluster.", no_args_is_help=True)


@app.command()
def plan(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Print every topic, group and transactional id that is needed. Connects to nothing."""
    layout = Settings.load().planned_layout()
    topics = needs.topics(layout)
    groups, ids = needs.groups(layout), needs.transactional_ids(layout)
    if as_json:
        planned = [topic._asdict() for topic in topics]
        print(json.dumps({"topics": planned, "groups": groups, "transactional_ids": ids}, indent=2))
        return
    width = max(len(topic.name) for topic in topics)
    print(f"{'Topics':{width + 2}}  Partitions  Configuration")
    for name, partitions, configs in topics:
        settings = " ".join(f"{key}={value}" for key, value in configs.items())
        print(f"  {name:{width}}  {partitions:>10}  {settings}")
    for title, names in (("Consumer groups", groups), ("Transactional ids", ids)):
        print(f"\n{title}", *names, sep="\n  ")
    print(
        "\nShoal needs Read, Write and Describe on the topics, Delete on the journals (to trim"
        "\nthem), Read on the groups, and Write and Describe on the transactional ids."
        "\nIn production, give each topic three replicas, min.insync.replicas=2 and"
        "\nunclean.leader.election.enable=false."
    )


@app.command()
def create(
    replication: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=32767,
            metavar="N",
            help="Replicas of each partition: 3 by default, or as many as there are brokers.",
        ),
    ] = None,
) -> None:
    """Create the topics that are missing. Those that exist are left as they are."""
    from shoal.log.admin import create_topics

    created = asyncio.run(create_topics(Settings.load(), replication))
    print("\n".join(f"Created {name}" for name in created) or "All topics exist.")
