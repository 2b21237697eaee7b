"""From schedulers to accounting."""

from dataclasses import dataclass
from typing import Literal

from shoal.quantities import Amounts
from shoal.wire.envelope import Unpacker

HOUR = 3600


@dataclass(slots=True, kw_only=True)
class Usage:
    """All that one user has ever held in one leaf queue of one sub-cluster.

    It is cumulative, so a repeat counts nothing twice. It is sent some seconds after `holding`
    changes, and not otherwise: at a later time t the total is `total + holding * (t - time)`.
    The last change of each hour is always sent, so the total at every full hour is known exactly.
    """

    type: Literal["usage"] = "usage"
    sub_cluster: str
    tenant: str
    queue: str
    user: str | None
    time: float
    total: dict[str, float]
    """Amount-seconds, in the units of `Amounts`."""
    holding: Amounts


unpack_usage = Unpacker[Usage](Usage)
