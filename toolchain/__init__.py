"""Build ExecuTorch `.pte` files from a pinned recipe.

The worker imports this package too, so nothing is imported here eagerly.
"""

__version__ = "0.1.0"
