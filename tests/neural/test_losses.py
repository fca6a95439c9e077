from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch

from subcca import normalized_cross_covariances
from subcca.neural import barlow_twins_loss, gcca_loss, infonce_loss, wmse_loss
from tests.neural.ambient import AMBIENT, ambient

LOSSES = [gcca_loss, barlow_twins_loss, wmse_loss, infonce_loss]


def correlated(rng, widths=(4, 4, 4), n=60):
    shared = rng.standard_normal((n, 3))
    views = [shared @ rng.standard_normal((3, w)) + rng.standard_normal((n, w)) for w in widths]
    return [torch.tensor(view, requires_grad=True) for view in views]


def through_the_svd(outputs):
    bases = [torch.linalg.qr(view - view.mean(dim=0))[0] for view in outputs]
    return -sum(torch.linalg.svdvals(a.T @ b).sum() for a, b in combinations(bases, 2))


@pytest.mark.parametrize("widths", [(1, 1), (4, 4, 4), (2, 7, 5, 3)])
def test_the_gradient_is_that_of_autograd_through_the_svd(rng, widths):
    outputs = correlated(rng, widths)
    ours, theirs = gcca_loss(outputs), through_the_svd(outputs)
    torch.testing.assert_close(ours, theirs, rtol=1e-8, atol=0)
    gradients = (torch.autograd.grad(loss, outputs) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-9)


def test_the_loss_is_minus_equation_two(rng):
    outputs = correlated(rng)
    blocks = normalized_cross_covariances([view.detach().numpy() for view in outputs])
    total = sum(np.linalg.norm(blocks[pair], "nuc") for pair in combinations(range(3), 2))
    assert gcca_loss(outputs).item() == pytest.approx(-total)


def test_barlow_twins_follows_its_definition(rng):
    a, b = correlated(rng, (4, 4))
    cross = np.corrcoef(a.detach().T, b.detach().T)[:4, 4:]
    off = np.sum(cross**2) - np.sum(cross.diagonal() ** 2)
    wanted = np.sum((1 - cross.diagonal()) ** 2) + 0.3 * off
    assert barlow_twins_loss([a, b], redundancy=0.3).item() == pytest.approx(wanted)


@pytest.mark.parametrize("normalize", [False, True])
def test_wmse_follows_its_definition(rng, normalize):
    outputs, white = correlated(rng, (4, 4)), []
    for view in outputs:
        centred = (view - view.mean(dim=0)).detach().numpy()
        z = np.linalg.solve(np.linalg.cholesky(np.cov(centred.T, ddof=0)), centred.T).T
        white.append(2 * z / np.linalg.norm(z, axis=1, keepdims=True) if normalize else z)
    wanted = np.sum((white[0] - white[1]) ** 2, axis=1).mean() / 2
    assert wmse_loss(outputs, normalize=normalize).item() == pytest.approx(wanted)


@pytest.mark.parametrize("options", [{"norm_weight": 1}, {"norm_weight": 0}, {"normalize": True}])
def test_infonce_follows_its_definition(rng, options):
    a, b = correlated(rng, (4, 4))
    similarity = torch.cosine_similarity(a[:, None], b[None], dim=2)
    if "norm_weight" in options:
        similarity = -(torch.cdist(a, b) ** 2) / 2 if options["norm_weight"] else a @ b.T
    wanted = -sum((similarity / 0.5).log_softmax(axis).diagonal().mean() for axis in (0, 1)) / 2
    torch.testing.assert_close(infonce_loss([a, b], temperature=0.5, **options), wanted)


DEGENERATE = {
    "ties": lambda z: torch.linalg.qr(z[0] - z[0].mean(dim=0))[0].repeat(3, 1, 1),
    "copied columns": lambda z: z[:, :, :1].repeat(1, 1, 4),
    "a constant column": lambda z: torch.cat([z[:, :, 1:], torch.full((3, 64, 1), 0.1)], dim=2),
    "collapsed": lambda z: torch.full_like(z, 3.3),
    "zeros": torch.zeros_like,
    "one row": lambda z: z[:, :1],
    "fewer rows than columns": lambda z: z[:, :3],
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_outputs_give_no_nan(rng, case, dtype):
    start = torch.tensor(rng.standard_normal((3, 64, 4)))
    outputs = DEGENERATE[case](start).to(dtype).requires_grad_()
    for loss in LOSSES:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype.itemsize == 2):
            value = loss(outputs)
        assert value.isfinite()
        assert torch.autograd.grad(value, outputs)[0].isfinite().all()


def test_identical_views_reach_the_maximum(rng):
    view = correlated(rng)[0]
    assert gcca_loss([view, 1e6 * view, 1e-6 * view + 1]).item() == pytest.approx(-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_mismatched_outputs_are_refused(rng, loss):
    a, b, _ = correlated(rng)
    for outputs in ([a], [a, b[1:]], a, [a[:, 0], b[:, 0]]):
        with pytest.raises(ValueError, match="The outputs have shapes"):
            loss(outputs)


def test_a_second_derivative_is_refused(rng):
    outputs = correlated(rng)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(gcca_loss(outputs), outputs, create_graph=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", AMBIENT)
def test_losses_ignore_the_callers_settings(rng, name, dtype):
    outputs = [view.detach().to(dtype) for view in correlated(rng)]
    losses = [*LOSSES, partial(wmse_loss, normalize=True), partial(infonce_loss, normalize=True)]
    with ambient(name):
        found = [loss(outputs) for loss in losses]
    torch.testing.assert_close(found, [loss(outputs) for loss in losses], rtol=0, atol=0)


class OnMps(torch.Tensor):
    """Stands in for a tensor on MPS, in that no result may be float64 until it has left."""

    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, *call, **options):
        result = super().__torch_function__(*call, **options)
        if isinstance(result, cls) and result.cpu().dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype.")
        return result


@pytest.mark.parametrize("loss", LOSSES)
def test_losses_need_no_float64_on_mps(rng, loss):
    outputs = [view.float() for view in correlated(rng)]
    found, wanted = loss([view.as_subclass(OnMps) for view in outputs]), loss(outputs)
    assert found.item() == wanted.item()
    gradients = [torch.autograd.grad(v.as_subclass(torch.Tensor), outputs) for v in (found, wanted)]
    torch.testing.assert_close(*gradients)
