import numpy as np
import pytest
import torch
from scipy import stats

from subcca import GCCA, IntersectionFilter, datasets, metrics
from subcca.neural import NeuralGCCA
from subcca.neural._losses import whitened
from subcca.neural._peeling import Penalty, are_skewed, peel
from tests.checks import assert_rate_at_least


def fitted(population, k, n=20_000, steps=600, **options):
    model = NeuralGCCA(k, max_steps=steps, batch_size=256, **{"objective": "gcca"} | options)
    test = population.sample(4000, 2)
    model.fit(population.sample(n, 1).views)
    return model, test.angles(model.transform(test.views)).max()


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["gcca", "barlow_twins", "wmse", "infonce"])
def test_encoders_undo_a_nonlinear_mixing(population, rows, unseen, objective):
    assert unseen.angles(GCCA(2).fit(rows).transform(unseen.views)).min() > 20
    assert fitted(population, 2, objective=objective)[1] < 9


@pytest.mark.slow
def test_peeling_finds_the_source_that_a_square_displaces():
    population = datasets.three_views([0.85, 0.5], mixing="nonlinear", random_state=0)
    assert fitted(population, 2, peel=False)[1] > 80
    model, angle = fitted(population, 2)
    assert angle < 8
    assert model.dominance_ratio_ == pytest.approx(0.5 / 0.85**2, abs=0.08)
    assert model.n_sources_.tolist() == [2, 2, 2]


@pytest.mark.slow
def test_spare_outputs_still_contain_the_sources(population):
    assert fitted(population, 4, peel=False)[1] < 9


@pytest.mark.slow
def test_the_filter_head_keeps_only_joint_sources():
    sources = {(0, 1, 2): [0.7], (0, 1): [0.8], (0, 2): [0.8], (1, 2): [0.8]}
    population = datasets.shared_sources((3, 3, 3), sources, mixing="nonlinear", random_state=0)
    model, angle = fitted(population, "auto", steps=1200, head=IntersectionFilter(max_angle=20))
    assert model.ranks_.tolist() == [1, 1, 1]
    assert angle < 10
    assert model.history_["width"][[0, -1]].tolist() == [8, 3]


@pytest.mark.slow
def test_the_width_grows_to_hold_every_source():
    population = datasets.three_views(np.linspace(0.8, 0.7, 9), random_state=0)
    model, angle = fitted(population, "auto", steps=400)
    assert model.rank_ == 9
    assert model.history_["width"].max() == 16
    assert angle < 15


@pytest.mark.slow
def test_more_components_than_sources_are_reported():
    population = datasets.three_views([0.8], 2, mixing="nonlinear", random_state=0)
    with pytest.warns(UserWarning, match="Only 1 of the 2 components"):
        model, _ = fitted(population, 2)
    assert model.n_sources_.tolist() == [1, 1, 1]


def test_peel_puts_functions_of_a_source_last(rng):
    population = datasets.three_views([0.9, 0.5], mixing="none", random_state=0)
    truths = population.sample(8000, rng).scores
    modes = [np.column_stack([s, s[:, 0] ** 2, s.prod(axis=1)]) for s in truths]
    outputs = torch.tensor(np.stack(modes) @ rng.standard_normal((3, 4, 4)))
    found = peel(outputs)
    assert found.counts == [2, 2, 2]
    np.testing.assert_allclose(found.correlations[:, :2].mean(axis=(0, 2)), [0.9, 0.5], atol=0.03)
    for scores, truth in zip(outputs @ found.bases, truths):
        assert metrics.largest_angle(scores[:, :2], truth) < 8


@pytest.mark.slow
def test_few_rows_stop_early_and_lose_nothing_to_the_linear_fit(population, unseen):
    rows = population.sample(500, 3).views
    model = NeuralGCCA(2, max_steps=3000, weight_decay=0).fit(rows)
    assert model.best_iter_ < model.n_iter_ < 3000
    assert model.history_["step"][model.history_["held_out"].argmin()] == model.best_iter_
    neural, linear = (unseen.angles(m.transform(unseen.views)) for m in (model, GCCA(2).fit(rows)))
    assert neural.mean() < linear.mean()


@pytest.mark.slow
def test_the_default_beats_eq_2_on_few_rows_and_ends_on_the_stopping_rows(rng):
    population = datasets.three_views([0.85, 0.8, 0.75], mixing="nonlinear", random_state=0)
    rows, test = population.sample(600, rng).views, population.sample(2000, rng)
    default, plain = (NeuralGCCA(3, max_steps=200, objective=o).fit(rows) for o in ("auto", "gcca"))
    errors = [test.angles(model.transform(test.views)).mean() for model in (default, plain)]
    assert errors[0] < 0.85 * errors[1]
    assert np.isnan(default.history_["held_out"][-1])
    assert np.isfinite(plain.history_["held_out"]).all()


@pytest.mark.parametrize("options", [{}, {"peel": False, "batch_norm": True}])
def test_encoders_that_lose_to_the_linear_fit_become_it(rng, options):
    population = datasets.three_views([0.8, 0.6], (4, 6, 30), random_state=0)
    rows, test = population.sample(1000, rng).views, population.sample(1000, rng)
    model = NeuralGCCA(2, max_steps=15, learning_rate=1e-4, **options).fit(rows)
    assert model.best_iter_ == 0
    for found, linear in zip(model.transform(test.views), GCCA(2).fit(rows).transform(test.views)):
        assert metrics.largest_angle(found, linear) < 8


def test_the_penalty_can_turn_mixed_skewed_sources_apart(rng):
    sources = {(0, 1): [0.85, 0.7]}
    population = datasets.lancaster_sources((2, 2), sources, prior="gamma", mixing="none")
    truth = whitened(torch.tensor(np.stack(population.sample(20_000, rng).views)))
    found = peel(truth)
    assert are_skewed(truth, found)
    assert not are_skewed(torch.tensor(rng.standard_normal(truth.shape)), found)
    penalty = Penalty(found, 256, torch.device("cpu"), turns=True)

    def turned(angle):
        return penalty(truth @ torch.matrix_exp(angle * truth.new_tensor([[0, 1], [-1, 0]])))

    angle = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    turned(angle).backward()
    assert angle.grad == pytest.approx(float(turned(0.21) - turned(0.19)) / 0.02, rel=0.05)
    assert angle.grad > 0.02


LAWS = {"gaussian": stats.norm(), "heavy": stats.t(5), "skewed": stats.lognorm(0.7)}


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("law", LAWS)
def test_overfitted_encoders_find_no_rank_in_noise(rng, law):
    model = NeuralGCCA("auto", n_outputs=3, peel=False, max_steps=45, hidden_width=16)
    noises = LAWS[law].rvs((25, 2, 400, 6), random_state=rng)
    assert_rate_at_least([model.fit(list(views)).rank_ == 0 for views in noises], 0.99)


@pytest.mark.simulation
@pytest.mark.parametrize("law", LAWS)
def test_certificates_cover_the_head_of_the_frozen_encoders(rng, law):
    def draw(n):
        shared = LAWS[law].rvs((n, 2), random_state=rng) * [2, 0.5]
        return [np.tanh((shared + LAWS[law].rvs((n, 2), random_state=rng)) / 4) for _ in range(2)]

    model = NeuralGCCA(1, n_outputs=3, peel=False, max_steps=60).fit(draw(3000))
    everyone = draw(100_000)
    ideal = GCCA(1).fit_transform(model.encode(everyone))
    errors = [*map(metrics.largest_angle, model.transform(everyone), ideal)]
    bounds = np.array([model.certify(draw(1000), n_resamples=199).angles for _ in range(40)])
    assert_rate_at_least(bounds[:, 0] >= errors[0], 0.95)
    assert np.median(bounds) < 45
