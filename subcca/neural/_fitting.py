"""From rows to frozen encoders: scale, build, train, and keep the outputs that are sources."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._input.blocks import dense
from subcca._input.layout import Layout
from subcca._input.views import Views
from subcca.neural import _settings as settings
from subcca.neural._arrays import Shape, flattened
from subcca.neural._checkpoint import Checkpoint
from subcca.neural._defaults import torch_defaults
from subcca.neural._encoders import Encoders, Kind
from subcca.neural._feed import Feed
from subcca.neural._peeling import peel
from subcca.neural._randomness import own_generator, reseed
from subcca.neural._scaling import Scaler
from subcca.neural._sources import TrainingRows
from subcca.neural._training import JUDGED_MODES, Trainer

_JUDGED_ROWS = 8192


@dataclass(frozen=True)
class Features:
    """The frozen encoders, as a function from rows to the first ``counts`` outputs of each view."""

    feed: Feed
    encoders: Encoders
    counts: list[int]
    shapes: list[Shape]

    def __call__(self, views: Views) -> list[Any]:
        outputs = self.feed.encode(self.encoders, views).numpy()
        return [
            None if block is None else values[:, :count]
            for block, values, count in zip(views.blocks, outputs, self.counts)
        ]


class Trained(NamedTuple):
    features: Features
    history: dict[str, Array]
    n_iter: int
    best_iter: int
    n_sources: Array | None
    warnings: list[Warning]


def train(
    model: Any,
    rows: TrainingRows,
    widths: settings.Widths,
    device: torch.device,
    seed: int,
    checkpoint: Checkpoint,
    callback: Callable | None,
) -> Trained:
    layout = rows.schema.layout
    kinds = settings.kinds(model, layout)
    shapes = settings.shapes(model, rows, kinds)
    recipe = settings.recipe(model, rows, kinds, widths, seed)
    checkpoint.require_same(columns=repr((layout, shapes)), **_description(model))
    if checkpoint.path:
        checkpoint.require_same(modules=[_digest(kind) for kind in kinds])
    feed = Feed(_scalers(rows, shapes, kinds, bool(model.scale_inputs), checkpoint))
    reseed(seed, 0, device)  # reading a data set has drawn numbers, and reading arrays has not
    example = feed.on(torch.empty(0, dtype=torch.float32, device=device))(rows.sample[:2])
    design = settings.architecture(model, kinds, layout, widths.most)
    encoders = Encoders(design, example, widths.most, layout, own_generator(seed))
    trainer = Trainer(encoders.to(device, torch.float32), recipe, feed, rows)

    def report(record: dict[str, float], encode: Callable[[Views], torch.Tensor]) -> Any:
        @torch_defaults()
        def encode_any(X: Any) -> list[Any]:
            return list(encode(rows.schema.read(flattened(X)[0], "NeuralGCCA")).numpy())

        answer = callback and callback(dict(record), encode_any)
        return isinstance(answer, bool | np.bool_) and bool(answer)  # not whatever a logger returns

    encoders, at = trainer.run(checkpoint, report), trainer.at
    encoders.zero_grad()
    history = {name: np.array([row[name] for row in at.history]) for name in at.history[0]}
    counts, n_sources, raised = [encoders.width] * len(kinds), None, []
    if recipe.peel:
        found = peel(feed.encode(encoders, rows.sample[:_JUDGED_ROWS]), JUDGED_MODES)
        encoders.select(found.sources_first(), encoders.width)
        k = checks.count_or_auto("n_components", model.n_components) or 1
        counts = [max(count, k) for count in found.counts]
        raised = _warnings(layout, found.counts, k, widths)
        n_sources = np.array(found.counts)
    if all(kind == "mlp" for kind in kinds):
        encoders.double()  # cheap here, and then not even rounding depends on a row's batch
    if at.ran_dry:
        message = (
            f"The sampler ended after {at.step} of {recipe.max_steps} steps, and is read only "
            "once. Pass the rows as arrays or an indexable Dataset, or lower max_steps."
        )
        raised.append(ConvergenceWarning(message))
    features = Features(feed, encoders, counts, shapes)
    return Trained(features, history, at.step, at.best_step, n_sources, raised)


def _description(model: Any) -> dict[str, str]:
    """The parameters that a resumed run must share, without addresses in memory."""
    free = ("checkpoint", "device", "output", "random_state")
    given = model.get_params(deep=False).items()
    return {name: re.sub(r" at 0x\w+", "", repr(v)) for name, v in given if name not in free}


def _digest(kind: Kind) -> int:
    """Of the weights that a user's module starts from."""
    tensors = () if isinstance(kind, str) else (*kind.parameters(), *kind.buffers())
    ready = [t.detach().cpu() for t in tensors if not torch.nn.parameter.is_lazy(t)]
    return sum(zlib.crc32(tensor.float().numpy().tobytes()) for tensor in ready)


def _scalers(
    rows: TrainingRows, shapes: list[Shape], kinds: list[Kind], scale: bool, checkpoint: Checkpoint
) -> list[Scaler]:
    scalers = []
    for i, (block, shape, kind) in enumerate(zip(rows.sample.blocks, shapes, kinds)):
        if np.array_equal(dense(block.min(axis=0)), dense(block.max(axis=0))):
            raise ValueError(
                f"{rows.schema.layout.column(i, 0)} is constant in the training rows, like every "
                "column there, so that view can share nothing. Leave the view out."
            )
        scaler = Scaler.of(block, shape, kind, scale, rows.n_training or 10**9)
        # A sampler may start with other rows when it resumes.
        kept = checkpoint.remember(f"scaler {i}", [*map(torch.tensor, (scaler.shift, scaler.gain))])
        if checkpoint.state:
            moved = np.abs(scaler.shift - kept[0].numpy()) > np.std(dense(block), axis=0) / 4
            if moved.mean() > 0.5:
                raise checkpoint.refusal("belongs to a run that differs in rows")
        scalers.append(replace(scaler, shift=kept[0].numpy(), gain=kept[1].numpy()))
    return scalers


def _warnings(layout: Layout, counts: list[int], k: int, widths: settings.Widths) -> list[Warning]:
    messages = []
    if 0 < min(counts) < k or (k > 1 and not min(counts)):
        messages.append(
            f"Only {min(counts)} of the {k} components of {layout.view(int(np.argmin(counts)))} "
            "are sources. The others are noise or functions of those (see n_sources_). Ask for "
            "fewer components or, if the rows fall into classes, for peel=False."
        )
    if widths.fewest < widths.first and max(counts) >= widths.most:
        messages.append(
            f"All {widths.most} outputs of {layout.view(int(np.argmax(counts)))} are sources, so "
            "there may be more, and the ranks may be wrong. Raise n_outputs."
        )
    return [UserWarning(message) for message in messages]
