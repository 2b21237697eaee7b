"""The client of the gateway. Import its public names from `shoal`."""
