"""Files that only their owner may read, and locks on files."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shoal.errors import NewerFormatError, ShoalError


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.chmod(0o700)
    except OSError as error:
        raise ShoalError(f"cannot keep files in {path}: {error.strerror}") from None
    return path


def write_private(path: Path, text: str) -> None:
    """Replace the file in one step, so that no reader sees a part of it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    os.replace(draft, path)


def write_versioned(path: Path, version: int, content: dict[str, Any]) -> None:
    write_private(path, json.dumps({"version": version, **content}))


def read_versioned(path: Path, version: int) -> dict[str, Any] | None:
    """What `write_versioned` wrote, or None if there is no such file."""
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        if stored["version"] > version:
            raise NewerFormatError(str(path), stored["version"], version)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ShoalError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise ShoalError(
            f"{path} is damaged: make sure that nothing of the cluster runs, and delete it"
        ) from None
    return stored


def as_lines(values: dict[str, str]) -> str:
    return "".join(f"{key}={value}\n" for key, value in values.items())


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether the lock was taken. The kernel frees it when its holder dies."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            taken = True
        except BlockingIOError:
            taken = False
        yield taken
