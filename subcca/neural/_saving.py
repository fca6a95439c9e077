"""A neural model as plain values, and its networks built again from them."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from subcca._base.kernels import Array
from subcca._estimators.linear import LinearEstimator, result_of
from subcca._estimators.transformer import to_saved
from subcca._input.schema import Schema
from subcca._input.views import Views
from subcca._spectral.components import Components
from subcca.neural import _settings as settings
from subcca.neural._defaults import torch_defaults
from subcca.neural._encoders import Architecture, Encoders, listed
from subcca.neural._feed import Feed
from subcca.neural._fingerprints import Fingerprints
from subcca.neural._fitting import Features
from subcca.neural._randomness import own_generator, seeded
from subcca.neural._scaling import Scaler

_OWN = "(your own, which a file cannot hold)"
_CPU = torch.device("cpu")
# A file's keys for the fields of these, in their order.
_FINGERPRINTS = ("hashes", "coverage", "chance", "doubles")
_DESIGN = ("kinds", "hidden_width", "depth", "batch_norm")
_SCALER = ("shift", "gain", "shape", "axes")


@dataclass(frozen=True)
class NeuralResult:
    """A fitted neural model's whole state."""

    schema: Schema
    head: LinearEstimator
    fingerprints: Fingerprints
    features: Features
    history: dict[str, Array]
    n_iter: int
    best_iter: int
    n_sources: Array | None

    @property
    def components(self) -> Components:
        return result_of(self.head).components


def for_file(
    params: dict[str, Any], result: NeuralResult, sensitive: bool
) -> tuple[dict[str, Any], Any]:
    """The parameters and the state, as plain values."""
    features, encoders = result.features, result.features.encoders
    params = params | {
        "encoder": _OWN if None in encoders.design.kinds else params["encoder"],
        "objective": _OWN if callable(params["objective"]) else params["objective"],
        "device": str(params["device"]),
        "checkpoint": params["checkpoint"] and str(params["checkpoint"]),
    }
    weights = {
        name: value.numpy(force=True) if isinstance(value, Tensor) else value
        for name, value in encoders.state_dict().items()
    }
    return params, {
        "schema": result.schema,
        "head": to_saved(result.head, sensitive),
        "fingerprints": dict(zip(_FINGERPRINTS, vars(result.fingerprints).values(), strict=True)),
        "design": dict(zip(_DESIGN, encoders.design, strict=True)),
        "weights": weights,
        "scalers": [
            dict(zip(_SCALER, vars(s).values(), strict=True)) for s in features.feed.scalers
        ],
        "counts": features.counts,
        "shapes": features.shapes,
        "history": result.history,
        "n_iter": result.n_iter,
        "best_iter": result.best_iter,
        "n_sources": result.n_sources,
    }


def on_the_cpu(state: dict[str, Any]) -> dict[str, Any]:
    """A model's attributes, with copies in place of any modules that are on another device."""
    if all(tensor.is_cpu for tensor in _tensors(_modules(state))):
        return state
    names = state.keys() & {"encoder", "_state"}
    moved = copy.deepcopy({name: state[name] for name in names})  # together, to keep what is shared
    _modules(moved).cpu()
    return state | moved


def _modules(state: dict[str, Any]) -> nn.Module:
    found = (
        *listed(state["encoder"]),
        (result := state.get("_state")) and result.features.encoders,
    )
    return nn.ModuleList(module for module in found if isinstance(module, nn.Module))


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


@torch_defaults()
def restored(model: Any, state: dict[str, Any], encoder: Any) -> NeuralResult:
    """Build the networks of an unfitted model that has a file's parameters."""
    design, layout = Architecture(*itemgetter(*_DESIGN)(state["design"])), state["schema"].layout
    if None in design.kinds:
        if encoder is None:
            raise ValueError(
                "This model has torch modules of your own, and a file holds only their weights. "
                "Call load(path, encoder=...), with the encoder that it was fitted with."
            )
        model.encoder = encoder
        design = design._replace(kinds=settings.kinds(model, layout))
    feed = Feed([Scaler(*itemgetter(*_SCALER)(scaler)) for scaler in state["scalers"]])
    weights = {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in state["weights"].items()
    }
    example = feed.on(torch.empty(0).float())(Views([np.zeros((2, p)) for p in layout.widths]))
    # Only a lazy module draws from the global generator, and so must wait for any fit.
    draws = any(map(nn.parameter.is_lazy, _tensors(_modules(vars(model)))))
    with seeded(0, _CPU) if draws else nullcontext():
        encoders = Encoders(design, example, weights["basis"].shape[1], layout, own_generator(0))
    _fill(encoders.to(_CPU, weights["basis"].dtype), weights)
    features = Features(feed, encoders, state["counts"], state["shapes"])
    fingerprints = Fingerprints(*itemgetter(*_FINGERPRINTS)(state["fingerprints"]))
    training = itemgetter("history", "n_iter", "best_iter", "n_sources")(state)
    return NeuralResult(state["schema"], state["head"], fingerprints, features, *training)


def _fill(encoders: nn.Module, weights: dict[str, Any]) -> None:
    try:
        encoders.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"The saved weights do not fit this encoder. Give the one that was fitted. {error}"
        ) from error
