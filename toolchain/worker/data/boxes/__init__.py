"""Reads labelled boxes, in each format that people save them in."""
