"""The scheduler: queues, shares and placement, for one sub-cluster at a time."""
