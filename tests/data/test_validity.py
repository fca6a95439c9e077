"""Ranks, tests and error bars keep their promises. ``benchmarks.messy`` runs the long version."""

import numpy as np
import pytest

from benchmarks import messy
from subcca import GCCA
from tests.checks import EXHAUSTIVE, assert_rate_at_least

# The other settings have each kind of mess, tall and wide.
REPEATS = ("5 sites and age", "20% of cells", "30% of views, wide", "all together")
SETTINGS = [name for name in messy.SETTINGS if EXHAUSTIVE or name not in REPEATS]


@pytest.mark.simulation
@pytest.mark.parametrize("name", SETTINGS)
def test_unrelated_views_get_rank_zero_and_tests_hold_their_level(rng, name):
    trials = [messy.null_trial(rng, messy.SETTINGS[name], kind) for kind in messy.KINDS * 20]
    rank_zero, accepted = np.transpose(trials)
    assert_rate_at_least(rank_zero, 0.99)
    assert_rate_at_least(accepted, 0.95)


@pytest.mark.simulation
@pytest.mark.parametrize("name", ["30 sites and age", "sites, filter", "weights", "all together"])
def test_a_source_is_found_and_its_error_bars_cover(rng, name):
    trials = [messy.signal_trial(rng, messy.SETTINGS[name], kind) for kind in messy.KINDS * 12]
    right, covered, inside, _, bounds = np.transpose(trials)
    assert_rate_at_least(right, 0.9)
    assert_rate_at_least(covered, 0.95)
    assert_rate_at_least(inside, 0.95)
    assert np.median(bounds[::3]) < 45


def test_without_their_confounds_or_groups_the_same_views_seem_related(rng):
    setting = messy.SETTINGS["sites and families"]._replace(family_size=10)
    views, extras, _ = messy.draw(rng, setting, "gaussian", ())
    for name in extras:
        assert GCCA(dependence="none").fit(views, **extras | {name: None}).rank_ > 0
