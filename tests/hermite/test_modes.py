from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subcca import GCCA, bounds, datasets, hermite, metrics

spectra = st.lists(st.floats(0.05, 0.9), min_size=1, max_size=3).map(np.array)


@given(spectra, st.integers(0, 15))
def test_strongest_modes_are_those_of_a_full_listing(t, count):
    listing = np.array(list(product(range(16), repeat=len(t)))[1:])
    modes = hermite.strongest_modes(t, count)
    np.testing.assert_allclose(modes.strengths, np.sort((t**listing).prod(axis=1))[::-1][:count])
    assert len(np.unique(modes.degrees, axis=0)) == count


def test_many_coordinates_need_no_listing():
    modes = hermite.strongest_modes(np.linspace(0.9, 0.1, 300), 2000)
    assert modes.degrees.shape == (2000, 300)
    assert (np.diff(modes.strengths) < 1e-12).all()


@given(spectra)
def test_dominance_is_exactly_when_no_spare_width_is_needed(t):
    width, ratio = hermite.width_needed(t), bounds.dominance_ratio(t)
    assert (width == len(t)) == (ratio > 1 + 1e-10)
    assert not len(hermite.missed_linear_modes(t, width))
    assert t[hermite.missed_linear_modes(t, width - 1)].max() == pytest.approx(t.min())
    assert hermite.lancaster_dominance(hermite.Gaussian().coefficients(t, 3)) == pytest.approx(
        ratio
    )


def test_a_tie_with_a_square_is_a_miss_and_zeros_have_no_modes():
    assert hermite.missed_linear_modes([0.49, 0, 0.7], 2).tolist() == [0]
    assert hermite.missed_linear_modes([0.5, 0.5, 0.6], 2).tolist() == [0, 1]
    assert bounds.dominance_ratio([0.7, 0.49]) == 1
    assert hermite.strongest_modes([0.0], 3).degrees.shape == (0, 1)


@pytest.mark.slow
def test_a_hopeless_spectrum_is_refused():
    with pytest.raises(ValueError, match="More than 200,000 modes"):
        hermite.width_needed([0.999] * 6 + [0.1])


@pytest.mark.parametrize(("t", "missed"), [([0.8, 0.7], []), ([0.8, 0.58], [1])])
def test_nonlinear_cca_misses_the_modes_that_are_predicted(rng, t, missed):
    sample = datasets.two_views(t, (2, 2), random_state=rng).sample(200_000, rng)
    degrees = list(product(range(4), repeat=2))[1:]
    features = [hermite.multivariate(view, degrees) for view in sample.views]
    scores = GCCA(2).fit_transform(features)[0]
    angles = np.array([metrics.largest_angle(scores, true) for true in sample.scores[0].T])
    assert hermite.missed_linear_modes(t, 2).tolist() == missed
    assert np.flatnonzero(angles > 70).tolist() == missed
    assert (np.delete(angles, missed) < 15).all()
