import numpy as np
import pytest

from benchmarks.simulate import planted
from benchmarks.wide.plans import Population
from subcca import GCCA, sample_size
from tests.checks import assert_rate_at_least

WIDTHS, DECAYS = (500, 150), (1.2, 1)


@pytest.mark.simulation
def test_the_planned_power_is_reached_within_a_factor_of_one_and_a_half(rng):
    population = Population(rng, WIDTHS, DECAYS, 0.9)
    n = sample_size(WIDTHS, [0.9], power=0.8, spectra=DECAYS)
    assert n < sample_size(WIDTHS, [0.9], power=0.8) / 4

    def found(n):
        samples = (population.sample(rng, round(n)) for _ in range(30))
        return np.array(
            [GCCA(1).fit(x).permutation_test(x, n_resamples=39).pvalues[0] <= 0.05 for x in samples]
        )

    assert_rate_at_least(found(1.5 * n), 0.8)
    assert_rate_at_least(~found(n / 1.5), 0.2)


@pytest.mark.simulation
def test_the_planned_held_out_correlation_is_too(rng):
    population = Population(rng, WIDTHS, DECAYS, 0.9)
    n = sample_size(WIDTHS, [0.9], held_out=0.55, spectra=DECAYS)
    fewer, more = (
        np.mean(
            [
                population.held_out(GCCA(1).fit(population.sample(rng, round(size))))
                for _ in range(12)
            ]
        )
        for size in (n / 1.5, n * 1.5)
    )
    assert fewer < 0.55 < more


@pytest.mark.slow
def test_a_wide_pilot_plans_for_a_held_out_correlation(rng):
    views = planted(rng, 3240, (600, 400), (4,))[0]
    pilot, study, unseen = ([view[rows] for view in views] for rows in np.s_[:120, :240, 240:])
    reached = GCCA(1).fit(study).evaluate(unseen).correlations[0]
    plan = GCCA(1).fit(pilot).sample_size(held_out=reached, X=pilot)
    assert plan.shrunk
    assert plan.low <= 240 <= plan.high
    assert 240 / 2 < plan.n < 240 * 2


def test_eigenvalues_in_any_order_and_scale_give_the_plan_of_their_decay():
    spectra = [7 * np.arange(p, 0, -1.0) ** -a for p, a in zip(WIDTHS, DECAYS)]
    plans = [sample_size(WIDTHS, [0.7], held_out=0.4, spectra=x) for x in (spectra, DECAYS)]
    assert plans[0] == pytest.approx(plans[1], rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"held_out": 0.7}, "below the true correlation"),
        ({"angle": 10, "spectra": DECAYS}, "Plan for each in turn"),
        ({"power": 0.8, "spectra": [1]}, "one entry for each"),
        ({"power": 0.8, "spectra": [[3, 2], 1]}, "spectrum of view 0"),
    ],
)
def test_bad_targets_and_spectra_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sample_size(WIDTHS, [0.6], **arguments)


def test_where_there_is_no_plan_it_says_so(rng):
    noise = planted(rng, 40, (100, 80))[0]
    model = GCCA(1).fit(noise)
    assert "cannot be told from noise" in str(model.sample_size(power=0.8, X=noise))
    assert str(model.sample_size(power=0.8)).startswith("No plan for 80% power")
    assert "pass them as X=" in model.sample_size(held_out=0.5).reason
