"""Creating a cluster's topics, and learning its layout from the ones that exist."""

import asyncio
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from shoal.log import guards, plan
from shoal.log.clients import attempt, client_options, running
from shoal.log.port import LogError
from shoal.settings import Settings
from shoal.topics import BY_APP, BY_NODE, BY_SUB_CLUSTER, Layout, Topic

_CREATE_TIMEOUT = 60.0


def admin_client(settings: Settings) -> AbstractAsyncContextManager[Any]:
    what = f"reach or log in to Kafka at {settings.kafka_bootstrap}"
    return running(AIOKafkaAdminClient(**client_options(settings)), what)


async def create_topics(settings: Settings, replication: int | None = None) -> list[str]:
    """Create the topics that are missing, and return their names. Others are left as they are.

    Without `replication`, each partition gets three replicas, or one on every broker if fewer.
    """
    prefix = settings.topic_prefix
    async with admin_client(settings) as admin, attempt("create topics", _CREATE_TIMEOUT):
        existing = await _partition_counts(admin, prefix)
        layout = _layout(existing, settings.planned_layout())
        if replication is None:
            replication = min(3, len((await guards.describe(admin, []))["brokers"]))
        durable = {
            "min.insync.replicas": str(min(2, max(1, replication - 1))),
            "unclean.leader.election.enable": "false",
        }
        present = {layout.name(topic) for topic in existing}
        missing = [
            NewTopic(name, partitions, replication, topic_configs=configs | durable)
            for name, partitions, configs in plan.topics(layout)
            if name not in present
        ]
        if not missing:
            return []
        # Failures come back in the response; they are not raised.
        for name, code, message in (await admin.create_topics(missing)).topic_errors:
            if code not in (0, errors.TopicAlreadyExistsError.errno):
                raise LogError(f"cannot create {name}: {message or errors.for_code(code).__name__}")
        while len(await _partition_counts(admin, prefix)) < len(Topic):
            await asyncio.sleep(0.05)
        return [topic.name for topic in missing]


async def read_layout(admin: Any, prefix: str) -> Layout:
    async with attempt("list topics"):
        counts = await _partition_counts(admin, prefix)
    planned = Layout(prefix)
    if missing := [planned.name(topic) for topic in Topic if topic not in counts]:
        which = ", ".join(missing) if counts else f"Shoal's topics under the prefix {prefix!r}"
        raise LogError(
            f"Kafka lacks {which}: run `shoal topics create`, or give `shoal topics plan` to "
            "the broker's administrator"
        )
    return _layout(counts, planned)


async def _partition_counts(admin: Any, prefix: str) -> dict[Topic, int]:
    topics = {Layout(prefix).name(topic): topic for topic in Topic}
    counts = {}
    for found in (await guards.describe(admin, list(topics)))["topics"]:
        if found["error_code"] == errors.TopicAuthorizationFailedError.errno:
            raise LogError(
                f"Kafka denies access to {found['topic']}: `shoal topics plan` lists what is needed"
            )
        if found["partitions"]:
            counts[topics[found["topic"]]] = len(found["partitions"])
    return counts


def _layout(counts: dict[Topic, int], planned: Layout) -> Layout:
    """The layout that the existing topics have, and the planned one where none of a kind does."""

    def count(alike: Iterable[Topic], otherwise: int) -> int:
        return next((counts[topic] for topic in alike if topic in counts), otherwise)

    layout = Layout(
        planned.prefix,
        count(BY_APP, planned.app_partitions),
        count(BY_SUB_CLUSTER, planned.sub_cluster_partitions),
        count(BY_NODE, planned.node_partitions),
    )
    for topic, found in counts.items():
        if found != layout.partitions(topic):
            alike = next((g for g in (BY_APP, BY_SUB_CLUSTER) if topic in g), ())
            like = next((f", like {layout.name(t)}" for t in alike if t in counts), "")
            raise LogError(
                f"{layout.name(topic)} has {found} partitions and needs "
                f"{layout.partitions(topic)}{like}: make them agree or, if it holds nothing of "
                "value, delete it and run `shoal topics create`"
            )
    return layout
