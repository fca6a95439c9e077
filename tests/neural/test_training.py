import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from subcca._base import progress
from subcca.neural import DivergenceError, NeuralGCCA, _sources, gcca_loss
from subcca.neural._losses import LOSSES
from subcca.neural._peeling import Penalty, peel

pytestmark = pytest.mark.filterwarnings("ignore:Only . of the")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def with_dropout(**options):
    module = nn.Sequential(nn.Dropout(0.1), nn.LazyLinear(8), nn.ReLU())
    return NeuralGCCA(2, encoder=["mlp", "mlp", module], **{"max_steps": 100} | options)


def killed(record, encode):
    if record["step"] > 40:
        raise KeyboardInterrupt


def scores(model, rows):
    return np.hstack(model.fit_transform(rows))


@pytest.mark.slow
def test_a_seed_repeats_a_fit_and_leaves_global_state_alone(rows):
    before = torch.get_rng_state()
    loader = DataLoader(TensorDataset(*map(torch.tensor, rows)), shuffle=True)
    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(
            lambda seed: scores(with_dropout(random_state=seed, device="cpu"), loader), (1, 1, 2)
        )
    assert torch.get_rng_state().equal(before)
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, None])
def test_a_killed_run_resumes_where_it_was(rows, tmp_path, seed):
    path, steps = tmp_path / "run.pt", []
    model = with_dropout(checkpoint=path, random_state=seed, device="cpu", head="filter")
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, callback=killed)
    assert not hasattr(model, "head_")
    model.fit(rows, callback=lambda record, encode: steps.append(record["step"]))
    assert model.history_["step"].tolist() == [15, 30, 45, *steps]
    assert list(tmp_path.iterdir()) == []
    if seed is not None:
        np.testing.assert_array_equal(np.hstack(model.transform(rows)), scores(model, rows))


def test_a_run_on_a_sampler_resumes_with_other_rows(population, unseen, tmp_path, monkeypatch):
    monkeypatch.setattr(_sources, "_MOST_ROWS", (500, 500, 500))
    model = NeuralGCCA(2, max_steps=60, checkpoint=tmp_path / "run.pt")
    with pytest.raises(KeyboardInterrupt):
        model.fit(population.stream(512, 0), callback=killed)
    with pytest.raises(ValueError, match="differs in rows"):
        model.fit([view + 7 for view in batch.views] for batch in population.stream(512, 1))
    assert model.fit(population.stream(512, 1)).score(unseen.views) > 1


def test_a_checkpoint_of_another_run_or_program_is_refused_and_kept(rows, tmp_path):
    path = tmp_path / "run.pt"
    with pytest.raises(KeyboardInterrupt):
        with_dropout(checkpoint=path).fit(rows, callback=killed)
    with pytest.raises(ValueError, match="differs in rows"):
        with_dropout(checkpoint=path).fit([view + 1 for view in rows])
    with pytest.raises(ValueError, match="differs in objective"):
        with_dropout(checkpoint=path, objective="wmse").fit(rows)
    with pytest.raises(ValueError, match="differs in random_state"):
        with_dropout(checkpoint=path, random_state=7).fit(rows)
    foreign = io.BytesIO()
    torch.save(nn.Linear(2, 2).state_dict(), foreign)
    for content in (path.read_bytes()[:5000], b"", b"my notes", foreign.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is not a checkpoint"):
            with_dropout(checkpoint=path).fit(rows)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    "options",
    [{"learning_rate": 1e3}, {"learning_rate": 10}, {"objective": lambda z: gcca_loss(z).sqrt()}],
)
def test_divergence_is_an_error(rows, options):
    with pytest.raises(DivergenceError, match="Lower learning_rate"):
        NeuralGCCA(2, **options).fit(rows)


@pytest.mark.slow
def test_mixed_precision_learns_as_well(rows, unseen):
    full, mixed = (
        NeuralGCCA(2, mixed_precision=on, max_steps=120).fit(rows) for on in (False, True)
    )
    assert 0 < abs(full.score(unseen.views) - mixed.score(unseen.views)) < 0.05


@pytest.mark.slow
def test_the_papers_recipe(rows, unseen):
    model = NeuralGCCA.paper(2)
    assert (model.learning_rate, model.batch_size, model.max_steps) == (1e-4, 1024, 100_001)
    assert NeuralGCCA.paper(2, encoder="conv").max_steps == 40_000
    seen = []

    def watch(record, encode):
        seen.append(gcca_loss([*map(torch.tensor, encode(unseen.views))]))
        return record["step"] > 90

    with torch.no_grad():
        model.fit(rows, callback=watch)
    assert model.n_iter_ == model.best_iter_ == 100
    assert seen[-1] < seen[0] - 0.1


def test_a_terminal_shows_a_bar(rows, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    NeuralGCCA(2, max_steps=20).fit(rows)
    assert "NeuralGCCA" in terminal.getvalue()
    assert "/20" in terminal.getvalue()


@pytest.mark.parametrize("name", LOSSES)
def test_losses_stay_on_their_device_and_never_read_it(unseen, name, monkeypatch):
    """Meta tensors hold no numbers, so reading one or mixing it with the host's raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # meta has none
    modes = np.stack([np.column_stack([s, s[:, 0] ** 2]) for s in unseen.scores])
    penalty = Penalty(peel(torch.tensor(modes)), 256, torch.device("meta"))
    assert penalty.n_modes
    outputs = torch.empty(3, 256, 3, device="meta", requires_grad=True)
    (LOSSES[name](outputs) + penalty(outputs)).backward()
    assert outputs.grad.is_meta


@needs_gpu
@pytest.mark.parametrize("mixed", [False, True])
def test_a_gpu_is_taken_and_learns_as_the_cpu_does(rows, unseen, mixed):
    before = torch.cuda.get_rng_state()
    gpu, cpu = (with_dropout(device=d, mixed_precision=mixed).fit(rows) for d in ("auto", "cpu"))
    assert gpu.device_.type == "cuda"
    assert torch.cuda.get_rng_state().equal(before)
    # Dropout draws other numbers on a GPU, which may by chance learn more in so few steps.
    assert gpu.score(unseen.views) > cpu.score(unseen.views) - 0.1


@pytest.mark.slow
def test_without_torch_the_rest_works_and_the_import_says_what_to_install():
    code = """
import sys
class Absent:
    def find_spec(self, name, *rest):
        if name == "torch":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import subcca
print(subcca.GCCA(1).fit(subcca.datasets.three_views([0.5]).sample(50).views).n_components_)
import subcca.neural
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "1\n"
    assert "pip install '.[torch]'" in done.stderr
