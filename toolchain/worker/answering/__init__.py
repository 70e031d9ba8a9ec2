"""What `ptebuild run` does: prepare an input, call the file, and put its answer into words."""
