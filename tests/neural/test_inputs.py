import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import signal, sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks as checks
from torch import nn
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

from subcca import IntersectionFilter, Moments, Views, load
from subcca.neural import NeuralGCCA, _feed, _sources

pytestmark = pytest.mark.filterwarnings("ignore:Only . of the")


def quick(k=2, **options):
    return NeuralGCCA(k, **{"max_steps": 45, "hidden_width": 16} | options)


def assert_same(found, wanted, atol=1e-4):
    np.testing.assert_allclose(np.hstack(found), np.hstack(wanted), atol=atol)


@pytest.fixture(scope="module")
def model(rows):
    return quick().fit(rows)


@pytest.mark.filterwarnings("ignore::UserWarning")
@checks.parametrize_with_checks([quick(1, views=2, max_steps=5)])
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_every_form_of_the_same_rows_gives_the_same_model(model, rows):
    wanted, tensors = model.transform(rows), [*map(torch.tensor, rows)]
    data = TensorDataset(*tensors)
    for X in (tensors, data, DataLoader(data, 7, shuffle=True), [*map(sparse.csr_array, rows)]):
        assert_same(quick().fit_transform(X), wanted)
    assert_same([quick(views=(2, 3, 4)).fit_transform(np.hstack(rows))], wanted)
    assert_same([quick().fit_transform(Views(rows))], wanted)
    assert_same(
        [*quick().fit_transform(dict(zip("abc", map(pl.DataFrame, rows)))).values()], wanted
    )


def test_rows_too_many_to_keep_on_the_device_give_the_same_model(model, rows, monkeypatch):
    monkeypatch.setattr(_feed, "_RESIDENT_CELLS", 0)
    assert_same(quick().fit_transform(rows), model.transform(rows))


def test_a_step_on_a_data_set_makes_tensors_of_its_rows_alone(model, rows):
    data = _sources.split_rows(TensorDataset(*map(torch.tensor, rows)), None, 0.2, 3, seed=0)
    batches = model._result.features.feed.batches(data, 50, 0, 0, torch.empty(0))
    next(batches)
    lengths = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            lengths.extend(len(a) for a in arguments if isinstance(a, np.ndarray))
            return function(*arguments, **options or {})

    with Watch():
        next(batches)
    assert lengths == [50] * 3


def test_units_offsets_and_constant_columns_change_nothing(model, rows):
    changed = [rows[0] * [1e-8, 1e8], rows[1] + 1e7, np.pad(rows[2], ((0, 0), (0, 1)))]
    found = quick().fit_transform(changed)
    assert_same([*map(np.abs, found)], [*map(np.abs, model.transform(rows))], atol=0.05)


def test_frames_are_matched_by_name_and_blank_rows_stay_blank(frames):
    table = pd.concat(frames.values(), axis=1)
    model = quick(views={name: list(frame) for name, frame in frames.items()})
    wanted = model.set_output(transform="pandas").fit_transform(table)
    assert list(wanted)[:2] == ["gene__neuralgcca0", "gene__neuralgcca1"]
    messy = table.reindex(["blank", *table.index]).convert_dtypes()
    found = clone(model).fit(messy).transform(messy.iloc[:, ::-1].rename(columns=str.upper))
    assert found.iloc[0].isna().all()
    pd.testing.assert_frame_equal(found.iloc[1:], wanted)


def test_a_rows_scores_ignore_the_other_rows_and_views(rows):
    encoders = ["mlp", nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2)), "mlp"]
    model = quick(encoder=encoders, batch_norm=True).fit(rows)
    wanted = model.transform(rows)
    assert_same(model.transform([view[5:6] for view in rows]), [s[5:6] for s in wanted], 1e-5)
    first, second, third = model.transform([None, rows[1], None])
    assert first is third is None
    np.testing.assert_array_equal(second, wanted[1])


def test_scores_are_the_heads_and_survive_pickling(model, rows):
    assert_same(model.head_.transform(model.encode(rows)), model.transform(rows), 1e-12)
    assert_same(pickle.loads(pickle.dumps(model)).transform(rows), model.transform(rows), 0)
    assert clone(model).set_params(output="consensus").fit_transform(rows).shape == (1500, 2)
    assert cross_val_score(model, Views(rows), cv=2).min() > 0.6


def test_the_users_modules_are_copied_and_may_be_shared_or_frozen(rng):
    views = list(rng.standard_normal((300, 4)) + rng.standard_normal((2, 300, 4)))
    module = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.Tanh(), nn.Linear(8, 5))
    before = pickle.loads(pickle.dumps(module.state_dict()))
    apart, tied = (
        [stem[0] for stem in quick(encoder=given).fit(views).encoders_.stems]
        for given in (module, [module, module])
    )
    torch.testing.assert_close(module.state_dict(), before)
    assert tied[0] is tied[1]
    assert apart[0][0].weight.equal(module[0].weight)
    assert not apart[0][2].weight.equal(apart[1][2].weight)


def test_images_may_have_any_layout(rng):
    source = rng.standard_normal((300, 1))
    images = (128 + 20 * (source[:, :, None, None] + rng.standard_normal((300, 3, 6, 8)))).round()
    table, model = source + 0.3 * rng.standard_normal((300, 2)), quick(1, encoder=["conv", "mlp"])
    wanted = model.fit_transform([images, table])
    assert model.canonical_correlations_[0] > 0.8
    last = images.transpose(0, 2, 3, 1)
    assert_same(clone(model).fit_transform([last.astype(np.uint8), table]), wanted, 0.02)
    flat = clone(model).set_params(shapes=[(3, 6, 8), None])
    assert_same([flat.fit_transform(Views([images.reshape(300, -1), table]))], wanted)
    assert clone(model).fit([images[:, 0], table]).canonical_correlations_[0] > 0.8
    with pytest.raises(ValueError, match=r"view 0 has shape \(6, 8, 3\).*fitted on \(3, 6, 8\)"):
        model.transform([last, table])


class Endless(IterableDataset):
    def __init__(self, population):
        self.population = population

    def __iter__(self):
        for sample in self.population.stream(1000, 0):
            yield from (dict(zip("abc", row)) for row in zip(*sample.views))


@pytest.mark.slow
def test_every_kind_of_sampler_trains(population, unseen, rng, monkeypatch):
    monkeypatch.setattr(_sources, "_MOST_ROWS", (500, 500, 500))
    for sampler in (
        population.stream(37, 0),
        lambda n: population.sample(n, rng).views,
        Endless(population),
        DataLoader(Endless(population), 100),
    ):
        model = quick(batch_size=128).fit(sampler)
        assert model.n_iter_ == 45
        assert model.score(unseen.views) > 0.9
        with pytest.raises(TypeError, match="may never end"):
            model.transform(sampler)


@pytest.mark.slow
def test_a_sampler_that_ends(model, population, rows, monkeypatch):
    batches = ([view[start : start + 100] for view in rows] for start in range(0, 1500, 100))
    assert_same(quick().fit(batches).transform(rows), model.transform(rows))
    monkeypatch.setattr(_sources, "_MOST_ROWS", (500, 500, 500))
    with pytest.warns(ConvergenceWarning, match="ended after 30 of 45 steps"):
        quick(batch_size=100).fit(itertools.islice(population.stream(1, 0), 4001))


def test_the_three_parts_are_disjoint_and_within_the_loaders_sampler():
    numbers = torch.arange(1000.0)[:, None]
    loader = DataLoader(TensorDataset(numbers, numbers), sampler=SubsetRandomSampler(range(501)))
    rows = _sources.split_rows(loader, None, 0.2, 3, seed=0)
    batches = list(itertools.islice(rows.batches(100, 0), 40))
    assert {len(batch) for batch in batches} == {100}  # 401 rows would leave a batch of one
    parts = [[rows.stopping], [rows.head], batches]
    seen = [np.unique([batch.blocks[0] for batch in part]) for part in parts]
    assert sorted(np.concatenate(seen)) == list(range(501))


@pytest.mark.parametrize("kind", ["independent", "classes", "series", "repeats"])
def test_rows_that_depend_on_their_neighbours_are_held_out_in_stretches(rng, kind):
    noise = rng.standard_normal((2, 2000, 6))
    views = {
        "independent": noise,
        "classes": noise + 3 * noise[:, :4].repeat(500, axis=1),
        "series": signal.lfilter([1], [1, -0.9], noise, axis=1),
        "repeats": noise / 10 + noise[:, :400].repeat(5, axis=1),
    }[kind]
    training = _sources.split_rows(list(views), None, 0.2, 3, seed=0).in_memory[1]
    beside_training = np.isin(np.setdiff1d(range(2000), training) + 1, training).mean()
    assert len(set(training)) == 1600
    assert beside_training < 0.06 if kind in ("series", "repeats") else beside_training > 0.7


def test_certify_says_what_it_bounds_and_refuses_training_rows(model, rows, unseen):
    text = str(model.certify(unseen.views))
    assert "head's error for the frozen encoders" in text
    assert "keeps all outputs" in text
    mixed = [np.vstack([a[:300], b]).astype(np.float32) for a, b in zip(rows, unseen.views)]
    for X in (rows, mixed, TensorDataset(*map(torch.tensor, rows))):
        with pytest.raises(ValueError, match="trained on some of these rows"):
            model.certify(X)


def test_discrete_rows_that_repeat_by_chance_can_certify(population):
    train, test = ([v > 0 for v in population.sample(2000, seed).views] for seed in (0, 1))
    assert quick(1, n_outputs=2, peel=False).fit(train).certify(test).held_out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "cnn"}, "encoder.* must be one of"),
        ({"encoder": "conv"}, "'conv' takes images, but a row of view 0"),
        ({"encoder": ["mlp"]}, "each of the 3 views"),
        ({"encoder": nn.Linear(2, 4)}, "encoder of view 1 failed"),
        ({"encoder": nn.Flatten(0)}, r"view 0 must return one tensor of shape \(rows, features\)"),
        ({"shapes": [(5, 5), None, None]}, "view 0 has 2 columns"),
        ({"objective": "simclr"}, "objective.* must be one of"),
        ({"head": IntersectionFilter(1)}, "takes NeuralGCCA's n_components"),
        ({"n_outputs": 1}, "cannot give 2 components"),
        ({"n_outputs": 1000}, "at most 256"),
        ({"batch_size": 1}, "too small to correlate"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"peel": "no"}, "True or False"),
        ({"device": "cuda:99"}, "sees no device"),
        ({"device": "abacus"}, "device must be"),
    ],
)
def test_bad_parameters_are_named(rows, options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(rows)


def test_bad_rows_are_named_and_leave_the_model_as_it_was(rows):
    model, holed = quick().fit(rows), [view.copy() for view in rows]
    wanted, holed[1][7, 2] = model.transform(rows), np.nan
    for X, message in [
        (holed, "column 2 of view 1 holds NaN at row position 7"),
        (TensorDataset(*map(torch.tensor, holed)), "column 2 of view 1 holds NaN"),
        ([rows[0], np.ones((1500, 2))], "column 0 of view 1 is constant"),
        ([view[:9] for view in rows], "only 9 sample"),
        (rows[:1], "at least two views"),
        (iter([]), "gave no rows"),
        (Moments.from_views(rows), "Moments have none"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.fit(X)
    with pytest.raises(ValueError, match="column 2 of view 1 holds NaN"):
        model.transform(holed)
    assert_same(model.transform(rows), wanted, 0)


def test_copies_of_training_rows_are_refused(rng):
    noise = list(rng.standard_normal((2, 300, 10)))
    for X in (itertools.cycle([noise]), [np.tile(view, (3, 1)) for view in noise]):
        with pytest.raises(ValueError, match="copies of training rows"):
            quick().fit(X)


def test_a_loader_keeps_a_listed_order_and_may_not_weight_rows(model, rows):
    data, order = TensorDataset(*map(torch.tensor, rows)), [5, 3, 3, 1]
    assert_same(
        model.transform(DataLoader(data, sampler=order)), [s[order] for s in model.transform(rows)]
    )
    with pytest.raises(ValueError, match="weights or repeats rows"):
        quick().fit(DataLoader(data, sampler=WeightedRandomSampler([1.0] * 1500, 1500)))


def test_a_frozen_module_keeps_its_batch_statistics(rows):
    frozen = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4)).requires_grad_(False)
    model = quick(encoder=[frozen, "mlp", "mlp"])
    with torch.inference_mode():
        model.fit(rows, callback=lambda record, encode: len(record))  # only True stops
    assert model.n_iter_ == 45
    torch.testing.assert_close(model.encoders_.stems[0][0].state_dict(), frozen.state_dict())


@pytest.mark.parametrize(
    "change", [lambda x: x + 1e9, lambda x: x * 1e50, lambda x: (x * 1e3).astype(int) + 2**45]
)
def test_rows_that_single_precision_merges_are_still_told_apart(rows, unseen, change, tmp_path):
    train, test = ([*map(change, views)] for views in (rows, unseen.views))
    quick().fit(train).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.score(test) > 0.9
    assert model.certify(test).held_out
    with pytest.raises(ValueError, match="trained on some of these rows"):
        model.certify(train)
    with pytest.raises(ValueError, match="copies of training rows"):
        model.fit([np.tile(view, (3, 1)) for view in train])
