"""From the options of `shoal run` to the fields of a `submit`, each marked with its option."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shoal.config.document import Location, Place, Section
from shoal.errors import ShoalError
from shoal_cli.lines import read_lines
from shoal_cli.set_file import parse_fields

Setting = tuple[Location, Any, str]
"""Where it goes in the message, its value, and the option that gave it."""

_SAME_NAME = (
    *("kind", "array", "count", "parallelism", "min", "on_change", "processes", "one_per_node"),
    *("queue", "priority", "duration", "enforce_execution_type", "cwd", "output", "upload"),
    *("retries", "max_failures", "deadline", "request_timeout"),
)
_OTHER_NAME: dict[str, Location] = {
    "name": ("set",),
    "max": ("count",),
    "cpu": ("resources", "cpu"),
    "memory": ("resources", "memory"),
    "gpu": ("resources", "gpu"),
    "gang_min": ("gang", "min"),
    "gang_within": ("gang", "within"),
    "back_off": ("back_off", "first"),
    "max_back_off": ("back_off", "max"),
}
_LISTS = ("node", "rack", "sub_cluster", "gpu_model", "tag", "app_tag")
_PAIRS = {"env": "env", "resource": "resources", "retries_for": "retries_by_cause"}
_DEPENDENCIES = {"after": "ok", "after_any": "any", "after_each": "each"}
_NODES = re.compile(r"\s*(?:(\d{1,9})\s*(?:\.\.|:|-)\s*)?(\d{1,9})\s*", re.ASCII)


def apply_options(fields: Section, options: Mapping[str, Any]) -> None:
    """Options replace what a file gave, but two that set the same thing are an error."""
    given = {
        name: value
        for name, value in options.items()
        if value is not None and value is not False and value not in ((), [])
    }
    settings, setters = list(_settings(given)), dict[Location, str]()
    for location, _, option in settings:
        if setters.setdefault(location, option) != option:
            raise ShoalError(f"{setters[location]} and {option} set the same thing: give one")
    for one, other in (("count", "array"), ("array", "count")):
        if (one,) in setters:
            fields.pop(other, None)
    for location, value, option in settings:
        _put(fields, location, value, Place(option))
    if given.keys() & {"nodes", "gpus_per_node", "min", "max"}:
        fields.setdefault("kind", "elastic")
    if "min" in given and not fields.keys() & {"count", "array"}:
        raise ShoalError("--min needs --max, the most members that the set may have")


def _put(fields: Section, location: Location, value: Any, place: Place) -> None:
    *parents, name = map(str, location)
    for parent in parents:
        if not isinstance(fields.get(parent), Section):
            fields.put(parent, Section(), place)
        fields = fields[parent]
    fields.put(name, value, place)


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _settings(given: Mapping[str, Any]) -> Iterator[Setting]:
    for name, value in given.items():
        option = _option(name)
        if name in _SAME_NAME or name in _OTHER_NAME:
            yield _OTHER_NAME.get(name, (name,)), value, option
        elif name in _LISTS:
            names = [each.strip() for part in value for each in part.split(",")]
            yield (f"{name}s",), names, option
        elif name in _PAIRS:
            for key, text in (_pair(option, each) for each in value):
                key = key if name == "env" else key.strip().lower()
                yield (_PAIRS[name], key), text, option
    if "command" in given:
        yield ("command",), list(given["command"]), "COMMAND"
    if "opportunistic" in given:
        yield ("execution_type",), "opportunistic", "--opportunistic"
    if "gang" in given and not given.keys() & {"gang_min", "gang_within"}:
        yield ("gang",), True, "--gang"
    if "constraint" in given:
        yield ("constraint",), _constraint(given["constraint"]), "--constraint"
    if after := [
        {"set": other, "when": when}
        for name, when in _DEPENDENCIES.items()
        for other in given.get(name, ())
    ]:
        yield ("after",), after, "--after"
    yield from _per_node(given)
    for name, text in (_pair("--field", each) for each in given.get("field", ())):
        yield (name,), _field(name, text), "--field"
    if "each_line" in given:
        yield ("arguments",), read_lines(given["each_line"], null="null" in given), "--each-line"
    elif "null" in given:
        raise ShoalError("--null goes with --each-line")


def _pair(option: str, assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not (name and equals):
        raise ShoalError(f"{option} takes NAME=VALUE, not {assignment[:60]!r}")
    return name, value


def _field(name: str, text: str) -> object:
    try:
        value = parse_fields(f"{json.dumps(name)}: {text}".encode(), "--field")[name]
    except ShoalError as error:
        raise ShoalError(f"--field {name}: {str(error).partition(': ')[2]}") from None
    return json.loads(json.dumps(value))  # Without line numbers, which would name no file.


def _constraint(text: str) -> object:
    if not text.lstrip().startswith("{"):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ShoalError(f"--constraint: this is not valid JSON: {error}") from None


def _per_node(given: Mapping[str, Any]) -> Iterator[Setting]:
    if "nodes" in given:
        if not (match := _NODES.fullmatch(given["nodes"])):
            raise ShoalError("--nodes takes a number, or MIN..MAX: name a node with --node")
        if match[1] and int(match[1]) > int(match[2]):
            raise ShoalError("--nodes takes MIN..MAX, with the lower number first")
        yield ("count",), int(match[2]), "--nodes"
        if match[1]:
            yield ("min",), int(match[1]), "--nodes"
        if "one_per_node" not in given:
            yield ("one_per_node",), True, "--nodes"
    if "gpus_per_node" in given:
        if "nodes" not in given and given.keys() & {"count", "array", "max", "each_line"}:
            raise ShoalError("--gpus-per-node goes with --nodes: for each task's GPUs, give --gpu")
        yield ("resources", "gpu"), given["gpus_per_node"], "--gpus-per-node"
        if "processes" not in given:
            yield ("processes",), given["gpus_per_node"], "--gpus-per-node"
