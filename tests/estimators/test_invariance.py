from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter
from tests.checks import assert_rate_at_least, assert_same_scores

MODELS = [partial(GCCA, criterion=c) for c in ("nuclear", "sumcor", "ssqcor", "maxvar")]
MODELS.append(lambda k, **options: IntersectionFilter(k, pairwise_ranks=k, **options))


@st.composite
def problems(draw, plain=False):
    """Views with up to three sources, and a model that may ask for one component of noise."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    widths = draw(st.lists(st.integers(4, 9 if plain else 60), min_size=2, max_size=4))
    n = draw(st.sampled_from([200, 700] if plain else [30, 200, 1500]))
    sources = draw(st.integers(1, 3))
    views, _ = planted(
        rng, n, widths, (3, 2, 1.4)[:sources], draw(st.sampled_from(["gaussian", "t6"]))
    )
    k = draw(st.integers(1, sources + 1))
    model = draw(st.sampled_from(MODELS))(k, shrinkage=0 if plain else "auto")
    return model, views, rng


@given(problems())
def test_scores_ignore_row_order(problem):
    model, views, rng = problem
    order = rng.permutation(len(views[0]))
    expected = model.fit_transform(views)
    assert_same_scores(model.fit([v[order] for v in views]).transform(views), expected, 1e-6)


@given(problems())
def test_scores_ignore_view_order(problem):
    model, views, rng = problem
    order = rng.permutation(len(views))
    expected = model.fit_transform(views)
    found = model.fit_transform([views[i] for i in order])
    assert_same_scores(found, [expected[i] for i in order], 1e-6, up_to_sign=True)


@given(problems())
def test_scores_ignore_the_units_of_each_column(problem):
    model, views, rng = problem
    rescaled = [view * 10 ** rng.uniform(-8, 8, view.shape[1]) for view in views]
    assert_same_scores(model.fit_transform(rescaled), model.fit_transform(views), 1e-6)


@given(problems())
def test_scores_ignore_huge_offsets(problem):
    model, views, rng = problem
    offsets = [rng.uniform(-1e9, 1e9, view.shape[1]) for view in views]
    shifted = [view + offset for view, offset in zip(views, offsets)]
    as_rounded = [view - offset for view, offset in zip(shifted, offsets)]
    assert_same_scores(model.fit_transform(shifted), model.fit_transform(as_rounded), 1e-5)


@given(problems(plain=True), st.sampled_from([1, 3, 5, 7, 9]))
def test_plain_fits_ignore_any_invertible_map(problem, digits):
    model, views, rng = problem
    expected = model.fit_transform(views)
    correlations = model.canonical_correlations_
    width = views[0].shape[1]
    left, right = stats.ortho_group.rvs(width, size=2, random_state=rng)
    mapped = [views[0] @ (left * np.logspace(0, -digits, width)) @ right, *views[1:]]
    found = model.fit_transform(mapped)
    np.testing.assert_allclose(model.canonical_correlations_, correlations, atol=1e-5, rtol=0)
    assert_same_scores(found, expected, 1e-3 if digits > 5 else 1e-6, up_to_sign=True)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_neither_overflow_nor_vanish(views, unit):
    assert_same_scores(GCCA().fit_transform([v * unit for v in views]), GCCA().fit_transform(views))


def test_score_does_not_overflow(views):
    model = GCCA().fit(views)
    assert model.score([views[0] * 1e200, *views[1:]]) == pytest.approx(model.score(views))


def test_signs_survive_columns_that_mirror_each_other(rng, views):
    flag = views[0][:, :1] > 0
    views[0] = np.hstack([flag, ~flag])
    expected = GCCA(1).fit_transform(views)
    for _ in range(10):
        order = rng.permutation(400)
        assert_same_scores(GCCA(1).fit([v[order] for v in views]).transform(views), expected)


@pytest.mark.simulation
@pytest.mark.parametrize("shape", [(400, (6, 7, 8)), (80, (120, 30, 9))])
def test_automatic_ranks_ignore_order_units_and_offsets_but_for_close_calls(rng, shape):
    def ranks(views):
        return GCCA().fit(views).rank_, IntersectionFilter().fit(views).ranks_.min()

    same = []
    for _ in range(30):
        views, order = planted(rng, *shape, (12, 8))[0], rng.permutation(shape[0])
        changed = [(v[order] + 1e6) * 10 ** rng.uniform(-8, 8, v.shape[1]) for v in views[::-1]]
        same.append(ranks(changed) == ranks(views))
    assert_rate_at_least(same, 0.97)
