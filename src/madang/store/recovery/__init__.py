"""Saving what can be read from a damaged SQLite file."""
