from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.infra import local_executables
from tests.support.local_cluster import LocalCluster


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[LocalCluster]:
    """Not yet started. Afterwards, `shoal down` must leave nothing running."""
    with LocalCluster(tmp_path).stopped_afterwards() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def java_and_redis() -> None:
    local_executables()
