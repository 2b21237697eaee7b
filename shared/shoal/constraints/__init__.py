"""Placement constraints: their structure, their meaning, and the ways to write them."""
