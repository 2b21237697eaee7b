"""Reading the control topic."""

from shoal.control import CONTROL, Control
from shoal.log.port import Log, read_all


async def read_control(log: Log) -> Control:
    """The control topic, folded to its present end."""
    return Control().after((await read_all(log, [CONTROL])).records)
