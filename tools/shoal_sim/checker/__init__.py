"""Judges a run from outside: by the public requests, the allocation events and a list of nodes.

It shares no code with the services, so that a mistake of theirs is not repeated here. It expects
a run that has come to rest, on nodes that did not change, in which no request id was reused.
"""

from shoal_sim.checker.audit import Fault, Verdict, check
from shoal_sim.checker.floor import Node

__all__ = ["Fault", "Node", "Verdict", "check"]
