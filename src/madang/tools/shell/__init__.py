"""Running commands, in the foreground and the background."""
