"""``NeuralGCCA``: encoders trained on one part of the rows, and a linear head on another."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from numbers import Integral
from typing import Any, Self

import numpy as np

from subcca import bounds
from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.threads import blas_for
from subcca._estimators.transformer import MultiViewTransformer, SavedEstimator, fitted, with_state
from subcca._inference.certificate import Certificate
from subcca._input.schema import require_all
from subcca._input.split import Split
from subcca._input.views import Views
from subcca._model.project import refuse_moments, score_of
from subcca._moments.moments import Moments
from subcca._moments.scores import project
from subcca.neural import _settings as settings
from subcca.neural._arrays import checked_empty_rows, flattened, named_like
from subcca.neural._checkpoint import Checkpoint
from subcca.neural._defaults import torch_defaults
from subcca.neural._encoders import listed
from subcca.neural._fingerprints import Fingerprints
from subcca.neural._fitting import train
from subcca.neural._randomness import seeded
from subcca.neural._saving import NeuralResult, for_file, on_the_cpu, restored
from subcca.neural._sources import in_order, is_data_set, is_stream, split_rows


class NeuralGCCA(MultiViewTransformer):
    """Recover the sources that nonlinear views share, with one neural encoder for each view.

    Parameters
    ----------
    n_components : int or "auto"
        Passed to the head. "auto" searches for up to 32 sources in each view.
    views, output
        As in ``GCCA``.
    encoder : "mlp", "conv" or nn.Module, or a list or dict of them, default "mlp"
        A module is copied, must return (rows, features), and is followed by a linear layer.
    objective : {"auto", "gcca", "barlow_twins", "wmse", "infonce"} or function, default "auto"
        "auto" is "gcca", plus a share of "infonce" where narrow views have few rows.
        A function takes outputs of shape (views, rows, width) and returns a loss.
    peel : bool, default True
        Keep functions of strong sources, such as their squares, from displacing weak sources.
    device : "auto", "cpu", "cuda" or "cuda:N", default "auto"
    head : {"gcca", "filter"}, GCCA or IntersectionFilter, default "gcca"
    n_outputs : int or "auto", default "auto"
        The encoders' width. "auto" is ``n_components`` for a GCCA head, and otherwise searched for.
        With ``peel``, the head gets only the outputs that are sources.
    shapes : list or dict of tuples or None, optional
        The shape of a row of each view, where images are given as flat tables.
    hidden_width, depth, batch_norm
        Of the residual MLP, in which "conv" ends too.
    scale_inputs : bool, default True
        Whiten for "mlp"; otherwise standardize columns, or an image's channels.
    learning_rate, weight_decay, batch_size, max_steps : number or "auto"
        Of AdamW. With few rows, ``weight_decay="auto"`` may also use a ridge or input noise.
    schedule : {"decay", "constant"}, default "decay"
        "decay" warms up, lowers the rate linearly to 0, and averages the latest weights.
    early_stopping : bool, default True
        Keep the weights that were best on held-out rows, and stop once they stay best. For
        "mlp", the linear fit competes too.
    holdout : float, default 0.2
        The share of rows not trained on: half to stop on, and half for the head.
    mixed_precision : bool, default False
        Train the encoders in bfloat16.
    checkpoint : path, optional
        A file from which the same call resumes. It is deleted when the fit succeeds.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    head_ : GCCA or IntersectionFilter
        Fitted on ``encode`` of held-out rows.
    encoders_ : nn.Module
    pair_correlations_, canonical_correlations_, n_components_, rank_, ranks_, pairwise_ranks_
        The head's, where it has them. The correlations are free of the encoders' overfitting.
    n_sources_ : array of shape (n_views,)
        Only with ``peel``: how many outputs are neither noise nor functions of stronger ones.
    dominance_ratio_ : float
        The least ``t_r / t_1^2`` among pairs of views. Below 1, plain training misses sources.
    history_ : dict of arrays
        "step", "training" loss, "held_out" loss and "width" at each check.
    n_iter_, best_iter_ : int
        The steps taken, and the step whose weights were kept: 0 for the linear fit.
    device_, n_views_, view_names_, n_features_in_, feature_names_in_
    """

    head_ = fitted("_result.head")
    encoders_ = fitted("_result.features.encoders")
    device_ = fitted("encoders_.basis.device")
    history_ = fitted("_result.history")
    n_iter_ = fitted("_result.n_iter")
    best_iter_ = fitted("_result.best_iter")
    n_sources_ = fitted("_result.n_sources")
    dominance_ratio_ = property(lambda self: _dominance_ratio(self.pair_correlations_))
    n_components_ = fitted("head_.n_components_")
    dependence_ = fitted("head_.dependence_")
    rank_ = fitted("head_.rank_")
    ranks_ = fitted("head_.ranks_")
    pairwise_ranks_ = fitted("head_.pairwise_ranks_")
    eigenvalues_ = fitted("head_.eigenvalues_")
    eigengaps_ = fitted("head_.eigengaps_")

    def __init__(
        self,
        n_components: int | str,
        *,
        views: Split = None,
        encoder: Any = "mlp",
        objective: Any = "auto",
        peel: bool = True,
        device: Any = "auto",
        head: Any = "gcca",
        n_outputs: int | str = "auto",
        shapes: Any = None,
        hidden_width: int | str = "auto",
        depth: int = 3,
        batch_norm: bool = False,
        scale_inputs: bool = True,
        learning_rate: float | str = "auto",
        weight_decay: float | str = "auto",
        batch_size: int | str = "auto",
        max_steps: int | str = "auto",
        schedule: str = "decay",
        early_stopping: bool = True,
        holdout: float = 0.2,
        mixed_precision: bool = False,
        checkpoint: str | os.PathLike | None = None,
        output: str = "views",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.encoder = encoder
        self.objective = objective
        self.peel = peel
        self.device = device
        self.head = head
        self.n_outputs = n_outputs
        self.shapes = shapes
        self.hidden_width = hidden_width
        self.depth = depth
        self.batch_norm = batch_norm
        self.scale_inputs = scale_inputs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.schedule = schedule
        self.early_stopping = early_stopping
        self.holdout = holdout
        self.mixed_precision = mixed_precision
        self.checkpoint = checkpoint
        self.output = output
        self.random_state = random_state

    @classmethod
    def paper(cls, n_components: int, **changes: Any) -> Self:
        """The recipe of MV, section 6.1: its synthetic one, or with ``encoder="conv"`` its images'.

        The paper gives no sizes for its networks, so they are the defaults, as are the scaling of
        the inputs, the held-out rows and the head.
        """
        images = "conv" in listed(changes.get("encoder"))
        recipe: dict[str, Any] = {
            "objective": "gcca",
            "peel": False,
            "batch_norm": True,
            "learning_rate": 1e-4,
            "schedule": "constant",
            "batch_size": 256 if images else 1024,
            "max_steps": 40_000 if images else 100_001,
            "weight_decay": 0.0,
            "early_stopping": False,
        }
        return cls(n_components, **recipe | changes)

    def fit(self, X: Any, y: Any = None, callback: Callable | None = None) -> Self:
        """Fit on anything that ``GCCA`` takes rows from, a Dataset, a DataLoader or a sampler.

        A sampler is an iterator of batches, or a function from a count to that many new rows.
        ``callback(record, encode)`` is called at each check, with a row of ``history_`` and the
        present encoders as a function; returning True ends training. ``y`` is ignored. If the
        call fails, the model stays as it was.
        """
        settings.check(self)
        self._is_consensus()
        if not (callback is None or callable(callback)):
            raise TypeError(f"callback must be a function or None; got {callback!r}.")
        if isinstance(X, Moments):
            raise TypeError("Encoders train on rows, and Moments have none. Pass the rows.")
        device, checkpoint = settings.device(self.device), Checkpoint(self.checkpoint)
        fresh = np.random.default_rng(checks.seed(self.random_state)).integers(2**63)
        seed = checkpoint.remember("seed", int(fresh))
        if isinstance(self.random_state, Integral):
            checkpoint.require_same(random_state=int(self.random_state))
        head = settings.head(self, seed)
        widths = settings.widths(self, head)
        with torch_defaults(), seeded(seed, device), blas_for(0):
            rows = split_rows(X, self.views, self.holdout, widths.first + 2, seed)
            fingerprints = Fingerprints.of(rows)
            checkpoint.require_same(rows=fingerprints.digest if rows.in_memory else rows.n_training)
            trained = train(self, rows, widths, device, seed, checkpoint, callback)
            encoded = trained.features(rows.head)
        head.fit(named_like(encoded, rows.schema.layout))
        for warning in trained.warnings:
            warnings.warn(warning, stacklevel=2)
        self._state = NeuralResult(rows.schema, head, fingerprints, *trained[:-1])
        checkpoint.finish()
        return self

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Fit, then transform the same rows."""
        _refuse_sampler(X)
        return self.fit(X, y, **options).transform(X)

    def encode(self, X: Any) -> list[Any]:
        """The frozen encoders' outputs, which the head takes: one array, or None, for each view."""
        return self._read(X).blocks

    def transform(self, X: Any) -> Any:
        """Each view's scores, in the form that X has, as in ``GCCA``.

        A Dataset or DataLoader gives the form of its items. A loader's shuffling is ignored.
        """
        output = self._output(self._result)
        with torch_defaults():
            form = next(self._flat_batches(X))
        views = self._read(X)
        return output.scores_like(form, views, self._project(views))

    def score(self, X: Any, y: Any = None) -> float:
        """The sum over components of the signed squared correlation on X, averaged over pairs."""
        views = self._read(X)
        return score_of(views, self._project(views))

    def certify(self, X: Any, level: float = 0.95, **options: Any) -> Certificate:
        """Bound the head's error for the frozen encoders, on rows that they were not trained on.

        As in MV's Theorem 5.3, the truth is the head fitted on the whole population of these
        encoders' outputs. The encoders' own error is not covered. ``options`` are as in ``GCCA``.
        """
        fingerprints, matches, n = self._result.fingerprints, 0, 0
        with torch_defaults():
            for batch in self._batches(X):
                require_all(batch, "Error bars need every view.")
                matches, n = matches + fingerprints.matches(batch), n + len(batch)
        if fingerprints.suspects(matches, n):
            raise ValueError(
                "The encoders were trained on some of these rows, which would flatter them. "
                "Set rows aside before fit, and certify with those."
            )
        found = self.head_.certify(self._read(X), level, **options)
        notes = [note for note in found.notes if "Try fewer" not in note]
        if (found.angles == 0).any():
            notes.append("A head that keeps all outputs has no error of its own, whatever theirs.")
        return replace(found, notes=(_ABOUT_THE_HEAD, _ABOUT_THE_ROWS, *notes))

    def _for_file(self, sensitive: bool) -> tuple[dict[str, Any], Any]:
        return for_file(self.get_params(deep=False), self._result, sensitive)

    def __getstate__(self) -> dict[str, Any]:
        """With every module on the CPU, so that a pickle opens on any machine."""
        return on_the_cpu(dict(super().__getstate__()))

    def _flat_batches(self, X: Any) -> Iterator[Any]:
        _refuse_sampler(X)
        layout, shapes = self._result.schema.layout, self._result.features.shapes
        for batch in in_order(X) if is_data_set(X) else [X]:
            flat, given = flattened(batch)
            for name, shape in given.items():
                fitted = dict(zip(layout.names, shapes)) | dict(enumerate(shapes))
                if len(wanted := fitted.get(name, shape)) > 1 and wanted != shape:
                    raise ValueError(
                        f"A row of view {name!r} has shape {shape}, but the model was fitted on "
                        f"{wanted}. Resize the images, or reorder their axes."
                    )
            yield flat

    def _batches(self, X: Any) -> Iterator[Views]:
        refuse_moments(X)
        return (self._result.schema.read(batch, "NeuralGCCA") for batch in self._flat_batches(X))

    @torch_defaults()
    def _read(self, X: Any) -> Views:
        """The encoded rows."""
        result, parts = self._result, []
        for batch in self._batches(X):
            checked_empty_rows(batch)
            parts.append(result.features(batch))
        blocks = [None if view[0] is None else np.vstack(view) for view in zip(*parts)]
        encoded = named_like(blocks, result.schema.layout)
        encoded.index = batch.index
        return encoded

    def _project(self, views: Views) -> list[Any]:
        return project(views, self.head_.means_, self.head_.weights_)


_ABOUT_THE_HEAD = (
    "This bounds the linear head's error for the frozen encoders, not their distance from the "
    "true sources."
)
_ABOUT_THE_ROWS = "It holds only if the encoders were not trained on these rows, in any form."


def _refuse_sampler(X: Any) -> None:
    if is_stream(X):
        raise TypeError("A sampler may never end. Pass a batch of its rows, or a Dataset.")


def _dominance_ratio(pair_correlations: Array) -> float:
    pairs = np.abs([pair_correlations[p] for p in combinations(range(len(pair_correlations)), 2)])
    ratios = [bounds.dominance_ratio(pair.clip(max=1)) for pair in pairs if pair.any()]
    return float(min(ratios, default=np.nan))


def restore(saved: SavedEstimator, encoder: Any) -> NeuralGCCA:
    model = NeuralGCCA(**saved.params).set_output(transform=saved.container)
    return with_state(model, restored(model, saved.state, encoder))
