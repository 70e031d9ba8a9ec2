"""Trying forms of the model: to make a plan, to judge one, and to find an op at fault."""
