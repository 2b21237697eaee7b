"""The shell around every core: ownership, recovery, commits, snapshots and shutdown."""
