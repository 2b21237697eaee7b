"""Accounting without Faust, for a cluster whose log is in memory and is read from its start."""

import asyncio
from typing import NoReturn

from shoal.runtime.context import Context, race
from shoal.topics import Stream, Topic
from shoal_accounting.fold import Rows, fold
from shoal_accounting.projection import PUBLISH_EVERY, Projection


async def serve(context: Context) -> None:
    await race(_account(context), context.stopping.wait())


async def _account(context: Context) -> NoReturn:
    stream, projection = Stream(Topic.USAGE), Projection(context)
    rows: Rows = {}
    async with context.log.reader(await context.log.starts([stream])) as reader:
        while True:
            records, positions = await reader.read(PUBLISH_EVERY)
            for record in records:
                fold(rows, record.value)
            await projection.publish(rows, 0, positions[stream])
            await asyncio.sleep(0)
