"""Starting, supervising and stopping chat accounts."""
