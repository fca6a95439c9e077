"""The rows that an analysis uses, with their weights, confounds and families."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from subcca._runtime.kernels import Array
from subcca._views import holes
from subcca._views.alongside import read_weights, require_one_order
from subcca._views.confounds import Confounds, Encoding
from subcca._views.container import Views
from subcca._views.families import read_families
from subcca._views.table import require_readable

MISSING = ("error", "drop", "em")
# A weight this far below the largest is lost in rounding, and counts as 0.
_NEGLIGIBLE = 1e-20


class Extras(NamedTuple):
    """What a caller gave beside X."""

    sample_weight: Any = None
    confounds: Any = None
    groups: Any = None

    @property
    def given(self) -> tuple[str, ...]:
        return tuple(name for name, value in zip(self._fields, self) if value is not None)

    def beside(self, rows: object) -> "Extras":
        """With any confounds that the rows carry."""
        if not isinstance(rows, Views) or rows.confounds is None:
            return self
        if self.confounds is not None and self.confounds is not rows.confounds:
            raise ValueError("These Views carry their confounds already. Leave confounds= out.")
        return self._replace(confounds=rows.confounds)


@dataclass(frozen=True)
class Cases:
    """Only with ``missing="em"`` can the views still have holes. Every weight is positive."""

    views: Views
    weights: Array | None = None
    design: Array | None = None
    families: Array | None = None
    encoding: Encoding | None = None
    whole: bool = False  # whether the views are known to have no holes

    @classmethod
    def read(cls, views: Views, missing: str, extras: Extras) -> "Cases":
        require_readable(extras.groups, "groups")
        views = holes.without_empty_columns(views)
        views.confounds = None  # of this copy: the extras have them, and then the design
        used, weights, confounds = usable_rows(views, missing, extras, whole=True)
        families = None if extras.groups is None else read_families(extras.groups, views, used)
        kept = views if len(used) == len(views) else views[used]
        if confounds is None or not len(used):
            return cls(kept, weights, None, families, whole=missing != "em")
        encoding = Encoding.learn(confounds)
        return cls(kept, weights, encoding.design(confounds), families, encoding, missing != "em")

    def __getitem__(self, rows: Array) -> "Cases":
        """Some of the rows, as if they were unrelated."""
        weights, design = (None if x is None else x[rows] for x in (self.weights, self.design))
        return Cases(self.views[rows], weights, design, None, self.encoding)

    def adjustable(self, fitted: Array) -> Array:
        """Mark the rows whose confounds' effects the ``fitted`` rows determine."""
        if self.design is None:
            return np.ones(len(self.views), bool)
        centred = self.design - self.design[fitted].mean(axis=0)
        centred /= np.abs(centred).max(axis=0) + 1e-300
        seen = linalg.orth(centred[fitted].T, 1e-8)
        return np.asarray(np.abs(centred - centred @ seen @ seen.T).max(axis=1) < 1e-5)


def usable_rows(
    views: Views, missing: str, extras: Extras, whole: bool = False
) -> tuple[Array, Array | None, Confounds | None]:
    """Their positions, weights and confounds. Unless these rows are the ``whole``, none may be."""
    holes.refuse_holes(views, nan_ok=missing != "error")
    if len(extras.given) > 1:
        require_one_order(extras._asdict(), views)
    confounds = None if extras.confounds is None else Confounds.read(extras.confounds, views)
    out = _incomplete(views, confounds, whole) if missing == "drop" else holes.blank_rows(views)
    used, weights = np.flatnonzero(~out), None
    if extras.sample_weight is not None:
        weights = read_weights(extras.sample_weight, views, used, whole)
        largest, counts = weights.max(initial=0), carry_weight(weights)
        used, weights = used[counts], weights[counts]
        if whole and not 1e-100 < largest < 1e100:
            weights = weights / largest / 2  # as they are no counts, they stay fractions
    if confounds is not None:
        confounds = confounds if len(used) == len(views) else confounds[used]
        confounds.require_complete(used)
    return used, weights, confounds


def carry_weight(weights: Array) -> Array:
    """Mark the rows that count."""
    return weights > _NEGLIGIBLE * weights.max(initial=0)


def left_out(views: Views, n_used: int) -> int:
    """The rows that were not used, though they were not blank."""
    return 0 if n_used == len(views) else int(np.sum(~holes.blank_rows(views))) - n_used


def _incomplete(views: Views, confounds: Confounds | None, whole: bool) -> Array:
    found = np.zeros(len(views), bool) if confounds is None else confounds.incomplete
    counts = holes.missing_counts(views)
    found = found | counts.any(axis=1)
    if whole and found.any() and (complete := len(views) - found.sum()) < 3:
        worst = np.count_nonzero(counts, axis=0)
        raise ValueError(
            f"Only {complete} of {len(views)} rows are complete, and {worst.max()} have holes in "
            f"{views.layout.view(worst.argmax())}. Use missing='em', or drop the emptiest columns."
        )
    return found
