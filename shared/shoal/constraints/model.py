"""The structured form of a constraint. The text form and the Python helpers both yield it."""

from typing import Annotated, Literal

from pydantic import Field

from shoal.quantities import Duration
from shoal.validation import Input, Integer, Name

NODE, RACK = "node", "rack"
"""Labels that every node has: its name and its rack."""
GPU_MODEL = "gpu_model"


class TagCount(Input):
    """Holds where from `min` to `max` allocations already carry the tag."""

    tag: Name
    scope: Name = NODE
    """Counts over the nodes that share this label's value: `node`, `rack`, or any other."""
    min: Annotated[Integer, Field(ge=0)] = 0
    max: Annotated[Integer, Field(ge=0)] | None = None
    namespace: Literal["self", "not-self", "all", "app-id", "app-tag"] = "self"
    """Whose allocations count."""
    of: Name | None = None
    """The app of `app-id`, or the app tag of `app-tag`."""


class Label(Input):
    """Holds on a node whose label has one of the values."""

    label: Name
    values: tuple[str, ...]
    negate: bool = False
    """Holds on all other nodes instead, those without the label too."""


class AllOf(Input):
    all: tuple["Constraint", ...]


class AnyOf(Input):
    any: tuple["Constraint", ...]


class Choice(Input):
    constraint: "Constraint | None" = None
    """Left out, any node will do."""
    after: Duration = 0
    """How long the request must have waited."""


class Fallback(Input):
    """Each choice opens in its time, and an earlier one is still preferred."""

    fallback: tuple[Choice, ...]


Constraint = TagCount | Label | AllOf | AnyOf | Fallback
