"""Recognize training rows without keeping them."""

import zlib
from dataclasses import dataclass

import numpy as np

from subcca._runtime.batches import batch_sizes
from subcca._runtime.kernels import Array
from subcca._views.container import Views
from subcca._views.layout import spans
from subcca._views.table import dense
from subcca.neural._sources import Rows


@dataclass(frozen=True)
class Fingerprints:
    """Hashes of a sample of the training rows."""

    hashes: Array
    coverage: float  # the sample's share of the training rows
    chance: float  # how often a new row matches one, as discrete rows will

    @classmethod
    def of(cls, rows: Rows) -> "Fingerprints":
        hashes = np.unique(_hashes(rows.sample))
        matches = np.isin(_hashes(rows.head), hashes).sum()
        chance = (matches + 3 * np.sqrt(matches)) / len(rows.head)
        return cls(hashes, len(rows.sample) / (rows.n_training or len(rows.sample)), chance)

    @property
    def digest(self) -> int:
        return zlib.crc32(self.hashes.tobytes())

    def matches(self, views: Views) -> int:
        return int(np.isin(_hashes(views), self.hashes).sum())

    def suspects(self, matches: int, n: int) -> bool:
        """Whether more than about a twentieth of n rows were trained on."""
        return matches > max(n * (1.2 * self.chance + self.coverage / 20), 3)


def _hashes(views: Views) -> Array:
    """Of the rows in single precision, so that their type does not matter."""
    rng, total = np.random.default_rng(0), np.zeros(len(views), np.uint64)
    for block in views.blocks:
        keys = rng.integers(2**64, size=block.shape[1], dtype=np.uint64)
        for span in spans(batch_sizes(len(views), block.shape[1])):
            with np.errstate(over="ignore"):
                bits = np.ascontiguousarray(dense(block[span]), np.float32).view(np.uint32)
            total[span] += bits.astype(np.uint64) @ keys
    return total
