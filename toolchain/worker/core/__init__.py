"""Calls, errors, seeds and files: what every other part of the worker uses."""
