"""What a loop carries from one iteration to the next, and how a new group comes to agree on it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch

from shoal.task.collectives.groups import Group, broadcast_from


class State:
    def __init__(self, parts: Mapping[str, Any], number: int) -> None:
        for name, part in parts.items():
            if not (hasattr(part, "load_state_dict") or isinstance(part, torch.Tensor | dict)):
                raise TypeError(
                    f"state[{name!r}] must be a tensor or a dict, or have state_dict and "
                    f"load_state_dict, but its type is {type(part).__name__}"
                )
        self._parts = dict(parts)
        self.number = number
        """Of the next iteration."""
        self.stopped = False
        """A step has asked for the end."""

    def snapshot(self) -> dict[str, Any]:
        return {name: deepcopy(self._read(name)) for name in self._parts}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        for name, value in snapshot.items():
            part = self._parts[name]
            if isinstance(part, torch.Tensor):
                part.detach().copy_(value)
            elif isinstance(part, dict):
                part.clear()
                part.update(value)
            else:
                part.load_state_dict(value)

    def agree(self, world: Group) -> None:
        """Each part comes from the holder that has got furthest, or of those the longest-serving.

        Nothing changes until all have arrived, so a break midway leaves no mixture.
        """
        claims = world.broadcast(world.gather((self.number, self.stopped, list(self._parts))))
        givers: dict[str, int] = {}
        for rank in sorted(range(world.size), key=lambda rank: -claims[rank][0]):
            for name in claims[rank][2]:
                givers.setdefault(name, rank)
        arrived = {}
        for name, giver in givers.items():
            value = broadcast_from(world, giver, self._read(name) if giver == world.rank else None)
            if name in self._parts and giver != world.rank:
                arrived[name] = value
        self.restore(arrived)
        self.number, self.stopped = max(claim[:2] for claim in claims)

    def _read(self, name: str) -> Any:
        part = self._parts[name]
        if isinstance(part, torch.Tensor):
            return part.detach()
        return dict(part) if isinstance(part, dict) else part.state_dict()
