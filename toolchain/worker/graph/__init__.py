"""From the user's model to a quantized graph, the same for every backend."""
