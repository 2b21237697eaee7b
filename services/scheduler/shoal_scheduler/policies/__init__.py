"""The policies of node choice that score nodes.

`rooms` holds the nodes' room as arrays, and `scored` keeps a policy's scores of it up to date.
`defragment` scores by the `worth` of that room to the `demand` that it has seen.
"""

from collections.abc import Callable

from shoal_scheduler.choice import NodeChoice
from shoal_scheduler.nodes import NodeIndex
from shoal_scheduler.policies.defragment import Defragment
from shoal_scheduler.policies.simple import Pack, Spread

POLICIES: dict[str, Callable[[NodeIndex], NodeChoice]] = {
    "spread": Spread,
    "pack": Pack,
    "defragment": Defragment,
}
