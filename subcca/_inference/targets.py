"""What a fitted model estimates: its estimator at the fitted ranks, without shrinkage."""

from dataclasses import dataclass

from subcca._inference.evidence import Evidence
from subcca._inference.filter_reference import FilterReference
from subcca._inference.joint import intersections
from subcca._inference.reference import GccaReference, Reference
from subcca._moments.moments import Moments
from subcca._runtime.kernels import Array
from subcca._spectral.criteria import solve
from subcca._spectral.projectors import order_within
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import plain, whiten
from subcca._study.study import Study


@dataclass(frozen=True)
class GccaTarget:
    criterion: str
    k: int
    found: bool  # False where the fit found rank 0, and its one component is a placeholder
    pair_weights: Array | None = None

    def reference(self, moments: Moments) -> Reference:
        blocks = plain(moments)
        solution = solve(blocks.weighted(self.pair_weights), self.k, self.criterion, Stopping())
        return GccaReference(blocks, solution.directions, self.criterion, self.pair_weights)

    def fits_in(self, ranks: list[int]) -> bool:
        return self.k <= (sum(ranks) - 1 if self.criterion == "maxvar" else min(ranks))


@dataclass(frozen=True)
class FilterTarget:
    pair_ranks: Array
    joint: list[int]  # the dimension of each view's whole intersection,
    ranks: list[int]  # and how much of it the model keeps
    by_precision: bool
    max_angle: float

    @property
    def found(self) -> bool:
        return any(self.ranks)

    def reference(self, moments: Moments) -> Reference:
        whitening = whiten(moments, [0.0] * len(self.ranks))
        views = intersections(whitening, Evidence(Study(moments), 0), self.pair_ranks)
        subspaces = [v.subspace(rank, self.by_precision) for v, rank in zip(views, self.joint)]
        directions = order_within(whitening.blocks, subspaces, self.ranks)
        return FilterReference(
            whitening.blocks, views, subspaces, directions, self.by_precision, self.max_angle
        )

    def fits_in(self, ranks: list[int]) -> bool:
        return bool((self.pair_ranks.max(axis=1) <= ranks).all())


Target = GccaTarget | FilterTarget


def obstacle(target: Target, evidence: Evidence) -> str:
    """Why these rows can give no unshrunk solution, if they cannot."""
    n, ranks = evidence.moments.effective_n, evidence.moments.ranks
    if is_saturated(evidence.moments):
        return too_few_rows(n)
    if evidence.study.low_rank_because:
        return evidence.study.low_rank_because
    return "" if min(ranks) and target.fits_in(ranks) else "these rows vary in too few dimensions"


def is_saturated(moments: Moments) -> bool:
    """Whether some pair of views correlates perfectly, or nearly, whatever the rows are."""
    return sum(sorted(moments.ranks)[-2:]) >= moments.effective_n - 1


def too_few_rows(n: float) -> str:
    return f"this many columns need more rows than {n:.0f} to be fitted without shrinkage"
