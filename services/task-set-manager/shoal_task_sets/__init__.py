"""The task-set manager: runs sets of commands on allocations."""
