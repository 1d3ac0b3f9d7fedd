"""Keyword ranking, which memory, skills and tool search share."""
