from itertools import pairwise

import numpy as np
import pytest
from scipy import linalg

from benchmarks.simulate import planted
from subcca import GCCA, normalized_cross_covariances
from tests.checks import canonical_correlations


def test_cross_covariances_follow_their_definition(frames):
    R = normalized_cross_covariances(frames)
    covariance = np.cov(frames["gene"].T, frames["lipid"].T)
    left, right = (linalg.inv(linalg.sqrtm(covariance[s, s])) for s in (slice(4), slice(4, 9)))
    np.testing.assert_allclose(R["gene", "lipid"], left @ covariance[:4, 4:] @ right, atol=1e-12)
    np.testing.assert_array_equal(R["lipid", "gene"], R["gene", "lipid"].T)


def test_cross_covariance_of_a_singular_view_has_the_canonical_correlations(views):
    R = normalized_cross_covariances([np.hstack([views[0], views[0][:, :1]]), views[1]])
    expected = canonical_correlations(*views[:2])
    np.testing.assert_allclose(linalg.svdvals(R[0, 1]), [*expected, 0], atol=1e-12)


def test_a_view_with_little_noise_is_shrunk_less_but_never_below_the_floor(rng):
    white, low_rank = rng.standard_normal((40, 30)), rng.standard_normal((40, 3)).repeat(10, axis=1)
    found = GCCA(1).fit([white, low_rank + 1e-3 * rng.standard_normal((40, 30))]).shrinkage_
    assert found[0] == pytest.approx(30 / 70, abs=0.03)
    assert found[1] == pytest.approx(3 / 43)


def test_automatic_shrinkage_fades_smoothly_to_exactly_zero(rng):
    views, _ = planted(rng, 260, (15, 10, 3), (2,))
    path = [GCCA(1).fit([view[:n] for view in views]).shrinkage_ for n in range(10, 261)]
    assert path[0].max() > 0.5
    steps = [np.abs(a - b).max() for a, b in pairwise(path)]
    assert max(steps[15:]) < 0.03  # the fade, from 25 rows on
    assert max(steps[:15]) < 0.05  # before it, one more row moves the views' spectra too
    assert path[249 - 10].all()
    assert not np.any(path[250 - 10 :])


def test_automatic_shrinkage_rescues_a_fit_with_few_samples_per_dimension(rng):
    views, _ = planted(rng, 2060, (30, 28), (3,))
    train, test = [view[:60] for view in views], [view[60:] for view in views]
    assert GCCA(1).fit(train).score(test) > 0.6 > 0.3 > GCCA(1, shrinkage=0).fit(train).score(test)
