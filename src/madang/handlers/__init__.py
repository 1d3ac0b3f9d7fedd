"""Runs that execute a command or a script, with no model."""
