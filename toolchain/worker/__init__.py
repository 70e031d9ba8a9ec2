"""Runs inside the locked environment, and imports nothing of the host but `protocol`."""
