"""From a sample to the calls of methods that it leads to."""
