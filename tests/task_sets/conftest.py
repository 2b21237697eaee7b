import pytest

from tests.support.task_sets import Bench


@pytest.fixture
def bench():
    return Bench()
