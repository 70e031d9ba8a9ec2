"""Descriptions that the host and the worker both read. Standard library only."""
