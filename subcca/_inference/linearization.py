"""What a method must provide to get error bars: its unshrunk solution, and derivatives."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from subcca._base.kernels import Array
from subcca._data.prepare import Data
from subcca._moments.moments import Moments
from subcca._spectral.whitening import BlockMatrix

# ``D[:, view] @ vectors``, for perturbations ``D`` of the whitened covariance.
Perturb = Callable[[int, Array], Array]
# Whether each gap could be due to chance, given its influence values.
IsInsignificant = Callable[[Array, Array], Array]

LONG_MEMORY = (
    "the rows depend on each other over much of a batch or chunk, which their sums cannot allow "
    "for; give longer pieces, shuffle rows that were only sorted, or fit in memory"
)


class Perturbation(NamedTuple):
    """What sampling error can do to a solution."""

    dW: list[Array]  # the first-order changes of each view's directions
    steps: list[Array]  # the errors of earlier steps, a row for each fold, for their near ties
    is_tied: list[Array]  # the columns that may belong outside the span, or elsewhere within it
    alternatives: list[list[Array]]  # other optima that could be the population's highest
    variant: "Linearization | None" = None  # with other ranks, which the population could have


class Linearization(Protocol):
    """An unshrunk solution. ``probes[j]`` span every vector of view j that ``jvp`` perturbs."""

    blocks: BlockMatrix
    directions: list[Array]
    next_directions: list[Array]  # the best component that was left out; 0 where there is none
    probes: list[Array]

    def is_tied(self, perturb: Perturb, is_insignificant: IsInsignificant) -> bool:
        """Whether a quick test shows that no view's span is determined."""

    def jvp(
        self, perturb: Perturb, is_insignificant: IsInsignificant, per_component: bool
    ) -> Perturbation:
        """Differentiate each component if ``per_component``, or else only their span."""


class Estimand(Protocol):
    """What a fit estimates: its method on the population, unshrunk and at the fitted ranks."""

    @property
    def is_significant(self) -> bool:
        """False if the fit found rank 0, so that any component is a placeholder."""

    @property
    def pairwise_ranks(self) -> Array | None:
        """For a method that needs every pair of views to share a component: what each shares."""

    @property
    def connected(self) -> Array | None:
        """The pairs of views that count, unless all do."""

    def why_not_linearized(self, ranks: list[int]) -> str:
        """Why views of these ranks give no ``linearize``, or ""."""

    def linearize(self, moments: Moments, k: int | None = None) -> Linearization:
        """At the fitted ranks, or with only ``k`` components."""


def why_unidentified(estimand: Estimand, data: Data) -> str:
    """Why these rows give no solution without shrinkage, or ""."""
    if data.diagnostics.dependence == "long":
        return LONG_MEMORY
    if data.moments.is_degenerate:
        return too_few_rows(data.moments.effective_n)
    if data.moments.reduced:
        return "a large sparse view was fitted within its leading principal components"
    return data.diagnostics.low_rank_because or estimand.why_not_linearized(data.moments.ranks)


def too_few_rows(n: float) -> str:
    return f"this many columns need more rows than {n:.0f} to be fitted without shrinkage"
