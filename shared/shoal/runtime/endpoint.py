"""The `/healthz` and `/metrics` of a process. It shares the event loop, so a stuck loop shows."""

import asyncio
from contextlib import closing, suppress
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json

from shoal.errors import ShoalError
from shoal.runtime.health import Health

_TIMEOUT = 5.0


async def listen(health: Health, host: str, port: int) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_TIMEOUT):
                request = await reader.readuntil(b"\r\n\r\n")
                status, content_type, body = _route(health, request)
                writer.write(
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
                    f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode()
                    + body
                )
                await writer.drain()

    try:
        return await asyncio.start_server(answer, host, port)
    except OSError as error:
        raise ShoalError(
            f"cannot serve health checks on {host}:{port} (SHOAL_HEALTH_HOST, SHOAL_HEALTH_PORT): "
            f"{error.strerror}"
        ) from None


def _route(health: Health, request: bytes) -> tuple[HTTPStatus, str, bytes]:
    match request.partition(b"?")[0].split()[:2]:
        case [b"GET", b"/healthz"]:
            status = HTTPStatus.OK if health.ok else HTTPStatus.SERVICE_UNAVAILABLE
            return status, "application/json", to_json(health.report())
        case [b"GET", b"/metrics"]:
            return HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest()
        case _:
            return HTTPStatus.NOT_FOUND, "text/plain", b"GET /healthz or /metrics\n"
