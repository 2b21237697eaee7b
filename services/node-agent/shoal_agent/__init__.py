"""The node agent: runs and reports processes on one machine."""
