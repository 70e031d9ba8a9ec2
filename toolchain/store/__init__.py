"""Getting inputs by content: download, unpack, store."""
