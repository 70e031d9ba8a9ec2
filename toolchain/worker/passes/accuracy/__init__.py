"""The passes that win accuracy back, and the trials in which each has to show that it does."""
