"""Building a model, from a factory, a .pt2 or a repository."""
