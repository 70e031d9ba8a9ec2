"""How well answers fit their labels. The catalog lists each metric."""
