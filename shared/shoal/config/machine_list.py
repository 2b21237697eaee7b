"""Reads YARN's machine-list file: one `node, sub-cluster, rack` to a line."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from shoal.config import ranges
from shoal.config.machines import Machine, Machines
from shoal.errors import ShoalError
from shoal.validation import Name, problems
from shoal.wire.nodes import DEFAULT_RACK

MAX_FILE_BYTES = 32 * 1024 * 1024

_COLUMNS = ("node", "sub-cluster", "rack")
_TITLES = [
    re.compile(f"(?:{words})s?(?:name|id)?")
    for words in (
        "node(?:manager)?|nm|host|machine|server|worker|agent|name|fqdn|address|ip(?:address)?",
        "(?:sub)?cluster",
        "rack",
    )
]
_names = TypeAdapter(tuple[Name, Name, Name], config={"defer_build": True})


class MachineList(NamedTuple):
    machines: Machines
    remarks: list[tuple[int, str]]
    """Each with the number of its line."""


def read_machine_list(content: bytes, file: str) -> MachineList:
    """A bad line is skipped, as in YARN. A file of nothing but bad lines is an error."""
    listed: dict[str, tuple[int, Machine]] = {}
    spellings: dict[str, str] = {}
    names: dict[str, dict[str, list[str]]] = {}
    remarks: list[tuple[int, str]] = []
    order = [0, 1, 2]
    for number, line in _lines(content, file):
        try:
            fields = _fields(line)
            if header := _header(fields):
                order = header
            elif any(fields):
                machine = _machine(fields, order)
                rack = spellings.setdefault(machine.rack.upper(), machine.rack)
                # YARN keeps the rack in this sub-cluster even if a later line takes the node away.
                names.setdefault(machine.sub_cluster, {}).setdefault(rack, [])
                if earlier := listed.get(machine.node.upper()):
                    cause = f"{machine.node!r} is also on line {earlier[0]}: this line wins"
                    remarks.append((number, cause))
                listed[machine.node.upper()] = number, machine._replace(rack=rack)
        except (ValueError, csv.Error) as error:
            remarks.append((number, f"skipped: {error}"))
    if remarks and not listed:
        number, cause = remarks[0]
        raise ShoalError(f"{file}, line {number}: {cause}; no line of the file names a machine")
    for _, machine in listed.values():
        names[machine.sub_cluster][machine.rack].append(machine.node)
    folded = {
        sub_cluster: {rack: ranges.fold(racks[rack]) for rack in sorted(racks)}
        for sub_cluster, racks in sorted(names.items())
    }
    try:
        return MachineList(Machines.model_validate(folded), remarks)
    except ValidationError as error:
        raise ShoalError(f"{file}: {problems(error)[0][1]}") from None


def _lines(content: bytes, file: str) -> Iterator[tuple[int, str]]:
    if len(content) > MAX_FILE_BYTES:
        raise ShoalError(f"{file}: the file is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise ShoalError(f"{file}, line {number}: this is not UTF-8: save it as that") from None
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.lstrip().startswith("#"):
            yield number, line.rstrip("\n")


def _fields(line: str) -> list[str]:
    """As in YARN, `n,s,` has two fields, and with a space after it an empty third."""
    written = len(line.rstrip(",").split(","))
    fields = [field.strip() for field in next(csv.reader([line], skipinitialspace=True), [])]
    while len(fields) > min(written, len(_COLUMNS)) and not fields[-1]:
        fields.pop()
    return fields


def _header(fields: list[str]) -> list[int] | None:
    """Where each column is, if these are their titles."""
    words = [re.sub(r"[\s_-]", "", field.lower()) for field in fields]
    order = [i for title in _TITLES for i, word in enumerate(words) if title.fullmatch(word)]
    complete = all(any(map(title.fullmatch, words)) for title in _TITLES)
    return order if complete and len(order) == len(fields) == len(_COLUMNS) else None


def _machine(fields: list[str], order: list[int]) -> Machine:
    if len(fields) != len(_COLUMNS):
        raise ValueError(f"expected `node, sub-cluster, rack`, with commas, not {_some(fields)}")
    node, sub_cluster, rack = (fields[position] for position in order)
    for column, value in zip(_COLUMNS, (node, sub_cluster), strict=False):
        if not value:
            raise ValueError(f"the {column} is empty")
    if "{" in node or "}" in node:
        raise ValueError(f"{node[:60]!r} has a brace: give each node a line of its own")
    try:
        return Machine(*_names.validate_python((node, sub_cluster, rack or DEFAULT_RACK)))
    except ValidationError as error:
        (position, *_), cause = problems(error)[0]
        raise ValueError(f"the {_COLUMNS[int(position)]}: {cause}") from None


def _some(fields: list[str]) -> str:
    return f"{len(fields)} field{'s' * (len(fields) != 1)}: {', '.join(fields)[:60]!r}"
