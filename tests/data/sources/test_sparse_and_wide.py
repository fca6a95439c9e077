import numpy as np
import pytest
from scipy import sparse

from benchmarks.simulate import planted, sparse_counts
from benchmarks.timing import extra_memory
from subcca import GCCA
from tests.checks import assert_same_scores
from tests.data.sources.feeding import assert_same_fit, sorted_sites


def peak_of(call):
    call()
    return extra_memory(call)


@pytest.mark.parametrize("extra", ["", "sample_weight", "confounds"])
def test_sparse_views_give_the_dense_fit(rng, extra):
    n = 6000
    x, y = sparse_counts(rng, n, (150, 120), 0.01)
    offset, empty = 1e6 + rng.normal(size=(n, 1)), np.zeros((n, 1))
    views = [sparse.hstack([x, offset, empty], "csc"), y.astype(np.int32), rng.normal(size=(n, 2))]
    extras = {"sample_weight": rng.random(n), "confounds": sorted_sites(rng, n)}
    extras = {name: value for name, value in extras.items() if name == extra}
    rows = [views[0].toarray(), y.toarray(), views[2]]
    model, expected = (GCCA(1, criterion="maxvar").fit(X, **extras) for X in (views, rows))
    assert_same_fit(model, expected, 1e-8)
    confounds = extras.get("confounds")
    assert_same_scores(model.transform(views, confounds), expected.transform(rows, confounds), 1e-7)


@pytest.mark.parametrize("extra", ["", "sample_weight", "confounds"])
def test_sparse_views_are_never_made_dense(rng, extra):
    n = 200_000
    views = sparse_counts(rng, n, (300, 300), 0.002)
    extras = {extra: rng.random(n)} if extra else {}
    assert peak_of(lambda: GCCA(1).fit_transform(views, **extras)) < n * 600 * 8 / 10


def test_wide_views_form_no_square(rng):
    views, _ = planted(rng, 40, (30_000, 8000), (200,))
    size = sum(view.nbytes for view in views)
    assert peak_of(lambda: GCCA().fit_transform(views)) < 5 * size
    halves = [[view[half::2] for view in views] for half in (0, 1)]
    assert peak_of(lambda: GCCA().partial_fit(halves[0]).partial_fit(halves[1]).rank_) < 8 * size
