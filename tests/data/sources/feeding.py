"""Every way to give a model the same rows."""

import dask.array as da
import numpy as np
import pandas as pd
import torch

from subcca import Moments, load
from subcca._estimators.linear import result_of


def pieces(views, extras, cuts):
    edges = [0, *sorted(cuts), len(views[0])]
    for rows in map(slice, edges, edges[1:]):
        yield [view[rows] for view in views], {name: own[rows] for name, own in extras.items()}


def in_batches(model, views, extras, cuts, _):
    for batch, own in pieces(views, extras, cuts):
        model.partial_fit(batch, **own)
    return model.moments_


def in_saved_moments(model, views, extras, cuts, folder):
    total = 0
    for batch, own in pieces(views, extras, cuts):
        if len(batch[0]):
            total += Moments.from_views(batch, **own)
    total.save(folder / "moments")
    model.fit(total := load(folder / "moments"))
    return total


def on_dask(model, views, extras, cuts, _):
    n = len(views[0])
    chunkings = [tuple(np.diff([0, *sorted(set(cuts)), n])), n // 3 + 1, n]
    X = [da.from_array(view, (chunkings[i % 3], 3)) for i, view in enumerate(views)]
    model.fit(X, **extras)
    return X


def on_tensors(model, views, extras, cuts, _):
    model.fit(X := [torch.tensor(view) for view in views], **extras)
    return X


def on_disk(model, views, extras, cuts, folder):
    for i, view in enumerate(views):
        np.save(folder / f"{i}.npy", view)
    X = [np.load(folder / f"{i}.npy", mmap_mode="r") for i in range(len(views))]
    model.fit(X, **extras)
    return X


ROUTES = [in_batches, in_saved_moments, on_dask, on_tensors, on_disk]


def sorted_sites(rng, n):
    """The first level comes last, so that a stream has to change its reference."""
    sites = np.array(["west", "north", "east"])[np.arange(n) * 3 // n]
    return pd.DataFrame({"site": sites, "age": rng.uniform(20, 70, n)})


def assert_same_fit(found, expected, tolerance=1e-9):
    """Weights and means in standard deviations; a mean can be no better than its last bit."""
    assert found.n_samples_ == expected.n_samples_
    np.testing.assert_allclose(found.effective_n_, expected.effective_n_, rtol=1e-10)
    np.testing.assert_allclose(found.pair_correlations_, expected.pair_correlations_, 0, tolerance)
    for i, scale in enumerate(result_of(expected).components.structure.scales):
        ours, theirs = (model.weights_[i] * scale[:, None] for model in (found, expected))
        np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max())
        np.testing.assert_allclose(found.loadings_[i], expected.loadings_[i], 0, tolerance)
        error = np.abs(found.means_[i] - expected.means_[i])
        assert (error <= tolerance * scale + 1e-14 * np.abs(expected.means_[i])).all()
