"""Kafka and Redis in Docker."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from docker.errors import DockerException
from testcontainers.community.redis import RedisContainer
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from shoal_cli.local import kafka
from shoal_cli.local.programs import LOOPBACK, Ports


class ApacheKafka(DockerContainer):
    """The `apache/kafka` image. Testcontainers' own class starts only Confluent's."""

    def __init__(self) -> None:
        super().__init__(f"apache/kafka:{kafka.VERSION}")
        # A broker must advertise its outside port, so that is chosen before it starts.
        port = Ports().take()
        self.bootstrap = f"{LOOPBACK}:{port}"
        self.with_bind_ports(9092, (LOOPBACK, port))
        properties = kafka.SINGLE_BROKER | {
            "controller.quorum.voters": "1@localhost:9093",
            "listeners": "OUTSIDE://:9092,CONTROLLER://:9093,INSIDE://:9094",
            "advertised.listeners": f"OUTSIDE://{self.bootstrap},INSIDE://localhost:9094",
            "inter.broker.listener.name": "INSIDE",
            "listener.security.protocol.map": (
                "OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT"
            ),
        }
        for name, value in properties.items():
            self.with_env(f"KAFKA_{name.upper().replace('.', '_')}", value)
        self.waiting_for(LogMessageWaitStrategy("Kafka Server started"))


def engine_answers() -> bool:
    try:
        with closing(DockerClient().client) as client:
            return bool(client.ping())
    except (DockerException, OSError):
        return False


@contextmanager
def running() -> Iterator[dict[str, str]]:
    with ApacheKafka() as broker, RedisContainer("redis:7.4") as redis:
        yield {
            "kafka_bootstrap": broker.bootstrap,
            "redis_url": f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}",
        }
