"""Node choice: which of the nodes that have room is best, and which of its GPUs."""

from collections.abc import Iterator

from shoal.config.model import Config
from shoal.quantities import Amounts
from shoal_scheduler.devices import GPU, fullest_devices
from shoal_scheduler.mask_tree import MaskTree
from shoal_scheduler.nodes import Node, NodeIndex
from shoal_scheduler.schedulable import Request
from shoal_scheduler.shapes import Shape


class NodeChoice:
    """`first_fit`, and what the other policies override. They never change what fits."""

    spreads = False
    """Whether a gang takes one place on each node in turn, rather than filling each."""

    def observe(self, request: Request, count: int) -> None:
        """So many more have been asked for."""

    def best(self, shape: Shape, tree: MaskTree) -> Node:
        """Among those that the tree has for the shape, of which there is one at least."""
        return tree.first(shape.bit)

    def ranked(self, shape: Shape, tree: MaskTree) -> Iterator[Node]:
        """All of those, the best first."""
        return tree.nodes(shape.bit)

    def devices(self, shape: Shape, node: Node, room: Amounts) -> tuple[int, ...]:
        """For a shape with GPUs that fits in this room, which may be less than the node's."""
        return fullest_devices(room, shape.amounts[GPU])


def policy_name(config: Config, capacity: Amounts) -> str:
    if config.node_choice != "auto":
        return config.node_choice
    return "defragment" if capacity.get(GPU) else "first_fit"


def node_choice(name: str, nodes: NodeIndex) -> NodeChoice:
    if name == "first_fit":
        return NodeChoice()
    # Late, so that a cluster which needs no scores never loads numpy.
    from shoal_scheduler.policies import POLICIES

    return POLICIES[name](nodes)
