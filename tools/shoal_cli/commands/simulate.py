"""`shoal simulate`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def simulate(
    scenario: Annotated[Path, typer.Argument(help="A shoal.yaml with `timeline` and `until`.")],
    events: Annotated[
        Path | None, typer.Option(help="Write the allocation events here, as JSON Lines.")
    ] = None,
    task_events: Annotated[
        Path | None, typer.Option(help="Write the task events here, as JSON Lines.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Picks the order of simultaneous steps.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON for scripts.")] = False,
) -> None:
    """Run a scenario in virtual time, on the same cores as a real cluster."""
    from shoal.quantities import describe_duration
    from shoal_sim import report
    from shoal_sim.scenario import load_scenario, play
    from shoal_sim.tally import tally

    script = load_scenario(scenario)
    for warning in script.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    report.refuse_overwriting([events, task_events], [scenario])
    cluster = play(script, seed)
    for path, written in ((events, cluster.events), (task_events, cluster.task_events)):
        if path:
            report.write_events(path, written)

    queues = tally(cluster.events, script.until)
    waiting = report.waiting_by_queue(cluster)
    sets = report.task_sets(cluster)
    rejected = [e for e in cluster.events + cluster.task_events if e["type"] == "rejected"]
    if as_json:
        result = {
            "until": script.until,
            "seed": seed,
            "events": len(cluster.events),
            "queues": [asdict(q) | {"waiting": waiting[q.name]} for q in queues],
            "sets": sets,
            "rejected": rejected,
            "dead_letters": cluster.dead_letters,
            "warnings": script.warnings,
        }
        print(json.dumps(result, indent=2))
        return
    print(f"Simulated {describe_duration(script.until)}: {len(cluster.events):,} events.")
    report.print_queues(queues, waiting)
    for each in sets:
        done = f"{each['counts']['succeeded']:,} of {each['counts']['total']:,} tasks succeeded"
        print(f"set {each['set']}: {each['state']}, {done}")
    report.print_some([report.rejection(event) for event in rejected])
    report.print_some([f"dead letter: {letter['cause']}" for letter in cluster.dead_letters])
