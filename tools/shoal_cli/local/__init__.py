"""A whole cluster on this machine: what `shoal up`, `down` and `env` are made of."""
