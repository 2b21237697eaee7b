"""What a queue's `max` rules out for good. Opportunistic work counts against none."""

from collections.abc import Iterator

from shoal.config.limits import absolute
from shoal.config.tree import QueueSpec
from shoal.quantities import Amounts, describe_amount
from shoal_router.refusal import RefusalError
from shoal_router.rows import Need


def maximums(spec: QueueSpec, need: Need) -> Iterator[tuple[str, Amounts]]:
    """Each limit with its name. A percentage rules nothing out, as the federation may grow."""
    for queue in () if need.opportunistic else spec.lineage():
        if queue.max:
            least, most = absolute(queue.min), absolute(queue.max)
            yield f"the max of {queue.name}", {n: max(a, least.get(n, 0)) for n, a in most.items()}


def excess(spec: QueueSpec, need: Need, count: int) -> str | None:
    """For people: how a gang that starts with this count exceeds a maximum, if it does."""
    if not (need.placing and need.placing.terms.gang):
        return None
    for what, limit in maximums(spec, need):
        for name, amount in need.placing.at_once(need.amounts, count).items():
            if amount > limit.get(name, amount):
                return (
                    f"{describe_amount(name, amount)} {name}, more than {what}, "
                    f"which is {describe_amount(name, limit[name])}"
                )
    return None


def check_gang(spec: QueueSpec, need: Need, count: int) -> None:
    if over := excess(spec, need, count):
        raise RefusalError("too_large", f"gang: starts with {over}")
