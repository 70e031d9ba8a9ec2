"""One module for each task: how its answers are read, and how a Hub model is built for it."""
