"""Accounting: resource-hours by tenant, queue, user, sub-cluster and period."""
