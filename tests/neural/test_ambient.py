"""The caller's torch settings, devices and other threads change no result."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from subcca import load
from subcca.neural import NeuralGCCA
from tests.neural.ambient import AMBIENT, ambient, default_dtype

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def small(**options):
    usual = {"max_steps": 35, "hidden_width": 8, "depth": 1, "device": "cpu"}
    return NeuralGCCA(2, **usual | options)


@pytest.fixture(scope="module")
def whole_life(rows, unseen, tmp_path_factory):
    """A function that uses every method, with each kind of encoder, and its usual result."""
    module, folder = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.1)), tmp_path_factory.mktemp("run")
    encoder, few = ["mlp", module, "conv"], [view[:300] for view in unseen.views]
    loader = DataLoader(TensorDataset(*map(torch.tensor, few)), shuffle=True)

    def killed(record, encode):
        raise KeyboardInterrupt

    def run():
        model = small(encoder=encoder, shapes=[None, None, (2, 2)], mixed_precision=True)
        model.set_params(n_outputs=3, checkpoint=folder / "run.pt")
        with pytest.raises(KeyboardInterrupt):
            model.fit([view[:400] for view in rows], callback=killed)
        model.fit([view[:400] for view in rows]).save(folder / "model")
        loaded = load(folder / "model", encoder=encoder)
        assert not any(weight.is_inference() for weight in loaded.encoders_.parameters())
        scores = [own.transform(X) for own in (model, loaded) for X in (few, loader)]
        return model.history_, scores, model.score(few), model.certify(loader).angles

    return run, run()


@pytest.mark.slow
@pytest.mark.parametrize("name", AMBIENT)
def test_a_model_ignores_the_callers_settings_and_leaves_them(whole_life, name):
    run, usual = whole_life
    with ambient(name):
        found = run()
    np.testing.assert_equal(found, usual)


def test_a_module_made_under_another_default_type_is_trained_in_single_precision(rows):
    with default_dtype(torch.float64):
        model = small(encoder=[nn.Linear(2, 4), "mlp", nn.LazyLinear(4)]).fit(rows)
    assert {weight.dtype for weight in model.encoders_.parameters()} == {torch.float32}


@pytest.fixture
def readable_meta(monkeypatch):
    """Meta tensors hold no numbers, so they come to the CPU as zeros."""
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: torch.zeros_like(self, device="cpu"))


def test_the_device_follows_the_encoders_and_a_pickle_is_on_the_cpu(rows, request):
    model = small(max_steps=2)
    assert not hasattr(model, "device_")
    model.fit(rows).encoders_.to("meta")
    request.getfixturevalue("readable_meta")
    content = pickle.dumps(model)
    assert b"meta_tensor" not in content
    assert (model.device_.type, pickle.loads(content).device_.type) == ("meta", "cpu")


@pytest.mark.parametrize(
    "form", [lambda m: m, lambda m: [m, "mlp", m], lambda m: {"a": "mlp", "b": m}, nn.ModuleList]
)
def test_the_encoder_parameter_is_pickled_on_the_cpu(readable_meta, form):
    module = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4)).to("meta")
    assert b"meta_tensor" in pickle.dumps(module)
    assert b"meta_tensor" not in pickle.dumps(small(encoder=form(module)))
    assert module[0].weight.is_meta


def test_a_fitted_model_serves_during_another_threads_fit_and_does_not_change_it(rows, tmp_path):
    fitted, data = small(max_steps=2).fit(rows), TensorDataset(*map(torch.tensor, rows))
    fitted.save(tmp_path / "model")
    some = DataLoader(data, sampler=SubsetRandomSampler(range(9)))
    model = small(encoder=["mlp", nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 4)), "mlp"])
    states = []

    def serve():
        for X in (rows, data, some, DataLoader(data, shuffle=True)):
            load(tmp_path / "model").transform(X)

    def meanwhile(record, encode):
        before = torch.get_rng_state()
        pool.submit(serve).result(timeout=60)  # the fit cannot end first
        states.append(torch.get_rng_state().equal(before))
        return True

    with ThreadPoolExecutor(1) as pool:
        model.fit(rows, callback=meanwhile)
    assert states == [True]


def test_built_in_encoders_start_from_the_seed_whatever_else_draws(rows):
    class Drawing(nn.Identity):
        def forward(self, batch):
            torch.rand(5)
            return batch

    plain, disturbed = (
        small(encoder=[first, "mlp", "mlp"], max_steps=2).fit_transform(rows)
        for first in (nn.Identity(), Drawing())
    )
    np.testing.assert_equal(disturbed, plain)
