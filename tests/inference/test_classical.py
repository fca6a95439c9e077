import numpy as np
import pytest
from scipy import stats

from subcca import Moments, Views, classical_test
from subcca._inference.jacobi import DRAWS, drawn_pvalues, wilks_pvalue
from tests.checks import assert_rate_at_least

# Each grows with the evidence, and takes squared correlations along the last axis.
STATISTICS = {
    "wilks": lambda squares: -np.log1p(-squares).sum(axis=-1),
    "pillai": lambda squares: squares.sum(axis=-1),
    "hotelling-lawley": lambda squares: (squares / (1 - squares)).sum(axis=-1),
    "roy": lambda squares: squares[..., 0],
}


def noise(rng, n, widths=(4, 4)):
    return [rng.normal(size=(n, width)) for width in widths]


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("n", "widths", "strong"), [(7, (3, 2), 0), (20, (8, 10), 0), (22, (10, 8), 2)]
)
def test_pvalues_are_right_on_barely_enough_rows(rng, n, widths, strong):
    x, y = (rng.normal(size=(10_000, n, width)) for width in widths)
    y[..., :strong] += 300 * x[..., :strong]
    a, b = (np.linalg.qr(view - view.mean(axis=1, keepdims=True)).Q for view in (x, y))
    squares = np.linalg.svdvals(a.mT @ b)[:, strong:] ** 2
    for name, statistic in STATISTICS.items():
        null = statistic(squares)
        for at in np.argsort(-null)[[100, 500, 5000]]:
            pvalue = classical_test([x[at], y[at]], name).pvalues[strong]
            assert_rate_at_least(null >= null[at], 0.97 * pvalue)
            assert_rate_at_least(null < null[at], 1 - 1.03 * pvalue)


@pytest.mark.parametrize(("spare", "p"), [(1, 4), (2.5, 30), (300, 200)])
def test_the_saddlepoint_follows_a_known_law_into_its_tail(spare, p):
    """With two columns, the root of Lambda is one beta variable."""
    law = stats.beta(spare + 1, p)
    chances = np.r_[1e-12, 1e-4, 0.05, np.linspace(0.4, 0.55, 31), 0.99]
    found = [wilks_pvalue(-2 * np.log(root), spare, p, 2) for root in law.ppf(chances)]
    np.testing.assert_allclose(found, chances, rtol=0.05)


def test_two_moments_give_pillais_trace_where_the_draws_end(rng):
    found = classical_test(noise(rng, 61, (15, 15)), "pillai")
    drawn = drawn_pvalues("pillai", found.statistics[:3], 30, 15, 15)
    np.testing.assert_allclose(found.pvalues[:3], drawn, atol=0.008)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_extreme_views_give_pvalues_that_repeat(rng, statistic):
    basis = np.linalg.qr(np.c_[np.ones(12), rng.normal(size=(12, 8))]).Q
    x, y = basis[:, 1:5], basis[:, 5:]
    np.testing.assert_allclose(classical_test([x, y], statistic).pvalues, 1, atol=1e-6)
    same = classical_test([x, x], statistic)
    assert same.pvalues.max() <= 1 / (DRAWS + 1)
    assert same.exact[0]
    assert "exact null" in str(same)
    views = noise(rng, 12)
    assert (
        classical_test(views, statistic).pvalues == classical_test(views, statistic).pvalues
    ).all()


def test_confounds_cost_a_row_each_by_every_route(rng):
    views, confounds = noise(rng, 60), rng.normal(size=(60, 20))
    # The residuals, turned into the 40 dimensions that the confounds leave, are 40 plain rows.
    left = np.linalg.qr(np.c_[np.ones(60), confounds], mode="complete").Q[:, 21:]
    centred = np.linalg.qr(np.ones((40, 1)), mode="complete").Q[:, 1:]
    expected = classical_test([centred @ left.T @ view for view in views]).pvalues
    halves = [
        Moments.from_views([view[rows] for view in views], confounds=confounds[rows])
        for rows in (slice(30), slice(30, None))
    ]
    found = [
        classical_test(views, confounds=confounds),
        classical_test(np.hstack(views), views=(4, 4), confounds=confounds),
        classical_test(Views(views, confounds=confounds)),
        classical_test(sum(halves)),
    ]
    np.testing.assert_allclose([test.pvalues for test in found], [expected] * 4)


@pytest.mark.parametrize("library", ["torch", "dask.array"])
def test_confounds_work_on_tensors_and_dask(rng, library):
    convert = pytest.importorskip(library).asarray
    views, confounds = noise(rng, 60), rng.normal(size=(60, 5))
    found = classical_test(list(map(convert, views)), confounds=convert(confounds))
    np.testing.assert_allclose(found.pvalues, classical_test(views, confounds=confounds).pvalues)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("extras", "least"),
    [
        (lambda rng: {"confounds": rng.normal(size=(60, 20))}, 0.05),
        (lambda rng: {"sample_weight": rng.lognormal(0, 0.8, 60)}, 0),
        (lambda rng: {"sample_weight": rng.integers(1, 9, 60), "confounds": rng.random(60)}, 0.03),
    ],
)
def test_the_level_holds_on_adjusted_moments(rng, extras, least):
    samples = (Moments.from_views(noise(rng, 60, (3, 3)), **extras(rng)) for _ in range(300))
    pvalues = np.array([classical_test(moments).pvalues[0] for moments in samples])
    assert_rate_at_least(pvalues > 0.05, 0.95)
    assert_rate_at_least(pvalues <= 0.05, least)


def test_what_cannot_be_adjusted_is_refused(rng):
    views, confounds = noise(rng, 20), rng.normal(size=(20, 11))
    with pytest.raises(
        ValueError, match=r"at least 10 rows .* have 20, or an effective sample size of 9\."
    ):
        classical_test(views, confounds=confounds)
    with pytest.raises(ValueError, match=r"give weights and confounds to Moments\.from_views"):
        classical_test(Moments.from_views(views), confounds=confounds)
    with pytest.raises(ValueError, match="carry their confounds already"):
        classical_test(Views(views, confounds=confounds), confounds=confounds[:, 0])
