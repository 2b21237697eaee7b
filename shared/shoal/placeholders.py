"""`{}` and `{index}` in what a task runs. The agent fills them in, once, as it starts the task."""

import re
from collections.abc import Sequence

_IN_COMMAND = re.compile(r"\{\}|\{index\}")
_IN_OUTPUT = re.compile(r"\{(set|index|attempt|process)\}")
_LIKE_PLACEHOLDER = re.compile(r"\{\w*\}")
_SPACE = re.compile(r"\s")


def fill_command(command: Sequence[str], index: int, argument: str | None) -> list[str]:
    """`{}` is the task's argument, if it has one, which comes last when no word has `{}`.

    `{index}` is filled only in words without white space, so that a script is left as written.
    """

    def value(match: re.Match[str]) -> str:
        if match[0] == "{}":
            return "{}" if argument is None else argument
        return match[0] if _SPACE.search(match.string) else str(index)

    words = [_IN_COMMAND.sub(value, word) for word in command]
    if argument is not None and not any("{}" in word for word in command):
        words.append(argument)
    return words


def has_unfilled_index(command: Sequence[str]) -> bool:
    """Whether `fill_command` leaves an `{index}` as it is, other than a shell's `${index}`."""
    return any(_SPACE.search(word) and "{index}" in word.replace("${", "") for word in command)


def check_output(pattern: str) -> None:
    """Raises ValueError for a placeholder that, left as it is, would give all tasks one file."""
    for found in _LIKE_PLACEHOLDER.findall(pattern):
        if not _IN_OUTPUT.fullmatch(found):
            raise ValueError(
                f"output: {found[:60]} is not filled in: "
                "use {set}, {index}, {attempt} or {process}"
            )


def fill_output(pattern: str, name: str, index: int, attempt: int, process: int = 0) -> str:
    """The path of a task's output. A set's name adds no folder to it."""
    safe = name.replace("/", "_") if name.strip(".") else "_" * len(name)
    values = {"set": safe, "index": index, "attempt": attempt, "process": process}
    return _IN_OUTPUT.sub(lambda match: str(values[match[1]]), pattern)
