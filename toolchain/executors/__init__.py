"""Starting the worker, in a container or as a plain process, and talking to it."""
