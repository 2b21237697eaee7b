"""The collectives of one subscription. None changes its input, which Gloo spoils if it fails."""

import io
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
import torch.distributed as dist

from shoal.task.collectives.mesh import WORLD, Mesh, ranks_of

Operation = Literal["sum", "mean", "product", "min", "max"]
_OPERATIONS = {"sum": "SUM", "mean": "SUM", "product": "PRODUCT", "min": "MIN", "max": "MAX"}


class Group:
    """A subscription's processes in one epoch. All must make the same calls in the same order.

    A value is a tensor, a number, text, None, or any list, tuple or dict of values.
    """

    def __init__(self, mesh: Mesh, name: str) -> None:
        membership, ranks = mesh.membership, ranks_of(mesh.membership, name)
        self._mesh, self._root = mesh, 0
        if name != WORLD:
            subscription = membership.subscriptions[name]
            assert subscription.master is not None
            self._root = subscription.members.index(subscription.master) * membership.processes
        self.name, self.rank, self.size = name, ranks.index(mesh.rank), len(ranks)
        self.is_master = self.rank == self._root
        """True in the first process of the subscription's master."""

    def broadcast(self, value: Any = None) -> Any:
        """The master's value."""
        return broadcast_from(self, self._root, value)

    def reduce(self, tensor: torch.Tensor, op: Operation = "sum") -> torch.Tensor | None:
        """The master gets everyone's tensors combined, and the others None."""
        result, options = _copy(tensor), dist.ReduceOptions()
        options.rootRank, options.reduceOp = self._root, _operation(op)
        self._mesh.run(self.name, lambda gloo: gloo.reduce([result], options))
        return self._finish(result, tensor, op) if self.is_master else None

    def all_reduce(self, tensor: torch.Tensor, op: Operation = "sum") -> torch.Tensor:
        """Everyone's tensors combined. They must have one shape and type."""
        result, options = _copy(tensor), dist.AllreduceOptions()
        options.reduceOp = _operation(op)
        self._mesh.run(self.name, lambda gloo: gloo.allreduce([result], options))
        return self._finish(result, tensor, op)

    def scatter(self, values: Sequence[Any] | torch.Tensor | None = None) -> Any:
        """This rank's slice of the master's list or tensor. Lengths differ by one at most."""
        parts = []
        if self.is_master:
            if values is None:
                raise TypeError("the master must give scatter a list or a tensor")
            each, extra = divmod(len(values), self.size)
            starts = [rank * each + min(rank, extra) for rank in range(self.size + 1)]
            parts = [_pack(values[starts[rank] : starts[rank + 1]]) for rank in range(self.size)]
        lengths = self.all_reduce(torch.tensor([len(part) for part in parts] or [0] * self.size))
        longest, options = int(lengths.max()), dist.ScatterOptions()
        options.rootRank = self._root
        given = [[_padded(part, longest) for part in parts]] if self.is_master else []
        mine = _blank(longest)
        self._mesh.run(self.name, lambda gloo: gloo.scatter([mine], given, options))
        return _unpack(mine[: lengths[self.rank]])

    def gather(self, value: Any) -> list[Any] | None:
        """The master gets everyone's value in the order of their ranks, and the others None."""
        mine, lengths = _pack(value), torch.zeros(self.size, dtype=torch.int64)
        lengths[self.rank] = len(mine)
        lengths = self.all_reduce(lengths)
        longest, options = int(lengths.max()), dist.GatherOptions()
        options.rootRank = self._root
        got = [[_blank(longest) for _ in lengths]] if self.is_master else []
        self._mesh.run(self.name, lambda gloo: gloo.gather(got, [_padded(mine, longest)], options))
        if not self.is_master:
            return None
        return [_unpack(part[:length]) for part, length in zip(got[0], lengths, strict=True)]

    def average_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        """Replace each gradient by the group's mean, in one all-reduce. A missing one is zero."""
        if not (trained := [each for each in parameters if each.requires_grad]):
            return
        gradients = (torch.zeros_like(p) if p.grad is None else p.grad for p in trained)
        flat = torch.cat([gradient.to_dense().reshape(-1) for gradient in gradients])
        means = self.all_reduce(flat, "mean").split([each.numel() for each in trained])
        for parameter, mean in zip(trained, means, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape))

    def _finish(self, result: torch.Tensor, like: torch.Tensor, op: Operation) -> torch.Tensor:
        return (result / self.size if op == "mean" else result).to(like.device)


def broadcast_from(group: Group, root: int, value: Any) -> Any:
    options, sends = dist.BroadcastOptions(), group.rank == root
    options.rootRank = root
    packed = _pack(value) if sends else _blank(0)
    length = torch.tensor([len(packed)])
    group._mesh.run(group.name, lambda gloo: gloo.broadcast([length], options))
    packed = packed if sends else _blank(int(length))
    group._mesh.run(group.name, lambda gloo: gloo.broadcast([packed], options))
    return _unpack(packed)


def _operation(op: str) -> Any:
    if op not in _OPERATIONS:
        raise ValueError(f"op must be one of {', '.join(_OPERATIONS)}, not {op!r}")
    return getattr(dist.ReduceOp, _OPERATIONS[op])


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _pack(value: Any) -> torch.Tensor:
    buffer = io.BytesIO()
    # Saved as it is, a slice would bring along the whole tensor that it was cut from.
    torch.save(_copy(value) if isinstance(value, torch.Tensor) else value, buffer)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def _unpack(packed: torch.Tensor) -> Any:
    """Whatever comes from the network is read as data, and never run."""
    return torch.load(io.BytesIO(packed.numpy()), map_location="cpu", weights_only=True)


def _blank(length: int) -> torch.Tensor:
    return torch.empty(length, dtype=torch.uint8)


def _padded(packed: torch.Tensor, length: int) -> torch.Tensor:
    return torch.nn.functional.pad(packed, (0, length - len(packed)))
