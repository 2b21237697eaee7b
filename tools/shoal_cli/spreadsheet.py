"""CSV in which what came from a user stays text when a spreadsheet opens it."""

import csv
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

from shoal_cli.render import plain

# Where the list separator is a semicolon, a spreadsheet starts a cell there, quoted or not.
_CELL_START = re.compile(r"(?<=;)")


def as_text(text: str) -> str:
    """With an apostrophe before whatever could be read as a formula."""
    return "".join(
        f"'{part}" if _could_be_formula(part) else part for part in _CELL_START.split(plain(text))
    )


def _could_be_formula(text: str) -> bool:
    for character in unicodedata.normalize("NFKC", text):
        if character != '"' and unicodedata.category(character) not in ("Zs", "Cf"):
            return character in "=+-@"
    return False


def print_csv(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: str | float | None) -> str:
    if value is None:
        return ""
    return as_text(value) if isinstance(value, str) else f"{value:.6f}"
