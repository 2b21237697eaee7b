"""For code that runs inside a task. It imports only the standard library.

The names in `__all__`, and those of `shoal.task.collectives`, are the public interface; every
other module below is internal.
"""

from shoal.task.handle import Message, Task, TaskError, current
from shoal.task.membership import Member, Membership, Subscription

__all__ = ["Member", "Membership", "Message", "Subscription", "Task", "TaskError", "current"]
