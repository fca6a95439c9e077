import numpy as np
import pytest
import torch

from benchmarks.simulate import planted
from subcca import GCCA
from subcca._input import torch as on_device
from subcca._moments import gram_torch
from tests.checks import assert_same_scores
from tests.data.sources.feeding import assert_same_fit, sorted_sites
from tests.neural.ambient import AMBIENT, ambient

N = 20_000
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture
def tall(rng):
    return planted(rng, N, (4, 5, 6), (2, 1.3))[0]


def fetched(scores):
    return [own.numpy(force=True) for own in scores]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int16])
def test_any_type_adds_in_float64(estimator, tall, device, dtype):
    X = [torch.tensor(view * 10 + 300, device=device).to(dtype) for view in tall]
    rows = fetched(view.double() for view in X)
    model, expected = estimator().fit(X), estimator().fit(rows)
    assert_same_fit(model, expected)
    scores = model.transform(X)
    assert {(own.device.type, own.dtype) for own in scores} == {(device, torch.float64)}
    assert_same_scores(fetched(scores), expected.transform(rows))
    assert model.score(X) == pytest.approx(expected.score(rows))


def test_only_moments_go_to_the_host(tall, device, monkeypatch):
    X = [torch.tensor(view, device=device, requires_grad=True) for view in tall]
    sizes, fetch = [], on_device.to_host

    def spy(value):
        sizes.append(getattr(value, "numel", int)())
        return fetch(value)

    monkeypatch.setattr(on_device, "to_host", spy)
    monkeypatch.setattr(gram_torch, "to_host", spy)
    scores = GCCA(2).fit_transform(X)
    assert 0 < sum(sizes) < 2 * 16**2
    scores[0].sum().backward()
    assert X[0].grad.any()


@pytest.mark.parametrize("output", ["views", "consensus"])
def test_one_table_with_weights_confounds_and_missing_values(rng, tall, device, output):
    table, sites, weights = np.hstack(tall), sorted_sites(rng, N), rng.poisson(2.0, N)
    table[[3, 15_000], [0, 7]] = np.nan
    options = {"views": {"a": [2, 0, 1], "b": slice(4, 9)}, "missing": "drop", "output": output}
    X = torch.tensor(table, device=device)
    model = GCCA(2, **options).fit(X, None, torch.tensor(weights, device=device), sites)
    expected = GCCA(2, **options).fit(table, None, weights, sites)
    assert_same_fit(model, expected)
    assert_same_scores(fetched([model.transform(X, sites)]), [expected.transform(table, sites)])


def test_booleans_beside_a_masked_array(tall, device):
    rows = [tall[0] > 0, np.ma.masked_greater(tall[1], 3)]
    X = [torch.tensor(rows[0], device=device), rows[1]]
    scores = GCCA(1, missing="drop").fit_transform(X)
    assert_same_scores(fetched(scores), GCCA(1, missing="drop").fit_transform(rows))


def test_batches_of_tensors(tall, device):
    model = GCCA(2)
    for start, stop in [(0, 1), (1, 9000), (9000, 9040), (9040, N)]:
        model.partial_fit([torch.tensor(view[start:stop], device=device) for view in tall])
    assert_same_fit(model, GCCA(2).fit(tall))
    assert model.transform([torch.tensor(tall[0], device=device), None, None])[1] is None


def test_bad_tensors_are_refused_by_name(tall, device):
    X = [torch.tensor(view, device=device) for view in tall]
    model = GCCA(2).fit(X)
    for last, message in [
        (X[2][1:], "view 2 has 19999"),
        (X[2][:, :, None], r"view 2 is .* shape \(20000, 6, 1\)"),
        (X[2].to("meta"), "Move them all to one device"),
        (torch.where(X[2] == X[2][17, 4], torch.nan, X[2]), "column 4 of view 2 holds NaN.*17"),
    ]:
        for call in (GCCA(2).fit, model.transform):
            with pytest.raises(ValueError, match=message):
                call([*X[:2], last])


@pytest.mark.parametrize("name", AMBIENT)
def test_the_callers_torch_settings_change_nothing(estimator, rng, tall, name):
    table, sites = np.hstack(tall)[:500], sorted_sites(rng, 500)
    table[3, 0] = np.nan
    X, weights = torch.tensor(table).float(), torch.tensor(rng.poisson(2.0, 500))
    options = {"views": {"a": [2, 0, 1], "b": slice(4, 9)}, "missing": "drop"}

    def run():
        model = estimator(n_components=1, **options).fit(X, None, weights, sites)
        stream = estimator(n_components=1, output="consensus", **options).partial_fit(X)
        return fetched([model.transform(X, sites), stream.transform(X)]), stream.score(X)

    with ambient(name):
        found = run()
    np.testing.assert_equal(found, run())
