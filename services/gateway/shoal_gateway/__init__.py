"""The gateway: Shoal's HTTP API."""
