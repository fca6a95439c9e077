"""Time fits with confounds, weights and holes beside cca-zoo: python -m benchmarks.messy_speed."""

import warnings

import numpy as np
from cca_zoo import linear as zoo
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from benchmarks.calibration.running import row
from benchmarks.messy import holed
from benchmarks.simulate import planted
from benchmarks.timing import seconds
from subcca import GCCA

K = 3
SHAPES = [(500, (10, 12)), (20_000, (15, 25, 10)), (200_000, (40, 60)), (150, (2000, 300))]
IMPUTED_CELLS = 10**6  # the imputer takes minutes on more, or on wide rows


def peer(views, **options):
    wide = sum(view.shape[1] for view in views) > len(views[0])
    return zoo.MCCA(K, shrinkage=0.5 * wide, pca=wide).fit(views, **options)


def partial_peer(views, design):
    wide = sum(view.shape[1] for view in views) > len(views[0])
    return zoo.PartialCCA(K, shrinkage=0.5 * wide).fit(views, partials=design)


def imputing_peer(views):
    table = IterativeImputer(max_iter=5).fit_transform(np.hstack(views))
    return peer(np.split(table, np.cumsum([view.shape[1] for view in views[:-1]]), axis=1))


def one_shape(n, widths):
    rng = np.random.default_rng(n)
    views = planted(rng, n, widths, (4, 3, 2))[0]
    design, weights, holes = rng.standard_normal((n, 6)), rng.random(n), holed(rng, views, 0.1)
    cells = [f"{1000 * seconds(lambda: GCCA(K).fit(views), 0.5):.3g}"]
    imputable = n * sum(widths) <= IMPUTED_CELLS and n > sum(widths)
    for ours, theirs in (
        (lambda: GCCA(K).fit(views, confounds=design), lambda: partial_peer(views, design)),
        (lambda: GCCA(K).fit(views, None, weights), lambda: peer(views, sample_weight=weights)),
        (lambda: GCCA(K, missing="em").fit(holes), imputable and (lambda: imputing_peer(holes))),
    ):
        time = seconds(ours, 0.5)
        cells += [f"{1000 * time:.3g}", f"{seconds(theirs, 0.5) / time:.1f}" if theirs else ""]
    print(row(f"{n:,} x {widths}", *cells), flush=True)


if __name__ == "__main__":
    print("| rows x widths | plain | confounds | speed-up | weights | speed-up | EM | speed-up |")
    print("|---" * 8 + "|")
    with warnings.catch_warnings(action="ignore"):
        for shape in SHAPES:
            one_shape(*shape)
