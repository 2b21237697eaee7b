"""Slips in the names of resources. Any name is valid, so a slip can only be guessed."""

import difflib
from collections.abc import Iterable

USUAL_RESOURCES = ("cpu", "memory", "gpu")
_OTHER_WORDS = {"vcores": "cpu", "cores": "cpu", "mem": "memory", "ram": "memory"}


def meant_resource(name: str, declared: Iterable[str] = ()) -> str | None:
    """The usual or declared resource that this name is probably a slip for."""
    known = {*USUAL_RESOURCES, *declared}
    if name in known:
        return None
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    return close[0] if close else _OTHER_WORDS.get(name)
