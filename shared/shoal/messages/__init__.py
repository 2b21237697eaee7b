"""The contracts of the public topics."""
