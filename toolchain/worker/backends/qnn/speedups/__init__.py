"""Shortcuts through the QNN lowering. None changes a byte."""
