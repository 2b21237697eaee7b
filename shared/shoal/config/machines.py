"""YARN's machine list: which sub-cluster and rack each node belongs to."""

from shoal.validation import Input


class Machines(Input):
    pass
