"""The training loop: Adam, averaged weights, early stopping, and the search for a width."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from subcca._base.progress import report, reporting
from subcca._input.views import Views
from subcca.neural._checkpoint import Checkpoint
from subcca.neural._encoders import Encoders
from subcca.neural._feed import Feed
from subcca.neural._linear import linear_like
from subcca.neural._losses import Loss, gcca_loss
from subcca.neural._peeling import Penalty, are_skewed, peel
from subcca.neural._randomness import reseed
from subcca.neural._sources import TrainingRows

_PEELED_ROWS = 4096
_STOPPING_BATCH = 2048
_SETTLED = 0.6  # of the steps
_TOLERANCE = 0.015  # of the best held-out loss
# Judging what is a source takes more modes than were penalized, or the next ones would pass.
JUDGED_MODES = 160
# Outputs that have grown by this factor have left the range in which Adam's steps mean anything.
_EXPLODED = 1e6

Callback = Callable[[dict[str, float], Callable[[Views], Tensor]], bool | None]


class DivergenceError(RuntimeError):
    """Training went wrong, so there is no model to return."""


class Recipe(NamedTuple):
    objective: Loss
    peel: bool
    first_width: int
    fewest_outputs: int  # below first_width, the width is searched for
    learning_rate: float
    decays: bool
    weight_decay: float
    ridge: float  # the loss gains half of this times the squared weights
    input_noise: list[float]  # its standard deviation, for each view
    batch_size: int
    max_steps: int
    early_stopping: bool
    mixed_precision: bool
    seed: int


@dataclass
class Progress:
    """What a run needs to resume, beside its weights and Adam's state."""

    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Any] = field(default_factory=dict)
    resize_at: int | None = None
    first_size: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    ran_dry: bool = False
    uses_stopping_rows: bool = False
    peeled: Tensor | None = None  # outputs whose order is kept to the end


class Trainer:
    """Trains ``encoders`` in place. The weights that count are a running average of them."""

    def __init__(self, encoders: Encoders, recipe: Recipe, feed: Feed, rows: TrainingRows) -> None:
        self.live, self.recipe, self.feed, self.rows = encoders, recipe, feed, rows
        encoders.width = recipe.first_width
        self.device = encoders.basis.device
        self.sample = rows.sample[:_PEELED_ROWS]
        self.averaged = copy.deepcopy(encoders) if recipe.decays else encoders
        self.optimizer = torch.optim.AdamW(
            [p for p in encoders.parameters() if p.requires_grad and p.numel()],
            betas=(0.9, 0.99 if recipe.decays else 0.999),
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.weights: list[Any] = [
            p for name, p in encoders.named_parameters() if name.endswith("weight") and p.ndim > 1
        ]
        self.kept: Penalty | None = None  # made from ``at.peeled``
        searches = recipe.peel and recipe.fewest_outputs < recipe.first_width
        self.at = Progress(resize_at=recipe.max_steps // 5 if searches else None)

    def run(self, checkpoint: Checkpoint, callback: Callback | None) -> Encoders:
        recipe = self.recipe
        if checkpoint.state:
            self._restore(checkpoint.state["training"])
        else:
            self.at.first_size = self._size(self.feed.encode(self.live, self.sample))
        at, batches = self.at, self._batches()
        stage = "training"
        with reporting("NeuralGCCA"):
            while not self._is_done():
                if self._can_use_stopping_rows():
                    if linear := self._better_linear_fit():
                        return linear
                    at.uses_stopping_rows = True
                    batches = self._batches()
                loss = self._train_until_next_check(batches, stage)
                record = self._check(loss)
                stage = f"held-out loss {record['held_out']:.4f}"
                checkpoint.save(self._state())
                if callback and callback(record, lambda x: self.feed.encode(self.averaged, x)):
                    break
        if at.uses_stopping_rows or not recipe.early_stopping:
            at.best_step = at.step
            return self.averaged
        self.averaged.load_state_dict(at.best_weights)
        return self._better_linear_fit() or self.averaged

    def _batches(self) -> Iterator[list[Tensor]]:
        recipe, at = self.recipe, self.at
        rows = self.rows.with_stopping(recipe.seed) if at.uses_stopping_rows else self.rows
        return self.feed.batches(rows, recipe.batch_size, recipe.seed, at.step, self.live.basis)

    def _can_use_stopping_rows(self) -> bool:
        """Once they have settled the width and seen no overfitting, they are worth more as data."""
        recipe, at = self.recipe, self.at
        is_settled = at.resize_at is None and at.step >= _SETTLED * recipe.max_steps
        return is_settled and not at.uses_stopping_rows and self._ridge_suffices()

    def _ridge_suffices(self) -> bool:
        """Whether there is one, and the held-out loss has not risen by more than noise."""
        at = self.at
        is_worse = at.history[-1]["held_out"] > at.best_loss + _TOLERANCE * abs(at.best_loss)
        return bool(self.recipe.ridge) and not is_worse

    def _better_linear_fit(self) -> Encoders | None:
        """The linear fit, unless some check has clearly beaten it. It counts as step 0."""
        if not self.recipe.early_stopping:
            return None
        feed, sample, stopping = self.feed, self.rows.sample, self.rows.stopping
        linear = linear_like(self.averaged, feed, [sample])
        # The best of many checks is lucky by about this much.
        bar = self.at.best_loss + abs(self.at.best_loss) / len(stopping)
        if linear and self._held_out_loss(feed.encode(linear, stopping), True) < bar:
            self.at.best_step = 0
            return linear_like(self.averaged, feed, [sample, stopping]) or linear
        return None

    def _is_done(self) -> bool:
        recipe, at, steps = self.recipe, self.at, self.recipe.max_steps
        stalled = at.step - at.best_step > max(steps // 5, at.best_step // 2, 100)
        stops = stalled and recipe.early_stopping and not self._ridge_suffices()
        return at.ran_dry or at.step >= steps or stops

    def _train_until_next_check(self, batches: Iterator[list[Tensor]], stage: str) -> float:
        """Checks are frequent at first, because few rows are overfitted within tens of steps."""
        recipe, at = self.recipe, self.at
        gap = max(min(at.step // 2, max(recipe.max_steps // 20, 50), 500), 15)
        gap, penalty = min(gap, recipe.max_steps - at.step), self._penalty()
        reseed(recipe.seed, at.step + 1, self.device)  # so that a resumed run draws the same
        self.live.train()
        pairs = list(zip(*map(_float_tensors, (self.averaged, self.live))))
        losses = []
        for batch in islice(batches, gap):
            losses.append(self.step(batch, penalty))
            if recipe.decays:
                share = max(10 / (at.step + 9), 1 / 200)
                for averaged, live in pairs:
                    averaged.lerp_(live, share)
            report(stage, at.step, recipe.max_steps)
        at.ran_dry = len(losses) < gap
        if not at.step:
            raise ValueError("The sampler ended before one batch was full. Lower batch_size.")
        return float(torch.stack(losses).mean()) if losses else at.history[-1]["training"]

    def _penalty(self) -> Penalty | None:
        """Mixtures of skewed sources look like functions of each other, and each new order mixes
        them by its sampling error. So one order serves the second half, and training unmixes them.
        """
        recipe, at = self.recipe, self.at
        if not recipe.peel or at.step < 30:  # before that, the outputs are mostly linear
            return None
        if at.peeled is None:
            found = peel(outputs := self.feed.encode(self.live, self.sample))
            if at.step < recipe.max_steps // 2 or not are_skewed(outputs, found):
                return Penalty(found, recipe.batch_size, self.device)
            at.peeled, at.best_loss = self.feed.encode(self.live, self.rows.sample), math.inf
        self.kept = self.kept or Penalty(peel(at.peeled), recipe.batch_size, self.device, True)
        return self.kept

    def step(self, batch: list[Tensor], penalty: Penalty | None) -> Tensor:
        """One step of Adam, which never waits for the device."""
        recipe, step = self.recipe, self.at.step
        ramp = min((step + 1) / 20, 1 - step / recipe.max_steps) if recipe.decays else 1
        self.optimizer.param_groups[0]["lr"] = recipe.learning_rate * ramp
        batch = [
            rows.add(torch.randn_like(rows), alpha=size) if size else rows
            for rows, size in zip(batch, recipe.input_noise)
        ]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=recipe.mixed_precision):
            outputs = self.live(batch)
        loss = recipe.objective(outputs)
        if not isinstance(loss, Tensor) or loss.ndim:
            raise TypeError(f"objective must return a tensor of one number; got {loss!r:.60}.")
        self.optimizer.zero_grad()
        (loss + penalty(outputs) if penalty else loss).backward()
        if recipe.ridge:
            for weight in self.weights:
                weight.grad.add_(weight.detach(), alpha=recipe.ridge)
        self.optimizer.step()
        self.at.step += 1
        return loss.detach()

    def _check(self, training_loss: float) -> dict[str, float]:
        at = self.at
        outputs = self.feed.encode(self.averaged, self.rows.stopping)
        size = self._size(outputs)
        if not (math.isfinite(training_loss) and size <= _EXPLODED * max(at.first_size, 1)):
            raise DivergenceError(
                f"Training diverged by step {at.step}: the loss is {training_loss:.3g}, and the "
                f"outputs have size {size:.3g}. Lower learning_rate from "
                f"{self.recipe.learning_rate:g}, and check any encoder or objective of your own."
            )
        if at.resize_at is not None and at.step >= at.resize_at and self._resize(outputs):
            outputs, at.best_loss = self.feed.encode(self.averaged, self.rows.stopping), math.inf
        loss = math.nan if at.uses_stopping_rows else self._held_out_loss(outputs)
        if loss < at.best_loss:
            at.best_step, at.best_loss = at.step, loss
            if self.recipe.early_stopping:
                at.best_weights = copy.deepcopy(self.averaged.state_dict())
        record = {"step": at.step, "training": training_loss, "held_out": loss}
        at.history.append(record | {"width": self.live.width})
        return at.history[-1]

    def _held_out_loss(self, outputs: Tensor, is_linear: bool = False) -> float:
        if self.kept:  # a new order would mix the sources again; linear outputs need none
            outputs = outputs.to(self.device)
            return float(gcca_loss(outputs) + (0 if is_linear else self.kept(outputs)))
        if self.recipe.peel:
            # The objective would prefer a strong source's square to the source that replaces it.
            return -float(peel(outputs).correlations.sum()) / 2
        parts = outputs.tensor_split(math.ceil(outputs.shape[1] / _STOPPING_BATCH), dim=1)
        return sum(float(self.recipe.objective(part.to(self.device))) for part in parts) / len(
            parts
        )

    def _resize(self, held_out: Tensor) -> bool:
        """Double the width while every output is a source; then drop those that are not."""
        at, width, most = self.at, self.live.width, self.live.basis.shape[1]
        found = peel(self.feed.encode(self.averaged, self.sample), JUDGED_MODES)
        wanted, at.resize_at = max(*found.counts, self.recipe.fewest_outputs), None
        if wanted == width < most and max(peel(held_out, JUDGED_MODES).counts) == width:
            wanted, at.resize_at = min(2 * width, most), at.step + self.recipe.max_steps // 7
        if wanted != width:
            at.peeled = self.kept = None
            for encoders in {self.live, self.averaged}:
                encoders.select(found.sources_first(), wanted)
        return wanted != width

    @staticmethod
    def _size(outputs: Tensor) -> float:
        """The largest of the views' typical outputs, or NaN if any is."""
        return float(outputs.abs().flatten(1).median(dim=1).values.max())

    def _parts(self) -> dict[str, Any]:
        return {"live": self.live, "averaged": self.averaged, "optimizer": self.optimizer}

    def _state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {
            "at": vars(self.at)
        }

    def _restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.at = Progress(**state["at"])
        if self.at.peeled is not None:
            self._penalty()  # the held-out loss needs it too


def _float_tensors(encoders: Encoders) -> list[Tensor]:
    tensors = (*encoders.parameters(), *encoders.buffers())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
