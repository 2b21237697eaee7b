import pytest

from shoal.config.load import load_config
from shoal.errors import ShoalError


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load text or bytes as a file of that name, in the current folder."""
    monkeypatch.chdir(tmp_path)

    def load(content, name="shoal.yaml", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(name, **options)

    return load


@pytest.fixture
def refusal(load):
    def refusal(content, name="shoal.yaml"):
        with pytest.raises(ShoalError) as caught:
            load(content, name)
        return str(caught.value)

    return refusal
