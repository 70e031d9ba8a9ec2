"""Changes to a graph that XNNPACK would otherwise get wrong. Each returns what it changed."""
