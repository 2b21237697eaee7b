import asyncio
import os
import uuid
from collections.abc import Iterator

import pytest

from shoal.settings import Settings


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A file stays with one worker, for its fixtures. Whole clusters run one after another."""
    for item in items:
        area = item.path.parent.name
        group = area if area == "end_to_end" else f"{area}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def _away_from_real_clusters(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """No test may find the cluster of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("SHOAL_") and not name.startswith("SHOAL_TEST_"):
                patch.delenv(name)
        patch.setenv("SHOAL_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def store_settings(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, str]]:
    from tests.support.infra import real_stores

    with real_stores(tmp_path_factory.mktemp("stores")) as found:
        yield found


@pytest.fixture
def bare_settings(store_settings: dict[str, str]) -> Settings:
    """Real Kafka and Redis, under a topic prefix of this test's own. No topic exists yet."""
    return Settings(**store_settings, topic_prefix=f"test-{uuid.uuid4().hex[:12]}.")


@pytest.fixture
def settings(bare_settings: Settings) -> Settings:
    """The same, with the topics created."""
    from shoal.log.admin import create_topics

    # Unlike `asyncio.run`, this leaves the event loop of an asynchronous test in place.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(create_topics(bare_settings))
    return bare_settings


@pytest.fixture
def blind_leader(monkeypatch: pytest.MonkeyPatch) -> None:
    """A group's first leader knows no topics, as when the broker was away as it asked for them."""
    from aiokafka.consumer.group_coordinator import GroupCoordinator

    assign = GroupCoordinator._perform_assignment

    async def assign_blindly(coordinator, response):
        monkeypatch.setattr(GroupCoordinator, "_perform_assignment", assign)
        await coordinator._client.force_metadata_update()
        coordinator._cluster._partitions = {}
        return await assign(coordinator, response)

    monkeypatch.setattr(GroupCoordinator, "_perform_assignment", assign_blindly)
