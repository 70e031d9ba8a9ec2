"""Ways to run a file."""
