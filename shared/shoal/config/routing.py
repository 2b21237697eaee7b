"""How a queue's requests are divided among sub-clusters."""

from shoal.validation import Input


class Routing(Input):
    pass
