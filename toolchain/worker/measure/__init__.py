"""How close two sets of outputs are, and where they part."""
