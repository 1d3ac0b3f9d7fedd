"""One package for each chat service."""
