"""A report as one HTML page, which runs no script and fetches nothing."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from shoal_sim import plots, report
from shoal_sim.history import SLICES, History, Series, total
from shoal_sim.measures import Measures, quantiles

_MOST_NOTES = 100
_PARTS = [n / 400 for n in range(401)]

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h1, li { overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .25rem .75rem; text-align: right; border-bottom: 1px solid #8884 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.plots { display: grid; gap: 1.5rem; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }
meter { width: 60% }
figure { margin: 0 } figcaption { font-weight: 600 }
text { fill: currentColor; font-size: 12px; opacity: .75 }
.x { text-anchor: middle } .y { text-anchor: end; dominant-baseline: middle }
.grid { stroke: #8883 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; list-style: none; margin: 0; padding: 0 }
.legend i { display: inline-block; width: 1rem; margin: 0 .3rem .25rem 0; border-top: 3px solid }
.c0 { color: #1f83c4 } .c1 { color: #d55e00 } .c2 { color: #009e73 } .c3 { color: #cc79a7 }
.c4 { color: #e69f00 } .c5 { color: #7b68d9 } .c6 { color: #56b4e9 } .c7 { color: #888 }
</style>
"""  # noqa: E501


def page(title: str, headline: str, measures: Measures, notes: Sequence[str]) -> Iterator[str]:
    title = escape(report.printable(title))
    yield f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>\n<p>{escape(headline)}</p>\n"
    yield _list(report.figures(measures))
    yield from map(_table, report.tables(measures))
    yield '<div class="plots">\n'
    if measures.history.seconds:
        yield from _over_time(measures.history)
        yield from _distributions(measures)
    else:
        yield _at_once(measures)
    yield "</div>\n"
    if notes:
        yield f"<h2>Notes</h2>\n{_list(report.some(notes, _MOST_NOTES))}"
    yield "</html>\n"


def _list(lines: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>\n"


def _table(rows: report.Table) -> str:
    lines = (
        "".join(f"<td>{escape(c)}</td>" if number else f"<th>{escape(c)}</th>" for c in row)
        for number, row in enumerate(rows)
    )
    body = "".join(f"<tr>{line}</tr>\n" for line in lines)
    return f'<div class="table"><table>\n{body}</table></div>\n'


def _over_time(history: History) -> Iterator[str]:
    seconds, shares = history.seconds, history.shares if len(history.shares) > 1 else {}
    for title, series, axis in (
        ("Utilisation", history.utilisation, plots.percent_axis),
        ("Each queue's share of its dominant resource", shares, plots.percent_axis),
        ("Allocations waiting", history.waiting, plots.count_axis),
        ("Allocations preempted", {"": history.preempted}, plots.count_axis),
    ):
        shown = _largest(series)
        if most := max(map(max, shown.values()), default=0):
            lines = {
                name: [((n + 0.5) * seconds / SLICES, value) for n, value in enumerate(values)]
                for name, values in shown.items()
            }
            yield plots.figure(title, lines, plots.time_axis(seconds), axis(most))


def _at_once(measures: Measures) -> str:
    """A run that took no time has only its final state to show."""
    bars = "".join(
        f'<div><label><meter value="{part:.4f}"></meter> {escape(name)}: {part:.1%}</label></div>'
        for name, part in measures.utilisation.items()
    )
    return f"<figure><figcaption>Utilisation</figcaption>{bars}</figure>\n"


def _largest(series: Mapping[str, Series]) -> Mapping[str, Series]:
    """No more than there are colours for."""
    if len(series) <= plots.COLOURS:
        return series
    names = sorted(series, key=lambda name: -sum(series[name]))
    kept, rest = names[: plots.COLOURS - 1], names[plots.COLOURS - 1 :]
    others = {f"{len(rest):,} others, summed": total(series[name] for name in rest)}
    return {name: series[name] for name in kept} | others


def _distributions(measures: Measures) -> Iterator[str]:
    samples = measures.samples
    for title, sample, axis in (
        ("Jobs that waited at most", samples.waits, plots.log_time_axis),
        ("Jobs with a bounded slowdown of at most", samples.bounded_slowdowns, plots.log_axis),
    ):
        if sample:
            values = quantiles(sample, _PARTS)
            points = list(zip(values, _PARTS, strict=True))
            yield plots.figure(title, {"": points}, axis(values[-1]), plots.percent_axis())
