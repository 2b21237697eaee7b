"""`{}` and `{index}` in what a task runs. The agent fills them in, once, as it starts the task."""

import re
from collections.abc import Sequence

_IN_COMMAND = re.compile(r"\{\}|\{index\}")
_IN_OUTPUT = re.compile(r"\{(set|index|attempt|process)\}")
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


def fill_output(pattern: str, name: str, index: int, attempt: int, process: int = 0) -> str:
    """The path of a task's output. A set's name adds no folder to it."""
    safe = name.replace("/", "_") if name.strip(".") else "_" * len(name)
    values = {"set": safe, "index": index, "attempt": attempt, "process": process}
    return _IN_OUTPUT.sub(lambda match: str(values[match[1]]), pattern)
