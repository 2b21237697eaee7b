"""The `submit` that a `shoal run` stands for: a file, the options over it, and the caller."""

import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from shoal.config.document import Place, Section, overlay, place_of
from shoal.errors import ShoalError
from shoal.messages.task_sets import SubmitSet
from shoal_cli.remote import user_name
from shoal_cli.set_file import read_fields, validated
from shoal_cli.set_options import apply_options

_DIGEST = re.compile(r"[0-9a-f]{64}")


class Submission(NamedTuple):
    task_set: SubmitSet
    directory: Path | None
    """To be uploaded first, for the set's `upload`."""


def submission(options: Mapping[str, Any]) -> Submission:
    _check_text(options)
    source = options["file"]
    fields = Section() if source is None else read_fields(source)
    sized = "resources" in fields
    apply_options(fields, options)
    if not sized:  # As in a message, a resource that a file leaves out of its list is zero.
        _give_cpus(fields)
    if source is None and "command" not in fields:
        raise ShoalError("give a command after --, or a set's --file")
    task_set, directory = _validated(fields, source)
    if task_set.arguments is not None:
        _check_arguments(task_set, place_of(fields, ["arguments"], Path()))
    return Submission(_as_caller(task_set, directory), directory)


def _give_cpus(fields: Section) -> None:
    """One for each of a task's processes, unless an option says otherwise."""
    resources, processes = fields.get("resources", {}), str(fields.get("processes", 1))
    if isinstance(resources, dict):
        cpu = int(processes) if re.fullmatch(r"[1-9]\d{0,2}", processes) else 1
        fields["resources"] = overlay({"cpu": cpu}, resources)


def _validated(fields: Section, source: str | None) -> tuple[SubmitSet, Path | None]:
    directory, upload = None, fields.get("upload")
    if isinstance(upload, str | int) and not _DIGEST.fullmatch(str(upload)):
        directory = Path(os.path.expanduser(str(fields.pop("upload"))))
        if not (upload != "" and os.path.isdir(directory)):
            raise fields.places["upload"].error(f"there is no folder {str(upload)[:200]!r}")
    command = fields.get("command")
    program = str(command[0]) if isinstance(command, list) and command else ""
    fields.setdefault("set", _name_for(program))
    return validated(SubmitSet, fields, source), directory


def described(source: str) -> tuple[str, int]:
    """The name and size that a file gives a set, in a `submit` or a `resize`."""
    from shoal.messages.task_sets import ResizeSet

    fields = read_fields(source)
    if "command" not in fields:
        resize = validated(ResizeSet, fields, source)
        return resize.set, resize.count
    if "set" not in fields:
        raise Place(source).error("set: is required, to say which set to resize")
    task_set, _ = _validated(fields, source)
    return task_set.set, task_set.indexes().size


def _as_caller(task_set: SubmitSet, directory: Path | None) -> SubmitSet:
    cwd = task_set.cwd and os.path.expanduser(task_set.cwd)
    if directory is None and task_set.upload is None:
        try:
            cwd = os.path.abspath(cwd or ".")
        except FileNotFoundError:
            raise ShoalError(
                "the current folder no longer exists: give --cwd a full path"
            ) from None
    path = {"PATH": os.environ["PATH"]} if "PATH" in os.environ else {}
    _check_text({"cwd": cwd, **path})
    # The cluster takes an identical `submit` for a repeat, but typing a command again means it.
    env = path | task_set.env | {"SHOAL_SUBMISSION": secrets.token_hex(8)}
    return task_set.model_copy(
        update={"cwd": cwd, "env": env, "user": task_set.user or user_name()}
    )


def _name_for(program: str) -> str:
    stem = re.sub(r"[^\w.]+", "-", os.path.basename(program), flags=re.ASCII).strip("-")
    return f"{stem[:30] or 'run'}-{secrets.token_hex(4)}"


def _check_text(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        for text in value if isinstance(value, list | tuple) else [value]:
            stays_here = name in ("file", "each_line", "upload")
            if isinstance(text, str) and not stays_here and re.search(r"[\ud800-\udfff]", text):
                raise ShoalError(f"{os.fsencode(text)[:60]!r} is not UTF-8, so it cannot be sent")


def _check_arguments(task_set: SubmitSet, place: Place) -> None:
    given, tasks = len(task_set.arguments or ()), task_set.indexes().size
    if given < tasks:
        raise place.error(f"{given:,} arguments are too few for {tasks:,} tasks")
