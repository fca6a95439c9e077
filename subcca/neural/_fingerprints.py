"""Recognize training rows without keeping them."""

import zlib
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from subcca._base.draws import batch_sizes
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.blocks import dense
from subcca._input.views import Views
from subcca.neural._sources import TrainingRows


@dataclass(frozen=True)
class Fingerprints:
    """Hashes of a sample of the training rows."""

    hashes: Array
    coverage: float  # the sample's share of the training rows
    chance: float  # how often a new row matches one, as discrete rows will
    doubles: tuple[int, ...] = ()  # the views that are hashed in double precision

    @classmethod
    def of(cls, rows: TrainingRows) -> "Fingerprints":
        by_view = _hashes_by_view(rows.sample, ())
        if doubles := _merged_in_single(rows.sample, by_view):
            by_view = _hashes_by_view(rows.sample, doubles)
        hashes = np.unique(_combined(by_view))
        matches = np.isin(_hashes(rows.head, doubles), hashes).sum()
        coverage = len(rows.sample) / (rows.n_training or len(rows.sample))
        # Discrete rows also repeat, but then one view's row does not fix another's.
        distinct = sorted(len(np.unique(view)) for view in by_view)[-2]
        if matches > max(len(rows.head) * coverage / 20, 3) and len(hashes) < 1.02 * distinct:
            raise ValueError(
                f"{matches} of {len(rows.head)} held-out rows are copies of training rows, so the "
                "encoders could memorize them and find correlation in noise. Pass each row once, "
                "as arrays or a Dataset, and not through a sampler that cycles."
            )
        return cls(hashes, coverage, (matches + 3 * np.sqrt(matches)) / len(rows.head), doubles)

    @property
    def digest(self) -> int:
        return zlib.crc32(self.hashes.tobytes())

    def matches(self, views: Views) -> int:
        return int(np.isin(_hashes(views, self.doubles), self.hashes).sum())

    def suspects(self, matches: int, n: int) -> bool:
        """Whether more than about a twentieth of n rows were trained on."""
        return matches > max(n * (1.2 * self.chance + self.coverage / 20), 3)


def _merged_in_single(views: Views, singles: Array) -> tuple[int, ...]:
    """The views whose rows single precision cannot tell apart, as under a large offset."""
    counts = np.array([len(np.unique(own)) for own in singles])
    if counts.min() >= 0.99 * len(views):
        return ()
    doubles = _hashes_by_view(views, range(len(counts)))
    return tuple(i for i, own in enumerate(doubles) if counts[i] < 0.99 * len(np.unique(own)))


def _hashes(views: Views, doubles: Container[int]) -> Array:
    return _combined(_hashes_by_view(views, doubles))


def _combined(by_view: Array) -> Array:
    """Only 32 bits are kept: too few to work a row out from."""
    return (by_view.sum(axis=0) >> np.uint64(32)).astype(np.uint32)


def _hashes_by_view(views: Views, doubles: Container[int]) -> Array:
    """In single precision where that will do, so that the rows' type does not matter."""
    rng, hashes = np.random.default_rng(0), np.zeros((len(views.blocks), len(views)), np.uint64)
    for i, (block, own) in enumerate(zip(views.blocks, hashes)):
        dtype, words = (np.float64, 2) if i in doubles else (np.float32, 1)
        keys = rng.integers(2**64, size=words * block.shape[1], dtype=np.uint64)
        for span in spans(batch_sizes(len(views), block.shape[1])):
            with np.errstate(over="ignore"):
                bits = np.ascontiguousarray(dense(block[span]), dtype).view(np.uint32)
            own[span] = bits.astype(np.uint64) @ keys
    return hashes
