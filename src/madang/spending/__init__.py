"""Spending caps: what was spent, what is left, and the meter around every model call."""
