"""Collectives over Gloo that outlast the members of an elastic set. Needs the `torch` extra.

The names in `__all__` are the public interface; every module below is internal.
"""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "shoal.task.collectives needs PyTorch: install Shoal with its `torch` extra", name="torch"
    )

from shoal.task.collectives.groups import Group
from shoal.task.collectives.loop import Iteration, iterate

__all__ = ["Group", "Iteration", "iterate"]
