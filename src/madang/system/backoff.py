"""How long to wait before trying again."""

import random


def backoff(failures: int, *, first: float, longest: float, factor: float = 2, jitter: float = 0) -> float:
    """Seconds to wait after so many failures in a row: `first` after one, then `factor` times more, up to `longest`.

    Up to the share `jitter` is taken off at random, so that those who failed together do not return together.
    """
    steps = min(max(failures - 1, 0), 64)  # a larger power could overflow
    return min(first * factor**steps, longest) * (1 - jitter * random.random())
