"""Runs the HTTP API inside the caller's event loop."""

import asyncio
import socket
from contextlib import AbstractContextManager, nullcontext

import structlog
import uvicorn

from shoal.errors import ShoalError
from shoal.runtime.context import Context
from shoal_gateway.api import build_api
from shoal_gateway.cluster import Cluster
from shoal_gateway.settings import GatewaySettings

logger = structlog.get_logger()


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Signals belong to the process, which may hold other services too."""
        return nullcontext()


async def serve(context: Context, settings: GatewaySettings | None = None) -> None:
    settings = settings or GatewaySettings.load()
    token = settings.token or context.settings.token
    if token is None or not token.get_secret_value().strip():
        raise ShoalError("the gateway needs SHOAL_TOKEN: whoever can reach it can run commands")
    with _listen(settings.gateway_host, settings.gateway_port) as listener:
        async with context.log.writer() as writer:
            cluster = Cluster(context.log, writer, context.snapshots)
            config = uvicorn.Config(
                build_api(cluster, token.get_secret_value().strip(), context.stopping),
                log_config=None,
                log_level="warning",
                access_log=False,
                lifespan="off",
                ws="none",
                server_header=False,
                # Longer than clients keep a connection, so that none is closed under a request.
                timeout_keep_alive=75,
                timeout_graceful_shutdown=3,
            )
            logger.info("gateway listening", address=listener.getsockname()[:2])
            context.health.set("gateway", True)
            await _run(_Server(config), listener, context.stopping)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ShoalError(f"the gateway cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _run(server: _Server, listener: socket.socket, stopping: asyncio.Event) -> None:
    serving = asyncio.create_task(server.serve([listener]))
    stopped = asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        server.should_exit = True
        await serving
