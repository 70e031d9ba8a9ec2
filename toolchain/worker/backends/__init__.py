"""The worker's side of each backend: one package, which is imported only if a target uses it."""
