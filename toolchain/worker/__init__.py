"""Runs inside the locked environment. It shares only `protocol` and `backends` with the host."""
