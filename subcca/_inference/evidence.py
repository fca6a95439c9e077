"""What can be resampled: the rows, groups of them, or Gaussian rows in their place."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from subcca._inference.flips import tame
from subcca._moments import groups
from subcca._moments.projection import scores_of
from subcca._moments.roots import square_root
from subcca._runtime.arguments import Seed
from subcca._runtime.kernels import Array
from subcca._runtime.memory import require_memory
from subcca._study.study import Study

MOST_COPIED_CELLS = 2**28


class Evidence:
    """Gives rows in whitened coordinates ``z``, and makes each form only when it is asked for."""

    def __init__(self, study: Study, seed: Seed) -> None:
        self.study, self.moments, self.views, self._seed = study, study.moments, study.views, seed
        self.families, self.n_groups = study.families, groups.N_GROUPS
        self.n_units = self.moments.n if self.families is None else int(self.families.max()) + 1
        self.assumed_gaussian = False
        self.shrunk_rows: tuple[Any, Any] = (None, None)  # the last that a comparison prepared

    @property
    def is_from_rows(self) -> bool:
        return self.views is not None or self.study.regroup is not None

    @cached_property
    def filled(self) -> "Evidence | None":
        """Rows whose holes are filled from their own view, so that no correlation is invented.

        Their flips test a first component exactly, whatever the tails. Filling can blur one
        component into several, so any later one must convince EM's groups too, if there are any.
        """
        if self.study.filled is None:
            return None
        study = replace(self.study.filled(), families=self.families, spent=self.study.spent)
        moments = replace(study.moments, worth=self.moments.worth)
        return Evidence(replace(study, moments=moments), self.rng)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def new_seed(self) -> int:
        return int(self.rng.integers(2**63))

    def deal(self, n_groups: int) -> Array:
        """A group for each row, among at most this many, with families kept together."""
        labels = groups.deal(self.n_units, n_groups, self.rng)
        return labels if self.families is None else labels[self.families]

    @property
    def has_groups(self) -> bool:
        if self.study.regroup:
            return True
        if self.views is None:
            found = self.moments.groups
            return found is not None and len(found) >= groups.FEWEST_GROUPS
        # With few rows in a group, the rows themselves are as quick and lose nothing.
        plenty = self.n_units >= 20 * groups.N_GROUPS
        # Flipping residuals ignores what the confounds took, so that must be little.
        plenty &= self.study.spent <= self.moments.n / 100
        rank = len(self.moments.whitened)
        # Fewer groups serve less well than the rows, unless those are too many to copy.
        copied = self.moments.n * rank <= MOST_COPIED_CELLS
        return plenty and (groups.affordable(rank) if copied else rank <= groups.WIDEST)

    @cached_property
    def groups(self) -> Array:
        """Sums of ``[z, 1]' [z, 1]``, one square for each group of rows."""
        if self.study.regroup:
            return self.study.regroup(self.deal(groups.N_GROUPS))
        if self.views is None:
            assert self.moments.groups is not None
            return self.moments.groups
        reader = self.moments.whitening_reader(self.views)

        def tame_each_view(_: slice, chunk: Array) -> None:
            for span, rank in zip(reader.spans, self.moments.ranks):
                tame(chunk[:, span], self.moments.n, rank)

        count = self.n_groups if groups.affordable(reader.width) else groups.FEWEST_GROUPS
        return groups.group_products(reader, self.deal(count), tame_each_view)

    @cached_property
    def rows(self) -> Array:
        """Every row; or, without rows, Gaussian ones that have exactly these moments."""
        n, rank = self.moments.n, len(self.moments.whitened)
        require_memory(3 * n * rank, f"Resampling {n:,} rows", "Give the ranks as integers.")
        if self.views is not None:
            return self.moments.whitening_reader(self.views).table()
        self.assumed_gaussian = True
        root = square_root(self.moments.whitened)[-(n - 1) :]
        draws = self.rng.standard_normal((n, len(root)))
        return np.linalg.qr(draws - draws.mean(axis=0))[0] @ root * np.sqrt(n - 1)

    def some_scores(self, directions: Mapping[int, Array], count: int) -> list[Array]:
        """These views' ``z @ directions`` on at least ``count`` evenly spaced rows, or on all."""
        assert self.views is not None
        # An odd step cannot land on only one of two alternating kinds of row.
        step = max(len(self.views) // count - 1, 0) | 1
        blocks = [self.views.blocks[i][::step] for i in directions]
        means = [self.moments.means[i] for i in directions]
        maps = [self.moments.factors[i].weights(own) for i, own in directions.items()]
        return scores_of(list(zip(blocks, means, maps)))[0]
