"""The derivatives against finite differences of real refits."""

import numpy as np
import pytest

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, Moments
from subcca._data.resampling import RowResampler
from subcca._estimators.linear import result_of
from subcca._inference.bootstrap import Influence
from subcca._input.views import Views
from subcca._moments.moments import measure
from subcca._spectral import derivatives

PAIRS = [[0, 4, 3], [4, 0, 3], [3, 3, 0]]


@pytest.fixture
def uneven(rng):
    seen_by = [(0, 1, 2)] * 3 + [(0, 1)]
    return planted(rng, 200, (6, 7, 8), (2, 1.5, 1.1, 1.3), seen_by=seen_by)[0]


def assert_derivatives_match_refits(rng, model, views, tolerance):
    target, moments = result_of(model.fit(views)).solution, Moments.from_views(views)
    linearization, step = target.linearize(moments), 1e-5
    change = rng.standard_normal(moments.whitened.shape)
    change += change.T

    def perturb(view, vectors):
        return (change[:, linearization.blocks.spans[view]] @ vectors)[:, None]

    def refit(sign):
        moved = moments.whitened + sign * step * change
        moved = Moments.from_covariance(moved, moments.ranks, moments.n)
        found = [f.weights(d) for f, d in zip(moved.factors, target.linearize(moved).directions)]
        return [w * np.sign(np.sum(w * d, axis=0)) for w, d in zip(found, linearization.directions)]

    dW = linearization.jvp(perturb, lambda gaps, _: gaps < -9, per_component=True).dW
    for d, ahead, behind in zip(dW, refit(1), refit(-1)):
        error = np.abs((ahead - behind) / (2 * step) - d[:, 0]).max()
        assert error < tolerance * np.abs(d).max()


@pytest.mark.parametrize("direct", [1500, 0])
@pytest.mark.parametrize("criterion", ["nuclear", "sumcor", "ssqcor", "maxvar"])
def test_gcca_derivatives_match_refits(rng, uneven, criterion, direct, monkeypatch):
    monkeypatch.setattr(derivatives, "_DIRECT_UNKNOWNS", direct)
    assert_derivatives_match_refits(rng, GCCA(3, criterion=criterion), uneven, 1e-3)


def test_two_view_derivatives_match_refits(rng, uneven, estimator):
    assert_derivatives_match_refits(rng, estimator(2), uneven[:2], 1e-4)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(("weighting", "tolerance"), [("uniform", 1e-4), ("precision", 2e-2)])
def test_filter_derivatives_match_refits(rng, uneven, k, weighting, tolerance):
    model = IntersectionFilter(k, pairwise_ranks=PAIRS, weighting=weighting)
    assert_derivatives_match_refits(rng, model, uneven, tolerance)


@pytest.mark.parametrize("gaussian", [False, True])
def test_influence_values_have_the_variance_of_a_gaussian_covariance(rng, gaussian):
    moments, views = measure(Views(planted(rng, 20_000, (5, 6), (2,))[0]))
    probes = [np.eye(5), np.eye(6)]
    influence = Influence(RowResampler(moments, views=views), probes, gaussian)
    found = np.hstack([np.sum(influence(i, p) ** 2, axis=1) for i, p in enumerate(probes)])
    ratios = found * moments.n / (1 + moments.whitened**2)
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    assert np.diagonal(ratios).mean() == pytest.approx(1, abs=0.12)
