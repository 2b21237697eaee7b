"""A loopback relay to one server, which a test can cut and mend."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field


@dataclass
class Cable:
    port: int = 0
    whole: bool = True
    ends: list[asyncio.StreamWriter] = field(default_factory=list)

    def cut(self) -> None:
        self.whole = False
        while self.ends:
            self.ends.pop().transport.abort()

    def mend(self) -> None:
        self.whole = True


@asynccontextmanager
async def cable_to(host: str, port: int) -> AsyncIterator[Cable]:
    cable = Cable()

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def accept(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        far_in, far_out = await asyncio.open_connection(host, port)
        cable.ends += near_out, far_out
        if not cable.whole:
            cable.cut()
        await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))

    with closing(await asyncio.start_server(accept, "127.0.0.1", 0)) as server:
        cable.port = server.sockets[0].getsockname()[1]
        try:
            yield cable
        finally:
            cable.cut()
            await asyncio.sleep(0.01)
