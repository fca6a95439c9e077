"""A neural model as plain values, and its networks built again from them."""

import copy
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from subcca._views.container import Views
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


def saved_state(state: dict[str, Any]) -> dict[str, Any]:
    features, encoders = state.pop("_features"), state.pop("encoders_")
    weights = {
        name: value.numpy(force=True) if isinstance(value, Tensor) else value
        for name, value in encoders.state_dict().items()
    }
    return state | {
        "encoder": _OWN if None in encoders.design.kinds else state["encoder"],
        "objective": _OWN if callable(state["objective"]) else state["objective"],
        "device": str(state["device"]),
        "checkpoint": state["checkpoint"] and str(state["checkpoint"]),
        "_fingerprints": vars(state["_fingerprints"]),
        "_networks": {
            "design": encoders.design._asdict(),
            "weights": weights,
            "scalers": [vars(scaler) for scaler in features.feed.scalers],
            "counts": features.counts,
            "shapes": features.shapes,
        },
    }


def on_the_cpu(state: dict[str, Any]) -> dict[str, Any]:
    """A model's attributes, with copies in place of any modules that are on another device."""
    if all(tensor.is_cpu for tensor in _tensors(_modules(state))):
        return state
    names = state.keys() & {"encoder", "encoders_", "_features"}
    moved = copy.deepcopy({name: state[name] for name in names})  # together, to keep what is shared
    _modules(moved).cpu()
    return state | moved


def _modules(state: dict[str, Any]) -> nn.Module:
    found = (*listed(state["encoder"]), state.get("encoders_"))
    return nn.ModuleList(module for module in found if isinstance(module, nn.Module))


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


@torch_defaults()
def restore(model: Any, state: dict[str, Any], encoder: Any) -> Any:
    """Fill a blank model."""
    networks = state.pop("_networks")
    vars(model).update(state, _fingerprints=Fingerprints(**state["_fingerprints"]))
    design, layout = Architecture(**networks["design"]), model._schema.layout
    if None in design.kinds:
        if encoder is None:
            raise ValueError(
                "This model has torch modules of your own, and a file holds only their weights. "
                "Call load(path, encoder=...), with the encoder that it was fitted with."
            )
        model.encoder = encoder
        design = design._replace(kinds=settings.kinds(model, layout))
    feed = Feed([Scaler(**scaler) for scaler in networks["scalers"]])
    weights = {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in networks["weights"].items()
    }
    example = feed.scaled(Views([np.zeros((2, p)) for p in layout.widths]), torch.empty(0).float())
    # Only a lazy module draws from the global generator, and so must wait for any fit.
    draws = any(map(nn.parameter.is_lazy, _tensors(_modules(vars(model)))))
    with seeded(0, _CPU) if draws else nullcontext():
        encoders = Encoders(design, example, weights["basis"].shape[1], layout, own_generator(0))
    _fill(encoders.to(_CPU, weights["basis"].dtype), weights)
    model._features = Features(feed, encoders, networks["counts"], networks["shapes"])
    model.encoders_ = encoders
    return model


def _fill(encoders: nn.Module, weights: dict[str, Any]) -> None:
    try:
        encoders.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"The saved weights do not fit this encoder. Give the one that was fitted. {error}"
        ) from error
