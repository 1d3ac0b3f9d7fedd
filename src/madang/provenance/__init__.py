"""Which parts of a context are the owner's own words, and which came from outside."""
