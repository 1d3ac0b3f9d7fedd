"""Runs with no model that several features start: a command, a script or a note."""
