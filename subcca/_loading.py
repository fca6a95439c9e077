"""``load``: from a saved file to an estimator or ``Moments``."""

import os
from dataclasses import replace
from typing import Any

from subcca._base import archive
from subcca._estimators.gcca import GCCA
from subcca._estimators.intersection import IntersectionFilter
from subcca._estimators.sparse import SparseGCCA
from subcca._estimators.supervised import GCCAClassifier, GCCARegressor
from subcca._estimators.transformer import MultiViewTransformer, SavedEstimator, with_state
from subcca._legacy import upgrade
from subcca._moments.accumulator import Accumulator
from subcca._moments.moments import Moments, from_accumulator

_LINEAR: dict[str, Any] = {
    "GCCA": GCCA,
    "IntersectionFilter": IntersectionFilter,
    "SparseGCCA": SparseGCCA,
}
_LINEAR |= {"GCCAClassifier": GCCAClassifier, "GCCARegressor": GCCARegressor}


def load(path: str | os.PathLike, *, encoder: Any = None) -> Any:
    """Open a model or ``Moments`` that ``save`` wrote. No code in the file is run.

    A file holds the weights of your own torch modules, but not their code: give the same
    ``encoder`` as the fit had. A neural model opens on the CPU.
    """
    content = archive.read(path, upgrade, _restored)
    if isinstance(content, SavedEstimator):
        from subcca.neural._estimator import restore  # only these models need torch

        return restore(content, encoder)
    if not isinstance(content, MultiViewTransformer | Moments):
        raise ValueError(f"{path} holds no subcca model. Save it again with model.save.")
    if encoder is not None:
        raise ValueError(f"{path} holds no neural model, and takes no encoder. Leave it out.")
    return content


def _restored(saved: Any) -> Any:
    """An accumulator stands for its ``Moments``. A neural model is left without its networks."""
    if isinstance(saved, Accumulator):
        sums = saved.sums
        if not (sums and saved.width == len(sums.basis.scale) and sums.products[:, -1, -1].any()):
            raise ValueError("its sums do not match its columns")
        return from_accumulator(saved)
    if not isinstance(saved, SavedEstimator):
        return saved
    params = {name: _restored(value) for name, value in saved.params.items()}
    if saved.name == "NeuralGCCA":
        return replace(
            saved, params=params, state=saved.state | {"head": _restored(saved.state["head"])}
        )
    model = _LINEAR[saved.name](**params).set_output(transform=saved.container)
    return with_state(model, saved.state)
