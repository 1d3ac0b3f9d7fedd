"""Watching mailboxes, and starting a run for each mail."""
