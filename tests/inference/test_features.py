import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks import dependent
from benchmarks.simulate import uncorrelated
from subcca import GCCA
from tests.checks import assert_rate_at_least

pytestmark = pytest.mark.filterwarnings("ignore:.*set aside")


def with_sources(rng, n, widths, kind="gaussian", strengths=(1.0,)):
    """Source ``a`` moves columns ``5 a`` to ``5 a + 4`` of each view."""
    rows = uncorrelated(rng, n, len(strengths) + sum(widths), kind)
    sources, *views = np.split(rows, np.cumsum([len(strengths), *widths[:-1]]), axis=1)
    for view in views:
        view[:, : 5 * len(strengths)] += np.repeat(sources * strengths, 5, axis=1)
    return views


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal", "series"])
def test_unrelated_columns_have_valid_pvalues(rng, kind):
    pvalues = []
    for _ in range(20):
        if kind == "series":
            views = dependent.views_of(rng, ("ar", 0.7, "gaussian", 600, (25, 25)), 2)
        else:
            views = with_sources(rng, 150, (100, 80), kind, (1.5,))
        pvalues.append(GCCA().fit(views).feature_test(views).pvalues[0])
    assert np.median(np.array(pvalues)[:, 0]) < 0.01
    for level in (0.05, 0.005):
        assert_rate_at_least(np.array(pvalues)[:, 5:].ravel() > level, 1 - level)


@pytest.mark.simulation
def test_one_component_does_not_claim_the_columns_of_a_close_one(rng):
    own, other = [], []
    for _ in range(60):
        views = with_sources(rng, 600, (12, 12), strengths=(0.9, 0.65))
        pvalues = GCCA().fit(views).feature_test(views, 1).pvalues[0]
        own.append(pvalues[0] < 0.01)
        other.append(pvalues[5] > 0.05)
    assert_rate_at_least(own, 0.95)
    assert_rate_at_least(other, 0.95)


def test_on_tall_data_it_agrees_with_the_intervals(rng):
    source = rng.normal(size=(5000, 1))
    views = [rng.normal(size=(5000, 30)) + source * np.geomspace(1.5, 0.001, 30) for _ in range(2)]
    model = GCCA(1).fit(views)
    clear = np.vstack(model.confidence_intervals(views).loadings)[:, 0].prod(axis=1) > 0
    assert 20 < clear.sum() < 45
    assert np.sum(clear != (np.hstack(model.feature_test(views).pvalues) < 0.05)) <= 3


@pytest.mark.parametrize("given", ["confounds", "sample_weight", "groups", "missing", "sparse"])
def test_it_works_beside_the_other_features(estimator, rng, given):
    views, age = with_sources(rng, 120, (150, 100), strengths=(1.5,)), rng.normal(size=(120, 1))
    arguments = {
        "confounds": age,
        "sample_weight": rng.uniform(1, 2, 120),
        "groups": np.arange(120) // 2,
    }
    arguments = {given: arguments[given]} if given in arguments else {}
    for view in views:
        view[:, -1] = 7
        view[:, 50:70] += 3 * age * (given == "confounds")
        view[(rng.random(view.shape) < 0.03) & (given == "missing")] = np.nan
    views = [*map(sparse.csr_array, views)] if given == "sparse" else views
    model = estimator(1, missing="em").fit(views, **arguments)
    for q in model.feature_test(views, n_resamples=99, **arguments).qvalues:
        assert (q[:5] <= 0.1).all()
        assert np.sum(q[5:] <= 0.1) <= 3
        assert q[-1] == 1


def test_the_tables_show_it_and_refuse_another_fits(frames):
    model = GCCA(2).fit(frames)
    test = model.feature_test({name: frame.iloc[:, ::-1] for name, frame in frames.items()}, 2)
    top = model.top_features(2, test)
    assert set(top["component"]) == {2}
    listed = test.to_frame().loc[pd.MultiIndex.from_frame(top[["view", "feature"]])]
    np.testing.assert_array_equal(top[["p-value", "q-value"]], listed)
    np.testing.assert_allclose(test.to_frame(), model.feature_test(frames, 2).to_frame(), 1e-6)
    with pytest.raises(ValueError, match="this model's own feature_test"):
        GCCA(1).fit(frames).top_features(2, test)
    with pytest.raises(ValueError, match="There is no component 3"):
        model.feature_test(frames, 3)
