"""Accounting: resource-hours per queue."""
