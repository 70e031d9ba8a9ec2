"""The steps from a float graph to a quantized one. Each module that defines PASS is one."""
