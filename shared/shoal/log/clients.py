"""How aiokafka's clients are made, and how their failures become `LogError`."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError
from aiokafka.helpers import create_ssl_context

from shoal.errors import ShoalError
from shoal.log import guards
from shoal.log.port import LogError
from shoal.settings import NO_CLUSTER, Settings
from shoal.topics import Layout, Stream

REQUEST_TIMEOUT = 15.0


def client_options(settings: Settings) -> dict[str, Any]:
    """The keywords that every aiokafka client takes: address, TLS and SASL."""
    if not settings.kafka_bootstrap:
        raise ShoalError(f"no Kafka to connect to: {NO_CLUSTER.format('SHOAL_KAFKA_BOOTSTRAP')}")
    protocol = settings.kafka_security_protocol
    options: dict[str, Any] = {
        "bootstrap_servers": [address.strip() for address in settings.kafka_bootstrap.split(",")],
        "client_id": f"shoal-{socket.gethostname()}-{os.getpid()}",
        "request_timeout_ms": round(REQUEST_TIMEOUT * 1000),
        "security_protocol": protocol,
    }
    if protocol.startswith("SASL"):
        if settings.kafka_username is None or settings.kafka_password is None:
            raise ShoalError(f"{protocol} needs SHOAL_KAFKA_USERNAME and SHOAL_KAFKA_PASSWORD")
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism
        options["sasl_plain_username"] = settings.kafka_username
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
    if protocol.endswith("SSL"):
        try:
            options["ssl_context"] = create_ssl_context(
                cafile=settings.kafka_ca_file,
                certfile=settings.kafka_cert_file,
                keyfile=settings.kafka_key_file,
            )
        except OSError as error:
            raise ShoalError(
                "cannot load SHOAL_KAFKA_CA_FILE, SHOAL_KAFKA_CERT_FILE or SHOAL_KAFKA_KEY_FILE: "
                f"{error}"
            ) from None
    return options


def partition_of(layout: Layout, stream: Stream) -> Any:
    return TopicPartition(layout.name(stream.topic, stream.tenant), stream.partition)


@asynccontextmanager
async def attempt(what: str, seconds: float | None = REQUEST_TIMEOUT) -> AsyncIterator[None]:
    """Bound a call, since the library retries for ever, and name what failed."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except ShoalError:
        raise
    except TimeoutError:
        raise LogError(f"cannot {what}: Kafka did not answer in time") from None
    except Exception as error:  # A fenced producer raises AssertionError, among others.
        raise LogError(f"cannot {what}: {str(error) or type(error).__name__}") from error


async def start(client: Any, what: str, seconds: float = REQUEST_TIMEOUT) -> None:
    guards.install()
    try:
        async with attempt(what, seconds):
            guards.connect_failure.set(None)
            try:
                await client.start()
            except KafkaConnectionError as error:
                raise guards.connect_failure.get() or error from None
    except BaseException:
        await guards.close(client)
        raise


@asynccontextmanager
async def running(client: Any, what: str, seconds: float = REQUEST_TIMEOUT) -> AsyncIterator[Any]:
    await start(client, what, seconds)
    try:
        yield client
    finally:
        await guards.close(client)
