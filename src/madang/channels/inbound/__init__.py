"""From a stored chat message to an input in the inbox."""
