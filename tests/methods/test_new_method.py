"""A new method is one class and a thin estimator. This one keeps a few columns of each view."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulate import planted
from subcca import Moments, plot
from subcca._estimators.linear import LinearEstimator
from subcca._methods.protocol import Method, Solution
from subcca._spectral.components import Components


@dataclass(frozen=True)
class Screening(Method):
    """Adds up the columns that correlate most with the next view."""

    n_features: int
    needs = "rows"

    def solve(self, whitening, data):
        scales = [np.where(f.scale > 0, f.scale, np.inf) for f in data.moments.factors]
        blocks = (b if isinstance(b, np.ndarray) else b.toarray() for b in data.rows.blocks)
        z = [(block - block.mean(axis=0)) / scale for block, scale in zip(blocks, scales)]
        weights = []
        for x, y, scale in zip(z, np.roll(np.arange(len(z)), -1), scales):
            strengths = np.abs(x.T @ z[y]).max(axis=1)
            kept = strengths >= np.sort(strengths)[-min(self.n_features, len(scale))]
            weights.append((kept / scale)[:, None])
        return Solution(Components.from_weights(data.moments, weights), None)


class Screen(LinearEstimator):
    shrinkage, random_state, dependence, robust = "auto", 0, "auto", "auto"

    def __init__(self, n_features=5, views=None, missing="error", output="views"):
        self.n_features, self.views, self.missing, self.output = n_features, views, missing, output

    def _method(self):
        return Screening(1, 0.01, self.n_features)


@pytest.fixture
def wide(rng):
    views, source = planted(rng, 80, (500, 300))[0], rng.normal(size=(80, 1))
    for view in views:
        view[:, :5] += 2 * source
    return views


@pytest.mark.parametrize("given", ["nothing", "confounds", "sample_weight", "groups", "missing"])
def test_its_zeros_stay_exact_and_every_shared_feature_works(rng, wide, given):
    values = {"confounds": rng.normal(size=80), "sample_weight": rng.uniform(1, 2, 80)}
    values["groups"] = np.arange(80) // 2
    arguments = {given: values[given]} if given in values else {}
    if given == "missing":
        wide[0][::7, 2] = np.nan
    model = Screen(missing="em" if given == "missing" else "error").fit(wide, **arguments)
    assert [np.flatnonzero(weights).tolist() for weights in model.weights_] == [[0, 1, 2, 3, 4]] * 2
    summary = model.summary(wide, n_resamples=99, **arguments)
    assert summary.verdicts == ("real",)
    assert summary.held_out[0] > 0.85
    assert summary.certificate.angles.max() < 40
    test = model.feature_test(wide, n_resamples=99, **arguments)
    assert max(q[:5].max() for q in test.qvalues) < 0.01


def test_its_scores_tables_and_plots_agree_with_its_weights(wide):
    model = Screen().fit([-wide[0], wide[1]])
    x, y = model.transform([-wide[0], wide[1]])
    np.testing.assert_allclose([x.std(ddof=1), y.std(ddof=1)], 1)
    np.testing.assert_allclose(np.corrcoef(x.T, y.T)[0, 1], model.canonical_correlations_)
    loadings = pd.DataFrame(-wide[0]).corrwith(pd.Series(x[:, 0]))
    np.testing.assert_allclose(model.loadings().loc[0][1], loadings, atol=1e-12)
    assert len(plot.loadings(model, top=7)["bars"]) == 7


def test_what_it_cannot_do_is_said(views):
    model = Screen().fit(views)
    assert model.certify(views).target == "shared"
    assert "this method has no derivatives" in model.confidence_intervals(views).reasons[0]
    for call, X in [(model.partial_fit, views), (model.fit, Moments.from_views(views))]:
        with pytest.raises(ValueError, match="This Screen needs every row"):
            call(X)
