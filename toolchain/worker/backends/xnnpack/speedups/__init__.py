"""Shortcuts through the XNNPACK lowering. None changes a byte."""
