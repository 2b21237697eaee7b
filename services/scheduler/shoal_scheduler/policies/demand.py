"""What has lately been asked of the GPUs: a bounded tally, in which old requests fade."""

from dataclasses import dataclass

from shoal.constraints.meaning import children
from shoal.constraints.model import GPU_MODEL, AllOf, AnyOf, Constraint, Label
from shoal.quantities import Amounts
from shoal_scheduler.devices import GPU
from shoal_scheduler.schedulable import Request
from shoal_scheduler.shapes import Size

HALF_LIFE = 4096
"""What has been seen counts half as much after so many more allocations were asked for."""
MOST_AT_ONCE = HALF_LIFE // 4
"""One huge request does not wipe out the rest."""
WANTS_KEPT = 256
NEWS = 1 / 4
"""The mix is drawn up again once this part of the tally is new, as that voids every score."""


@dataclass(slots=True)
class Want:
    """Requests for the same GPUs, and nearly the same of all else."""

    amounts: Amounts
    """Of the latest."""
    models: Constraint | None
    """Names no label but the GPU's model."""
    weight: float = 0


class Demand:
    def __init__(self) -> None:
        self._wants: dict[tuple[Size, Constraint | None], Want] = {}
        self._total = self._new = 0.0
        self._since_halving = 0

    def observe(self, request: Request, count: int) -> None:
        amounts = request.shape.amounts
        if GPU not in amounts or count <= 0:
            return
        count = min(count, MOST_AT_ONCE)
        size = tuple((n, a if n == GPU else _rounded(a)) for n, a in amounts.items())
        # Not from its shape, which has no constraint after a takeover unless it waits.
        models = _about_models(request.terms.constraint) if request.terms else None
        # Put last, so that of equal weights the longest unseen is dropped.
        want = self._wants.pop((size, models), None) or Want(amounts, models)
        if len(self._wants) >= WANTS_KEPT:
            del self._wants[min(self._wants.items(), key=lambda item: item[1].weight)[0]]
        self._wants[size, models] = want
        want.amounts = amounts
        want.weight += count
        self._total += count
        self._new += count
        self._since_halving += count
        if self._since_halving >= HALF_LIFE:
            self._halve()

    def has_news(self) -> bool:
        return self._new > self._total * NEWS

    def mix(self) -> list[Want]:
        self._new = 0
        return list(self._wants.values())

    def _halve(self) -> None:
        self._since_halving -= HALF_LIFE
        self._total /= 2
        for want in self._wants.values():
            want.weight /= 2
        self._wants = {key: want for key, want in self._wants.items() if want.weight > 1 / 8}


def _rounded(amount: int) -> int:
    """To its first three binary digits."""
    dropped = max(amount.bit_length() - 3, 0)
    return amount >> dropped << dropped


def _about_models(constraint: Constraint | None) -> Constraint | None:
    """What it implies about the GPU's model, if anything."""
    if isinstance(constraint, Label):
        return constraint if constraint.label == GPU_MODEL else None
    if constraint is None:
        return None
    parts = [_about_models(child) for child in children(constraint)]
    known = tuple(part for part in parts if part)
    if not known or (not isinstance(constraint, AllOf) and len(known) < len(parts)):
        return None
    if len(known) == 1:
        return known[0]
    if isinstance(constraint, AllOf):
        return AllOf.model_construct(all=known)
    return AnyOf.model_construct(any=known)
