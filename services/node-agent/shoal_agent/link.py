"""The agent's end of the socket to its supervisor, which it starts if there is none."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from shoal.errors import ShoalError
from shoal_agent.folder import NodeFolder, StateError
from shoal_agent.leftovers import stop_leftovers
from shoal_agent.protocol import LINE_BYTES, PROTOCOL_VERSION, encode, receive
from shoal_agent.settings import task_environment

_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


class SupervisorGoneError(Exception):
    pass


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, kind: str, **fields: object) -> None:
        """Does nothing once the supervisor has gone, which `receive` reports after all it said."""
        if not self._writer.is_closing():
            self._writer.write(encode(kind, **fields))
            with suppress(ConnectionError):
                await self._writer.drain()

    async def receive(self) -> dict[str, Any]:
        if message := await receive(self._reader):
            return message
        raise SupervisorGoneError


@asynccontextmanager
async def connect(folder: NodeFolder, grace: float) -> AsyncIterator[Link]:
    """Yields once the supervisor has stopped whatever a dead one left."""
    if (connection := _dial(folder)) is None:
        await asyncio.to_thread(_start, folder, grace)
        if (connection := _dial(folder)) is None:
            raise SupervisorGoneError
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=LINE_BYTES)
    try:
        link = Link(reader, writer)
        hello = await link.receive()
        if hello["version"] != PROTOCOL_VERSION:
            raise ShoalError(
                f"the node's supervisor speaks version {hello['version']} and this agent version "
                f"{PROTOCOL_VERSION}: run the release that started it, or end it and its tasks "
                f"with `kill {hello['pid']}`"
            )
        yield link
    finally:
        writer.close()


def shut_down(folder: NodeFolder, grace: float) -> None:
    """Return once the node has no task and no supervisor."""
    if not folder.path.is_dir():
        return
    while (lock := folder.lock("supervisor")) is None:
        if connection := _dial(folder):
            with connection, suppress(ConnectionError):
                connection.sendall(encode("shut_down"))
                while connection.recv(4096):
                    pass
        time.sleep(0.02)
    try:
        folder.create()
        stop_leftovers(folder, grace)
    except StateError as error:
        raise ShoalError(str(error)) from None
    finally:
        os.close(lock)


def _dial(folder: NodeFolder) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with folder.socket_address() as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def _start(folder: NodeFolder, grace: float) -> None:
    # A task can read its parent's environment, so the supervisor is given no secret either.
    python = {name: os.environ[name] for name in _PYTHON_VARIABLES if name in os.environ}
    started = subprocess.run(
        [sys.executable, "-P", "-m", "shoal_agent.supervisor", str(folder.path), str(grace)],
        cwd=folder.path,
        env=task_environment() | python,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    if started.returncode:
        cause = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ShoalError(f"cannot start the node's supervisor: {cause}")
