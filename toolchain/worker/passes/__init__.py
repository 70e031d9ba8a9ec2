"""Changes to a graph that avert a known silent loss. Each returns what it changed."""
