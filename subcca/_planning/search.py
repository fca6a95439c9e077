"""The fewest rows that are enough."""

import math
from collections.abc import Callable

MOST_ROWS = 1e15


def fewest_rows(enough: Callable[[float], bool], least: int, guess: float) -> float:
    """Return the least n that is ``enough``, to 0.2% by bisection; inf past ``MOST_ROWS``."""
    low = high = min(max(guess, least), MOST_ROWS)
    step = 1.5
    if enough(high):
        while low > least and enough(low := max(low / step, least)):
            high, step = low, step**2
    else:
        while not enough(high := high * step):
            if high > MOST_ROWS:
                return math.inf
            low, step = high, step**2
    while high > max(1.002 * low, low + 0.5):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return math.ceil(high)
