"""Which words of a command a shell would read as code."""

import re
from collections.abc import Iterator, Sequence

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish")
_RUNS_SCRIPT = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command")
_TAKES_VALUE = re.compile(r"[-+][a-zA-Z]*[oO][a-zA-Z]*|--rcfile|--init-file")


def scripts(command: Sequence[str]) -> Iterator[str]:
    """The script of each `sh -c`, also behind `env`, `timeout`, another shell and the like."""
    among_options = runs_script = is_value = False
    for word in command:
        if is_value:
            is_value = False
        elif among_options and word.startswith("--command="):
            yield word
            among_options = False
        elif among_options and word.startswith(("-", "+")):
            runs_script = runs_script or bool(_RUNS_SCRIPT.fullmatch(word))
            is_value = bool(_TAKES_VALUE.fullmatch(word))
        else:
            if among_options and runs_script:
                yield word
            among_options, runs_script = word.rpartition("/")[2] in _SHELLS, False
