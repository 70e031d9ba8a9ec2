"""Changes to a graph that QNN would otherwise get wrong. Each returns what it changed."""
