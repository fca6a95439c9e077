"""``load``, and the only classes that a file can make it build."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from subcca._estimators.gcca import GCCA
from subcca._estimators.intersection import IntersectionFilter
from subcca._estimators.transformer import ViewTransformer
from subcca._inference.noise import Noise
from subcca._inference.targets import FilterTarget, GccaTarget
from subcca._moments import checkpoint
from subcca._moments.census import Census
from subcca._moments.confounding import Design
from subcca._moments.count import Count
from subcca._moments.frame import Frame
from subcca._moments.moments import Moments, from_pool
from subcca._moments.pool import Pool
from subcca._spectral.structure import Structure
from subcca._storage import archive
from subcca._study.completion import Completer
from subcca._study.regression import Adjustment
from subcca._views.categories import Level
from subcca._views.confounds import Encoding
from subcca._views.inputs import Schema
from subcca._views.layout import Layout

_PARTS = (
    *(Schema, Layout, Level, Encoding, Adjustment, Completer),
    *(Structure, Noise, GccaTarget, FilterTarget),
    *(Count, Design, Frame, Census),
)


def load(path: str | os.PathLike, *, encoder: Any = None) -> Any:
    """Open a model or ``Moments`` that ``save`` wrote. No code in the file is run.

    A file holds the weights of your own torch modules, but not their code: give the same
    ``encoder`` as the fit had. A neural model opens on the CPU.
    """
    builders: dict[str, Callable] = {kind.__name__: kind for kind in _PARTS}
    builders |= {kind.__name__: partial(_linear, kind) for kind in (GCCA, IntersectionFilter)}
    builders |= {"Pool": checkpoint.restored, "Tally": dict, "NeuralGCCA": _Neural}
    found = archive.read(path, builders, _finished)
    if isinstance(found, _Neural):
        from subcca.neural import NeuralGCCA, _saving  # only these models need torch

        return _saving.restore(_restored(NeuralGCCA), dict(found), encoder)
    if not isinstance(found, ViewTransformer | Moments):
        raise ValueError(f"{path} holds no subcca model. Save it again with model.save.")
    if encoder is not None:
        raise ValueError(f"{path} holds no neural model, and takes no encoder. Leave it out.")
    return found


def _finished(found: Any) -> Any:
    """A pool of sums stands for its ``Moments``."""
    if not isinstance(found, Pool):
        return found
    tally = found.tally
    if not (tally and found.width == len(tally.frame.scale) and tally.products[:, -1, -1].any()):
        raise ValueError("its sums do not match its columns")
    return from_pool(found)


class _Neural(dict):
    """The state of a neural model, before its networks are built."""


def _linear(kind: type[ViewTransformer], /, **state: Any) -> ViewTransformer:
    """Older files have no streams, or no list of lone columns."""
    older: dict[str, Any] = {"_stream": None, "_sums": None, "_pending": None, "_lone": []}
    return _restored(kind, **older | state)


def _restored(kind: type[ViewTransformer], /, **state: Any) -> ViewTransformer:
    model = kind.__new__(kind)
    model.__dict__ = state
    return model
