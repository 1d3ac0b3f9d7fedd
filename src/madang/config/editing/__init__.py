"""Changing the config's files, with their comments kept."""
