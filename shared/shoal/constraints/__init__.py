"""Placement constraints. The names in `__all__` are public; the modules below are internal."""

from shoal.constraints.helpers import apart, at_most, near, not_on, on, prefer
from shoal.constraints.model import Constraint

__all__ = ["Constraint", "apart", "at_most", "near", "not_on", "on", "prefer"]
