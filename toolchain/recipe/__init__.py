"""What the user asks for: the recipe, its lock, and what is known to work together."""
