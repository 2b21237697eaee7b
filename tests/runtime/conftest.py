import pytest

from shoal.log import kafka
from shoal.log.memory import MemoryLog
from shoal.runtime.context import Context
from shoal.settings import Settings
from shoal.snapshots import redis
from shoal.snapshots.memory import MemorySnapshots

FEW_PARTITIONS = {"app_partitions": 2, "sub_cluster_partitions": 2, "node_partitions": 1}


@pytest.fixture
def bare_settings(bare_settings):
    return bare_settings.model_copy(update=FEW_PARTITIONS)


@pytest.fixture(params=["memory", pytest.param("real", marks=pytest.mark.broker)])
def real_settings(request):
    """None in the run against memory."""
    return request.getfixturevalue("settings") if request.param == "real" else None


@pytest.fixture
async def context(real_settings):
    """Each test that takes this runs twice: in memory, and on Kafka and Redis."""
    if real_settings is None:
        settings = Settings(**FEW_PARTITIONS)
        yield Context(settings, MemoryLog(settings.planned_layout()), MemorySnapshots())
        return
    async with kafka.connect(real_settings) as log, redis.connect(real_settings) as snapshots:
        yield Context(real_settings, log, snapshots)


@pytest.fixture
async def kafka_log(settings):
    async with kafka.connect(settings) as log:
        yield log
