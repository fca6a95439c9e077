"""Check ``NeuralGCCA``'s parameters, and replace each "auto" by a value that suits the data."""

import copy
import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from torch import nn

from subcca._base import checks
from subcca._estimators.gcca import GCCA
from subcca._estimators.intersection import IntersectionFilter
from subcca._estimators.linear import LinearEstimator, settings_of
from subcca._input.layout import Layout, by_label
from subcca.neural._arrays import Shape
from subcca.neural._encoders import Architecture, Kind
from subcca.neural._losses import LOSSES, Loss, blended_loss
from subcca.neural._scaling import are_few
from subcca.neural._sources import TrainingRows
from subcca.neural._training import Recipe

_HEADS: dict[str, type[LinearEstimator]] = {"gcca": GCCA, "filter": IntersectionFilter}
_FIRST_WIDTH, _LAST_WIDTH, _MOST_OUTPUTS = 8, 32, 256
_FEW_ROWS, _FEW_COLUMNS = 20_000, 16
_INPUT_NOISE = 0.3
_SWITCHES = ("peel", "batch_norm", "scale_inputs", "early_stopping", "mixed_precision")


class Widths(NamedTuple):
    """The encoders' numbers of outputs."""

    fewest: int
    first: int
    most: int


def check(model: Any) -> None:
    """Whatever can be checked without the data."""
    for name in ("n_components", "n_outputs", "hidden_width", "batch_size", "max_steps"):
        checks.count_or_auto(name, getattr(model, name))
    for name in _SWITCHES:
        if not isinstance(value := getattr(model, name), bool | np.bool_):
            raise ValueError(f"{name} must be True or False; got {value!r}.")
    for name in ("learning_rate", "weight_decay"):
        if not checks.is_auto(value := getattr(model, name)):
            checks.number(
                f"{name}, unless 'auto',",
                value,
                0,
                1e9,
                ends="()" if name == "learning_rate" else "[]",
            )
    checks.count("depth", model.depth)
    checks.number("holdout", model.holdout, 0, 1, ends="()")
    checks.choice("schedule", model.schedule, ("decay", "constant"))
    if not callable(model.objective):
        checks.choice("objective, unless it is a function,", model.objective, ["auto", *LOSSES])
    elif isinstance(model.objective, nn.Module):
        raise TypeError("objective must be a function of all views' outputs, and not a module.")
    if not isinstance(model.checkpoint, str | os.PathLike | None):
        raise ValueError(f"checkpoint must be a file's path or None; got {model.checkpoint!r}.")


def head(model: Any, seed: int) -> LinearEstimator:
    if isinstance(model.head, LinearEstimator):
        if model.head.n_components not in ("auto", model.n_components):
            raise ValueError("The head takes NeuralGCCA's n_components. Leave its own at 'auto'.")
        found = clone(model.head)
    else:
        name = checks.choice("head, unless it is an estimator,", model.head, list(_HEADS))
        found = _HEADS[name]().set_params(random_state=seed)
    found.set_params(n_components=model.n_components, views=None, output="views")
    settings_of(found)  # which checks them before the training
    return found.set_output(transform="default")


def device(name: Any) -> torch.device:
    if checks.is_auto(name):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        found = torch.device(name)
    except (RuntimeError, TypeError):
        found = None
    if found is None or found.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {name!r}.")
    if found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"torch sees no device {name!r} here. Use device='auto'.")
    return found


def widths(model: Any, head: LinearEstimator) -> Widths:
    """A filter, like an automatic rank, needs an output for every source that a view has."""
    k = checks.count_or_auto("n_components", model.n_components)
    given = checks.count_or_auto("n_outputs", model.n_outputs)
    if given and given < (k or 0):
        raise ValueError(f"n_outputs={given} cannot give {k} components. Leave it at 'auto'.")
    if max(given or 0, k or 0) > _MOST_OUTPUTS:
        raise ValueError(f"Encoders have at most {_MOST_OUTPUTS} outputs. Ask for fewer.")
    if fixed := given or (k if isinstance(head, GCCA) else None):
        return Widths(fixed, fixed, fixed)
    first = max(_FIRST_WIDTH, 2 * (k or 0))
    return Widths(k or 1, first, max(first, _LAST_WIDTH) if model.peel else first)


def kinds(model: Any, layout: Layout) -> list[Kind]:
    given = model.encoder
    if isinstance(given, str | nn.Module) and not isinstance(given, nn.ModuleList | nn.ModuleDict):
        given = [copy.deepcopy(given) for _ in layout.names]
    return [
        kind
        if isinstance(kind, nn.Module)
        else checks.choice("encoder, unless it is an nn.Module,", kind, ("mlp", "conv"))
        for kind in _for_each_view("encoder", given, layout)
    ]


def shapes(model: Any, rows: TrainingRows, kinds: list[Kind]) -> list[Shape]:
    """The shape of one row in each view."""
    layout = rows.schema.layout
    declared = [None] * len(kinds) if model.shapes is None else model.shapes
    found = []
    for i, shape in enumerate(_for_each_view("shapes", declared, layout)):
        width = layout.widths[i]
        shape = rows.shapes.get(layout.names[i], (width,)) if shape is None else shape
        shape = tuple(checks.count("Each entry of shapes", n) for n in np.atleast_1d(shape))
        if math.prod(shape) != width:
            raise ValueError(f"{layout.view(i)} has {width} columns, which is not {shape}.")
        if kinds[i] == "conv" and len(shape) not in (2, 3):
            raise ValueError(
                f"'conv' takes images, but a row of {layout.view(i)} has shape {shape}. Give "
                "shapes=, or one encoder for each view, such as encoder=['conv', 'mlp']."
            )
        found.append(shape)
    return found


def architecture(model: Any, kinds: list[Kind], layout: Layout, outputs: int) -> Architecture:
    inputs = max(layout.widths)
    hidden = _chosen(model.hidden_width, max(64 if inputs <= _FEW_COLUMNS else 128, 2 * outputs))
    return Architecture(kinds, hidden, int(model.depth), bool(model.batch_norm))


def recipe(model: Any, rows: TrainingRows, kinds: list[Kind], outputs: Widths, seed: int) -> Recipe:
    n, columns = rows.n_training or math.inf, rows.schema.layout.widths
    plain = all(kind == "mlp" for kind in kinds)
    small = plain and n <= _FEW_ROWS and max(columns) <= _FEW_COLUMNS and model.scale_inputs
    blends = small and model.peel and checks.is_auto(model.objective)
    noisy = [plain and model.scale_inputs and are_few(n, width) for width in columns]
    usual = _blended(n, len(kinds)) if blends else _usual(n, kinds, any(noisy))
    size = _chosen(model.batch_size, max(usual.batch_size, 8 * outputs.first))
    if size < 2 * outputs.most + 2:
        raise ValueError(
            f"batch_size={size} is too small to correlate {outputs.most} outputs. "
            f"Give at least {2 * outputs.most + 2}, or 'auto'."
        )
    objective = usual.objective if checks.is_auto(model.objective) else model.objective
    return Recipe(
        objective=objective if callable(objective) else LOSSES[objective],
        peel=bool(model.peel),
        first_width=outputs.first,
        fewest_outputs=outputs.fewest,
        learning_rate=_chosen(model.learning_rate, usual.learning_rate),
        decays=model.schedule == "decay",
        weight_decay=_chosen(model.weight_decay, usual.weight_decay),
        ridge=usual.ridge if checks.is_auto(model.weight_decay) else 0.0,
        input_noise=[_INPUT_NOISE * (on and checks.is_auto(model.weight_decay)) for on in noisy],
        batch_size=int(min(size, n)),
        max_steps=_chosen(model.max_steps, usual.max_steps),
        early_stopping=bool(model.early_stopping),
        mixed_precision=bool(model.mixed_precision),
        seed=seed,
    )


class _Automatic(NamedTuple):
    objective: Loss
    learning_rate: float
    weight_decay: float
    ridge: float
    batch_size: int
    max_steps: int


def _usual(n: float, kinds: list[Kind], noisy: bool) -> _Automatic:
    plain = all(kind == "mlp" for kind in kinds)
    own = any(isinstance(kind, nn.Module) for kind in kinds)
    return _Automatic(
        objective=LOSSES["gcca"],
        learning_rate=1e-2 if plain else 1e-3 if own else 3e-3,
        weight_decay=0.0 if own else min(2000 / n, 3.0),
        ridge=0.0,
        batch_size=int(np.clip(3 * math.sqrt(n), 128, 512 if plain else 256)),
        max_steps=int(np.clip((6.6 if noisy else 3.3) * n**0.6, 200, 10_000)),
    )


def _blended(n: float, n_views: int) -> _Automatic:
    """InfoNCE is biased for skewed sources, so its share fades as the rows grow.

    It also fixes the outputs' scale, without which a ridge would shrink the weights for nothing.
    """
    contrast = min(1600 / n, 4.0)
    return _Automatic(
        objective=partial(blended_loss, contrast=contrast),
        learning_rate=3e-2,
        weight_decay=0.0,
        ridge=6 * (n_views - 1) * (contrast + 0.35) / n,
        batch_size=int(max(2 * math.sqrt(n), 128)),
        max_steps=int(np.clip(25 * math.sqrt(n), 200, 1600)),
    )


def _chosen(value: Any, automatic: Any) -> Any:
    return automatic if checks.is_auto(value) else type(automatic)(value)


def _for_each_view(name: str, given: Any, layout: Layout) -> list[Any]:
    if isinstance(given, Mapping | nn.ModuleDict):
        return by_label(given, layout.names, name, "view")
    if not isinstance(given, list | tuple | nn.ModuleList) or len(given) != len(layout.names):
        raise ValueError(
            f"{name} needs a list or dict with an entry for each of the {len(layout.names)} views; "
            f"got {given!r:.80}."
        )
    return list(given)
