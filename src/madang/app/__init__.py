"""The composition root: the only place that knows every part, and joins them."""
