"""Choose the rows to hold out: at random, or in stretches where rows depend on their neighbours."""

from collections.abc import Sequence

import numpy as np

from subcca._base.kernels import Array
from subcca._input.views import Views
from subcca._moments.serial import are_autocorrelated, memory_of

# A few stretches cover a drifting series, and long ones have few rows near a training row.
_FEWEST_STRETCHES, _MOST_STRETCHES, _MEMORIES = 3, 20, 4


def split_holdout(
    places: Array, sizes: Sequence[int], seed: int, views: Views | None
) -> list[Array]:
    """The places of the stopping rows, of the head's in their order, and of the rest, shuffled."""
    rng, n = np.random.default_rng(seed), len(places)
    length = views is not None and _memory_length(views if len(views) == n else views[places])
    if not length:
        stopping, head, training = np.split(rng.permutation(places), np.cumsum(sizes))
        return [stopping, np.sort(head), training]
    count = np.clip(sizes[1] // (_MEMORIES * length), _FEWEST_STRETCHES, _MOST_STRETCHES)
    # The stopping rows lie on both sides of the head's, and keep the training rows away.
    distances = np.abs((np.arange(n) * count / n + rng.random()) % 1 - 0.5)
    head, stopping, training = np.split(places[distances.argsort()], np.cumsum(sizes[::-1]))
    return [stopping, np.sort(head), rng.permutation(training)]


def _memory_length(views: Views) -> int:
    """How far the dependence between neighbours reaches, or 0 if there is none."""
    if not are_autocorrelated(views.blocks):
        return 0
    memory = memory_of(views.blocks)
    return memory.length if memory.is_serial else 0
