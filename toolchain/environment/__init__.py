"""What the worker runs in: the locked prefix, its image and the SDKs."""
