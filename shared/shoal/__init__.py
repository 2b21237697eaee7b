"""Shoal: a federated, event-driven cluster scheduler."""
