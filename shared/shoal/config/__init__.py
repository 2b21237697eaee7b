"""The scheduling configuration."""
