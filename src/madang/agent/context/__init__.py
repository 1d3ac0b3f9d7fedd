"""The context window: how full it is, what fills it, and making room in it."""
