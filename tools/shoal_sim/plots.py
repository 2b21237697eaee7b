"""Line plots as inline SVG, coloured by the page's style sheet."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from shoal.quantities import describe_duration

COLOURS = 8

_WIDTH, _HEIGHT = 520, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 496, 10, 224
_MOST_TICKS = 6
_ROUND_TIMES = (1, 10, 60, 600, 3600, 6 * 3600, 86400, 10 * 86400, 100 * 86400, 36500 * 86400)

Points = Sequence[tuple[float, float]]


class Axis(NamedTuple):
    place: Callable[[float], float]
    """From a value to its part of the axis."""
    ticks: Mapping[float, str]


def _linear(end: float, step: float, label: Callable[[float], str]) -> Axis:
    ticks = (n * step for n in range(int(end / step + 1e-9) + 1))
    return Axis(lambda value: value / end, {tick: label(tick) for tick in ticks})


def _step(end: float) -> float:
    power = 10.0 ** math.floor(math.log10(end / _MOST_TICKS))
    return next(power * n for n in (1, 2, 5, 10) if power * n * _MOST_TICKS >= end)


def percent_axis(most: float = 1) -> Axis:
    end = max(1, most)
    return _linear(end, _step(end), lambda part: f"{part:.0%}")


def count_axis(most: float) -> Axis:
    step = max(1, _step(max(1, most)))
    return _linear(step * max(1, math.ceil(most / step)), step, lambda count: f"{count:,.0f}")


def time_axis(seconds: float) -> Axis:
    unit = next((unit for unit in (86400, 3600, 60) if seconds > 3 * unit), 1)
    return _linear(seconds, unit * _step(seconds / unit), describe_duration)


def log_time_axis(most: float) -> Axis:
    """Logarithmic from a second up, and with room for zero."""
    count = 1 + sum(time < most for time in _ROUND_TIMES[:-1])
    ticks = {float(time): describe_duration(time) for time in (0, *_ROUND_TIMES[:count])}
    return Axis(lambda value: math.log1p(value) / math.log1p(max(ticks)), ticks)


def log_axis(most: float) -> Axis:
    """From 1 up."""
    decades = max(1, math.ceil(math.log10(most)))
    ticks = {float(10**n): f"{10**n:,}" for n in range(0, decades + 1, 1 + decades // 7)}
    return Axis(lambda value: math.log10(value) / decades, ticks)


def figure(title: str, lines: Mapping[str, Points], x: Axis, y: Axis) -> str:
    """A line without a name gets no entry in the legend."""

    def across(value: float) -> str:
        return f"{_LEFT + x.place(value) * (_RIGHT - _LEFT):.1f}"

    def up(value: float) -> str:
        return f"{_BOTTOM - y.place(value) * (_BOTTOM - _TOP):.1f}"

    drawn, legend = [], []
    for value, label in y.ticks.items():
        drawn.append(f'<path class="grid" d="M{_LEFT} {up(value)}H{_RIGHT}"/>')
        drawn.append(f'<text class="y" x="{_LEFT - 6}" y="{up(value)}">{label}</text>')
    for value, label in x.ticks.items():
        drawn.append(f'<path class="grid" d="M{across(value)} {_TOP}V{_BOTTOM + 4}"/>')
        drawn.append(f'<text class="x" x="{across(value)}" y="{_BOTTOM + 18}">{label}</text>')
    for colour, (name, points) in enumerate(lines.items()):
        path = " ".join(f"{across(a)},{up(b)}" for a, b in points)
        drawn.append(f'<polyline class="c{colour}" points="{path}"/>')
        if name:
            legend.append(f'<li><i class="c{colour}"></i>{escape(name)}</li>')
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f'{"".join(drawn)}</svg><ul class="legend">{"".join(legend)}</ul></figure>\n'
    )
