"""What a method is: its hyperparameters, and a function from ``Data`` to a ``Solution``."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._data.prepare import Data
from subcca._inference.linearization import Linearization
from subcca._input.connection import pairs_of
from subcca._input.layout import Layout
from subcca._input.source import Needs
from subcca._moments.moments import Moments
from subcca._spectral.components import Components
from subcca._spectral.whitening import Whitening

TOO_FEW_DIMENSIONS = "these rows vary in too few dimensions"
NOTHING_SHARED = (
    "The views share nothing that can be told from noise (rank_ is 0). "
    "The one component that was fitted should not be interpreted."
)


@dataclass(frozen=True)
class Solution:
    """A method's result. A subclass adds its own fields, and ``linearize`` for error bars."""

    components: Components
    rank: int | None  # if it was tested
    warnings: tuple[Warning, ...] = field(default=(), kw_only=True)

    @property
    def is_significant(self) -> bool:
        return self.rank != 0

    @property
    def pairwise_ranks(self) -> Array | None:
        return None

    @property
    def connected(self) -> Array | None:
        return self.components.connected

    @property
    def label(self) -> str:
        """What the summary's title adds to the estimator's name."""
        return ""

    @property
    def support(self) -> list[Array] | None:
        """For a method that chooses columns: which ones each component keeps."""
        return None

    def pvalues(self, dense: Array) -> Array:
        """Each component's, given those of the permutation test on all columns."""
        return dense

    def why_not_linearized(self, ranks: list[int]) -> str:
        return "this method has no derivatives to resample"

    def linearize(self, moments: Moments, k: int | None = None) -> Linearization:
        raise NotImplementedError

    def notes(self, layout: Layout, ranks: list[int]) -> Iterator[str]:
        """What the summary should say of the views."""
        pairs = pairs_of(len(ranks), self.connected)
        for a, R in enumerate(self.components.pair_correlations.T if len(pairs) > 1 else ()):
            weak, strong = min(pairs, key=R.__getitem__), max(pairs, key=R.__getitem__)
            if R[weak] < R[strong] / 4:
                yield (
                    f"Component {a + 1} links {' and '.join(map(layout.view, strong))}, but hardly "
                    f"{' and '.join(map(layout.view, weak))}. IntersectionFilter finds what all "
                    "views share, and sharing() who shares what."
                )
                return


@dataclass(frozen=True)
class Method(ABC):
    """Only hyperparameters, so that a method can be saved, sent to a worker and fitted again."""

    n_components: Any
    significance: float

    def __post_init__(self) -> None:
        checks.count_or_auto("n_components", self.n_components)
        checks.number("significance", self.significance, 0, 1, ends="()")

    @property
    def needs(self) -> Needs:
        return "resampling" if checks.is_auto(self.n_components) else "moments"

    @abstractmethod
    def solve(self, whitening: Whitening, data: Data) -> Solution: ...


def check_components(k: int, moments: Moments, alternative: str = "") -> None:
    """Refuse more components than the narrowest view has dimensions."""
    if k > (least := min(moments.ranks)):
        raise ValueError(
            f"{moments.layout.view(moments.ranks.index(least))} has rank {least}, so it cannot "
            f"give {k} components. Ask for at most {least}{alternative}."
        )
