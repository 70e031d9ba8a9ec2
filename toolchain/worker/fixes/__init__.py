"""Workarounds for upstream's faults, one a module, each with its reason and its versions."""
