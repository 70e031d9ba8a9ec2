"""The commands about this machine rather than a build: doctor, and care of the cache."""
