"""The worker's processes: starting them, watching them, and saying how they ended."""
