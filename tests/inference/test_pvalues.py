import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration.pvalues import detections, sample
from benchmarks.simulate import KINDS, planted
from subcca import GCCA, IntersectionFilter, Moments, classical_test
from tests.checks import assert_rate_at_least, combinations_of
from tests.estimators.test_against_r import cases

STATISTICS = ("wilks", "pillai", "hotelling-lawley", "roy")
# Rows, widths, strong sources, and rows in a family.
SHAPES = [
    (200, (8, 8), 0, 1),
    (200, (8, 8), 1, 1),
    (200, (6, 6, 6), 3, 1),
    (40, (120, 21), 2, 1),
    (2000, (5, 5), 2, 1),
    (300, (6, 6), 1, 3),
]


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("shape", "kind"), combinations_of(SHAPES, KINDS[:3]), ids=str)
def test_the_first_null_component_holds_its_level(rng, shape, kind):
    n, widths, sources, family = shape
    rejected = []
    for _ in range(150):
        views, groups = sample(rng, n, widths, sources, family, kind)
        model = GCCA(sources + 1).fit(views)
        rejected.append(
            model.permutation_test(views, n_resamples=99, groups=groups).pvalues <= 0.05
        )
    assert_rate_at_least([not found[-1] for found in rejected], 0.93)
    assert_rate_at_least([found[:-1].all() for found in rejected], 0.95)


@pytest.mark.simulation
def test_one_component_is_found_more_often_than_by_wilks(rng):
    ours, wilks = np.sum([detections(rng, 200, (10, 10), 0.37) for _ in range(150)], axis=0)
    assert ours > wilks > 30


def test_the_filter_needs_every_pair_and_gcca_any_view(rng):
    views = planted(rng, 500, (5, 5, 5), (2, 2), seen_by=[(0, 1, 2), (0, 1)])[0]
    assert GCCA(2).fit(views).permutation_test(views).pvalues.tolist() == [0.001, 0.001]
    first, second = IntersectionFilter(2).fit(views).permutation_test(views).pvalues
    assert first == 0.001 < 0.01 < second


def test_pvalues_never_fall_and_keep_their_draws(views):
    found = GCCA(4).fit(views).permutation_test(views, n_resamples=199)
    assert (np.diff(found.pvalues) >= 0).all()
    raw = (1 + np.sum(found.distribution >= found.statistics, axis=0)) / 200
    np.testing.assert_allclose(found.pvalues, np.maximum.accumulate(raw))


def test_components_past_a_views_rank_are_tested_in_the_others(rng):
    views = planted(rng, 400, (1, 4, 4), (2, 2), seen_by=[(0, 1, 2), (1, 2)])[0]
    pvalues = GCCA(4, criterion="maxvar").fit(views).permutation_test(views).pvalues
    assert pvalues[1] == 0.001 < 0.01 < pvalues[2]


def test_wilks_matches_r(data_folder):
    for case, views in cases(data_folder, "tests"):
        found = classical_test(views)
        for ours, key in zip(
            (found.statistics, found.f, found.df1, found.df2), ("stat", "approx", "df1", "df2")
        ):
            np.testing.assert_allclose(ours, case[key], rtol=1e-8)
        np.testing.assert_allclose(found.pvalues, case["p"], atol=1e-10, rtol=0)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_one_column_gives_the_f_test_of_regression(rng, statistic):
    x, y = planted(rng, 30, (4, 1), (0.7,))[0]
    square = 1 - np.linalg.lstsq(x - x.mean(axis=0), y - y.mean())[1][0] / (30 * y.var())
    expected = stats.f.sf(square / (1 - square) * 25 / 4, 4, 25)
    assert classical_test([x, y], statistic).pvalues == pytest.approx([expected])
    assert classical_test(Moments.from_views([y, x]), statistic).pvalues == pytest.approx(
        [expected]
    )


@pytest.mark.simulation
@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("strong", [0, 1])
def test_classical_pvalues_are_uniform_on_gaussian_noise(rng, statistic, strong):
    samples = (planted(rng, 60, (5, 7), [6] * strong)[0] for _ in range(1000))
    pvalues = np.array([classical_test(x, statistic).pvalues[strong] for x in samples])
    assert_rate_at_least(pvalues > 0.05, 0.945)
    assert_rate_at_least(pvalues <= 0.05, 0.04)


def test_classical_tests_refuse_what_they_cannot_do(views):
    with pytest.raises(ValueError, match="two views, and X has 3"):
        classical_test(views)
    with pytest.raises(ValueError, match="at least 11 rows"):
        classical_test([view[:10] for view in views[:2]])
    with pytest.raises(ValueError, match="statistic must be one of"):
        classical_test(views[:2], "bartlett")


@pytest.mark.simulation
def test_few_resamples_keep_the_level_among_many_views(rng):
    def pvalue():
        views = list(rng.normal(size=(10, 60, 1)))
        model = GCCA(1, criterion="maxvar", shrinkage=0).fit(views)
        return model.permutation_test(views, n_resamples=19, random_state=rng).pvalues[0]

    assert_rate_at_least([pvalue() > 0.05 for _ in range(120)], 0.95)
