"""``Study``: the moments of any rows, and plain rows or groups that have those moments."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from subcca._moments import groups
from subcca._moments.census import Census
from subcca._moments.confounding import Design
from subcca._moments.count import Count
from subcca._moments.dealing import HostRows
from subcca._moments.factor import epsilons_of
from subcca._moments.lack_of_fit import chosen_encoding
from subcca._moments.moments import Moments, from_pool, measure
from subcca._moments.pool import Pool
from subcca._moments.tally import Tally
from subcca._runtime.kernels import Array
from subcca._runtime.memory import require_memory
from subcca._runtime.threads import in_threads
from subcca._study.completion import completed
from subcca._study.em import Likelihood
from subcca._study.regression import Adjustment, Regression
from subcca._views import holes
from subcca._views.blocks import Block, dense, take_columns
from subcca._views.cases import Cases, Extras, left_out
from subcca._views.confounds import Encoding
from subcca._views.container import Views
from subcca._views.layout import spans

FEWEST_ROWS = 3
# Full EM needs this many complete rows' worth for each column, and a step within this budget.
_EM_ROWS, _EM_OPERATIONS = 3, 4e9


@dataclass(frozen=True)
class Study:
    moments: Moments
    views: Views | None = None
    families: Array | None = None  # numbered from 0: the rows to be resampled together
    nuisance: Array | None = None  # the directions among the rows that were fitted away
    spent: int = 0  # degrees of freedom, on the confounds
    count: float | None = None  # the rows that whole-number weights stand for
    adjustment: Adjustment | None = None
    regroup: Callable[[Array], Array] | None = None  # from labels to groups, in place of rows
    filled: Callable[[], "Study"] | None = None  # for tests: each view filled from itself
    present: Array | None = None  # in such rows, (n, views): which views each really has
    missing_share: float = 0.0
    low_rank_because: str = ""  # why holes were filled from a low-rank model, and not by full EM
    converged: bool = True
    dropped: int = 0

    @property
    def independent_n(self) -> float:
        """What the rows are worth if those of each family are alike."""
        if self.families is None:
            return float(self.moments.effective_n)
        sizes = np.bincount(self.families)
        return float(self.moments.effective_n * sizes.sum() / (sizes @ sizes))

    @classmethod
    def read(
        cls, views: Views, missing: str, extras: Extras, fitted: Encoding | None = None
    ) -> "Study":
        """``fitted`` is the encoding of the confounds in a model that these rows are to judge."""
        if missing == "error" and not extras.given:
            return cls._of_plain(views)
        cases = with_chosen_encoding(Cases.read(views, missing, extras), fitted)
        study, dropped = cls.of(cases), left_out(views, len(cases.views))
        return replace(study, dropped=dropped) if dropped else study

    @classmethod
    def _of_plain(cls, views: Views, families: Array | None = None) -> "Study":
        moments, views = measure(views)
        return cls(moments.counted(views), views, families)

    @classmethod
    def of_pool(cls, pool: Pool) -> "Study":
        if pool.tally or not pool.held:
            return cls.of_moments(from_pool(pool))
        return replace(cls.of(with_chosen_encoding(pool.cases())), dropped=pool.dropped)

    @classmethod
    def of_moments(cls, moments: Moments) -> "Study":
        pool, found = moments.fitted_pool, moments.confounding
        if pool is None or not pool.given:
            return cls(moments, dropped=pool.dropped if pool else 0)
        spent, adjustment = found.spent if found else 0, None
        _require_enough(moments.n, pool.count.worth, spent)
        if found and (design := pool.design) and pool.tally:
            effects = design.in_full(found.effects)
            own = [effects[:, span] for span in spans(pool.schema.layout.widths)]
            centre = design.in_full(found.centre)
            alone = design.lone(pool.tally, moments.n, 1)
            adjustment = Adjustment.of(design.encoding, centre, own, alone)
        count = pool.count.rows - spent
        return cls(moments, spent=spent, count=count, adjustment=adjustment, dropped=pool.dropped)

    @classmethod
    def of(cls, cases: Cases) -> "Study":
        views = cases.views
        whole = cases.whole or all(map(holes.is_finite, views.blocks))
        if not len(views) or (whole and cases.weights is None and cases.design is None):
            return cls._of_plain(views, cases.families)
        require_memory(3 * math.prod(views.shape), "Adjusting the rows", "Use fewer.")
        count = Count.of(len(views), cases.weights)
        regression, worth = Regression(cases.design, _scaled(cases.weights, count)), count.worth
        if whole:
            study, effects = _of_complete(views, regression, epsilons_of(views))
            share = 1.0
        else:
            study, effects, share = _of_incomplete(views, regression, worth)
        _require_enough(len(views), worth * share, regression.spent)
        adjustment, holey = None, None if whole else views
        if cases.encoding is not None:
            alone = _census([cases.design], holey, 1).differing == 1
            adjustment = Adjustment.of(
                cases.encoding, regression.centre, effects, alone, regression.fits_a_row
            )
        census = _census(views.blocks, holey, 2)
        return replace(
            study,
            moments=replace(study.moments, worth=worth * share - regression.spent, census=census),
            families=cases.families,
            spent=regression.spent,
            count=count.rows * share - regression.spent,
            adjustment=adjustment,
        )


def with_chosen_encoding(cases: Cases, fitted: Encoding | None = None) -> Cases:
    """With each whole-number confound as a line, or as the levels that the views ask for."""
    if (design := cases.design) is None or not (cases.encoding and cases.encoding.coded):
        return cases
    if (allowed := cases.encoding.coded_like(fitted)) != cases.encoding:
        design = design @ allowed.map_from(cases.encoding)
        return with_chosen_encoding(replace(cases, design=design, encoding=allowed))
    counted = Design(cases.encoding, True, np.count_nonzero(design, axis=0))

    def tally() -> Tally:
        blocks = [*map(_with_means, cases.views.blocks), take_columns(design, counted.kept)]
        weights = None if cases.weights is None else cases.weights / cases.weights.max()
        census = Census.empty(sum(block.shape[1] for block in blocks))
        return Tally.of(HostRows(blocks, weights, 0), False, census)

    worth = Count.of(len(design), cases.weights).worth
    try:
        encoding = chosen_encoding(counted, worth, cases.views.layout.widths, tally)
    except FloatingPointError:  # measuring the views will name the huge column
        encoding = cases.encoding.with_codes({})
    return replace(cases, design=design @ encoding.map_from(cases.encoding), encoding=encoding)


def _with_means(block: Block) -> Block:
    """With each hole filled by its column's mean."""
    if holes.is_finite(block):
        return block
    gone = np.isnan(rows := dense(block))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(gone, np.nansum(rows, axis=0) / np.maximum(np.sum(~gone, axis=0), 1), rows)


def _census(blocks: list[Block], holey: Views | None, few: int) -> Census:
    """Where views have holes, it is enough that few subjects differ among those with one view."""
    found = Census.of(blocks)
    if holey is not None:
        for missing, width in zip(holes.missing_counts(holey).T, holey.layout.widths):
            if not (present := missing < width).all():
                own = Census.of([block[present] for block in blocks])
                found = own.where(own.lone & (own.differing <= few), found)
    return found


def _scaled(weights: Array | None, count: Count) -> Array:
    """Weights whose scatter, over ``n - 1``, is the covariance."""
    if weights is None:
        return np.ones(count.n)
    return weights / count.weight * (count.correction * max(count.n - 1, 1))


def _require_enough(n: int, worth: float, spent: int) -> None:
    if worth - spent < FEWEST_ROWS - 1e-9:
        raise ValueError(
            f"The {n} sample(s) are worth {worth:.3g} complete rows of equal weight, and the "
            f"confounds take {spent} of those. At least {FEWEST_ROWS} must be left: add rows, even "
            "out the weights or drop confounds."
        )


def _of_complete(
    views: Views, regression: Regression, epsilons: tuple[float, ...]
) -> tuple[Study, list[Array]]:
    tasks, operations = list(zip(views.blocks, epsilons)), 100 * len(views) * views.shape[1]
    rows, effects = zip(*in_threads(lambda task: regression.remove(*task), tasks, operations))
    nuisance = regression.basis
    if regression.is_weighted:
        nuisance = np.hstack([nuisance, np.full((len(views), 1), len(views) ** -0.5)])
    moments, plain = measure(views.with_blocks(list(rows)), epsilons)
    return Study(moments, plain, nuisance=nuisance), list(effects)


def _of_incomplete(
    views: Views, regression: Regression, worth: float
) -> tuple[Study, list[Array], float]:
    """Also the share of the rows that inform the least informed pair of views."""
    views = holes.without_empty_columns(views)  # some rows, or a fold, may have emptied one
    layout, table = views.layout, np.asarray(views, dtype=np.float64)
    gone, weights = np.isnan(table), regression.roots[:, 0] ** 2
    seen = np.array([1 - gone[:, span].mean(axis=1) for span in spans(layout.widths)])
    overlap = (seen * weights) @ seen.T / weights.sum()
    i, j = min(combinations(range(len(seen)), 2), key=overlap.__getitem__)
    if (both := np.count_nonzero(seen[i] * seen[j])) < FEWEST_ROWS:
        raise ValueError(
            f"{layout.view(i)} and {layout.view(j)} have {both} rows in common, which say nothing "
            "of how they correlate. Leave one of them out, or check the subjects' ids."
        )
    by_column = weights @ ~gone / weights.sum()
    share = float(min(overlap[i, j], by_column.min()))
    if reason := _against_full_em(gone, worth * share - regression.spent):
        if by_column.min() < overlap[i, j] / 2:
            names = [layout.column(v, c) for v, p in enumerate(layout.widths) for c in range(p)]
            reason += f" (the emptiest is {names[by_column.argmin()]})"
        rows = completed(table, regression)
        jointly = views.with_blocks([rows[:, span] for span in spans(layout.widths)])
        study, effects = _of_complete(jointly, regression, epsilons_of(views))
        study, share = replace(study, low_rank_because=reason), float(overlap[i, j])
    else:
        likelihood = Likelihood(table, regression, layout, share)
        moments, effects = likelihood.estimates()
        study = Study(
            replace(moments, layout=layout),
            regroup=partial(likelihood.groups, moments),
            converged=likelihood.converged,
        )
    filled = partial(_filled, views, regression)
    return replace(study, filled=filled, missing_share=float(gone.mean())), effects, share


def _filled(views: Views, regression: Regression) -> Study:
    blocks = [completed(dense(block).astype(np.float64), regression) for block in views.blocks]
    study = _of_complete(views.with_blocks(blocks), regression, epsilons_of(views))[0]
    return replace(study, present=holes.missing_counts(views) < views.layout.widths)


def _against_full_em(gone: Array, worth: float) -> str:
    width = gone.shape[1]
    if worth < _EM_ROWS * width:
        return f"{width} columns with these holes need more rows for a full covariance"
    _, patterns = np.unique(gone @ np.random.default_rng(0).random(width), return_index=True)
    operations = np.sum(gone[patterns].sum(axis=1) ** 3.0)
    if operations > _EM_OPERATIONS or not groups.affordable(width):
        return f"{width} columns with these holes are too many for a full covariance"
    return ""
