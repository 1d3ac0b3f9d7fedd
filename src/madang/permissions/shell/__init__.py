"""Whether a command may run, and in which sandbox."""
