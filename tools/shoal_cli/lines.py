"""A list of arguments, one to a line, as people save it."""

import io
import sys
from typing import BinaryIO

from shoal.client.encoding import ARGUMENT_OVERHEAD, TOO_MANY_ARGUMENTS
from shoal.config.document import Place
from shoal.errors import ShoalError
from shoal.messages.task_sets import MAX_ARGUMENT_CHARACTERS, MAX_ARGUMENTS_BYTES


def read_lines(path: str, *, null: bool) -> list[str]:
    """From standard input if the path is `-`. With `null`, entries end in NUL and are exact."""
    if path == "-":
        return _entries(sys.stdin.buffer, "standard input", null)
    try:
        with open(path, "rb") as file:
            return _entries(file, path, null)
    except OSError as error:
        raise ShoalError(f"cannot read {path}: {error.strerror}") from None


def _entries(file: BinaryIO, name: str, null: bool) -> list[str]:
    content = file.read(MAX_ARGUMENTS_BYTES + 1)
    if len(content) > MAX_ARGUMENTS_BYTES:
        raise Place(name).error(TOO_MANY_ARGUMENTS)
    try:
        text = content.decode("utf-8" if null else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\0" if null else b"\n", 0, error.start) + 1
        raise Place(name, line).error("this is not UTF-8: save the file as UTF-8 text") from None
    if not null:
        # Files that were joined end to end each bring their own byte-order mark.
        text = io.StringIO(text, newline=None).read().replace("\n\ufeff", "\n")
    separator = "\0" if null else "\n"
    if text.count(separator) * ARGUMENT_OVERHEAD > MAX_ARGUMENTS_BYTES:
        raise Place(name).error(TOO_MANY_ARGUMENTS)
    entries, size = [], 0
    for number, line_text in enumerate(text.split(separator), 1):
        if not (entry := line_text if null else line_text.strip()):
            continue
        if "\0" in entry:
            raise Place(name, number).error(
                "has a NUL character: save the file as UTF-8, or give --null for `find -print0`"
            )
        if len(entry) > MAX_ARGUMENT_CHARACTERS:
            raise Place(name, number).error(
                f"has {len(entry):,} characters, and the limit is {MAX_ARGUMENT_CHARACTERS:,}"
            )
        if (size := size + len(entry.encode()) + ARGUMENT_OVERHEAD) > MAX_ARGUMENTS_BYTES:
            raise Place(name, number).error(TOO_MANY_ARGUMENTS)
        entries.append(entry)
    if not entries:
        raise Place(name).error("has no lines, so there is nothing to run")
    return entries
