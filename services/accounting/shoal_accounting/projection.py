"""Keeps a copy of the rows in the snapshot store, where the gateway reads them."""

import os
import socket

from pydantic_core import to_json

from shoal.runtime.context import Context
from shoal.snapshots.port import SnapshotError, Stamp
from shoal.usage import ACCOUNTING, USAGE
from shoal_accounting.fold import Rows, latest

PUBLISH_EVERY = 0.5


class Projection:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._owner = f"{socket.gethostname()}:{os.getpid()}"
        self._written: Stamp | None = None

    async def publish(self, rows: Rows, epoch: int, offset: int) -> None:
        """Write the rows if they have moved on, or if the store has lost them."""
        snapshots, stamp = self._context.snapshots, Stamp(epoch, offset, self._owner)
        try:
            if stamp != self._written or not await snapshots.touch(ACCOUNTING, 0, stamp):
                written = await snapshots.write(
                    ACCOUNTING, 0, stamp, {USAGE: to_json(latest(rows))}
                )
                self._written = stamp if written else None
        except SnapshotError as error:
            self._context.health.set("snapshot", False, str(error))
        else:
            self._context.health.set("snapshot", True)
