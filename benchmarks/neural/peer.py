"""mfeat beside cca-zoo's deep CCA, which leaves the networks and the stopping to its user."""

import copy
import logging
import math

import lightning
import numpy as np
import torch
from cca_zoo import deep
from torch import nn
from torch.utils.data import DataLoader

from benchmarks import real_data
from benchmarks.calibration.running import row
from benchmarks.neural import task
from benchmarks.neural.store import timed
from subcca import GCCA
from subcca.neural import NeuralGCCA

VIEWS = {"six views": real_data.VIEWS["mfeat"], "two views": ("fou", "pix")}
# cca-zoo's default rate comes first. The others were the best of a search on another split.
PEERS = [(1e-3, 128), (1e-2, 128), (1e-2, 256)]
K, TRAINING_ROWS, STOPPING_ROWS, PATIENCE = 10, 1600, 160, 10


class KeepBest(lightning.Callback):
    """Early stopping that restores the best weights, without the cost of files."""

    best, best_epoch, weights = math.inf, 0, None

    def on_validation_end(self, trainer, model):
        loss = float(trainer.callback_metrics["val/objective"])
        if loss < self.best:
            self.best, self.best_epoch = loss, trainer.current_epoch
            self.weights = copy.deepcopy(model.state_dict())
        trainer.should_stop = trainer.current_epoch - self.best_epoch >= PATIENCE


def deep_cca(views, rate, batch_size, seed):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    torch.manual_seed(seed)
    moments = [(view.mean(axis=0), view.std(axis=0)) for view in views]

    def scaled(rows):
        return [(view - mean) / size for view, (mean, size) in zip(rows, moments)]

    def network(width):
        layers = nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, K)
        return nn.Sequential(*layers)

    kind = deep.DCCA if len(views) == 2 else deep.DMCCA
    model, best = kind(K, [network(view.shape[1]) for view in views], rate), KeepBest()
    training, stopping = (
        deep.MultiviewDataset([view[part] for view in scaled(views)])
        for part in (slice(STOPPING_ROWS, None), slice(STOPPING_ROWS))
    )
    quiet = ("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary")
    trainer = lightning.Trainer(
        max_epochs=200, callbacks=best, num_sanity_val_steps=0, **dict.fromkeys(quiet, False)
    )
    batches = DataLoader(training, batch_size, shuffle=True, drop_last=True)
    trainer.fit(model, batches, DataLoader(stopping, STOPPING_ROWS))
    model.load_state_dict(best.weights)

    @torch.no_grad()
    def encode(rows):
        return [z.numpy() for z in model([torch.tensor(v).float() for v in scaled(rows)])]

    head = GCCA(K).fit(encode(views))
    return lambda rows: head.transform(encode(rows))


def mfeat(seed, views, peer=None):
    rows, order = (
        real_data.read("mfeat", VIEWS[views]),
        np.random.default_rng(seed).permutation(2000),
    )
    training, test = ([view[part] for view in rows] for part in np.split(order, [TRAINING_ROWS]))
    if peer:
        transform, seconds = timed(deep_cca, training, *peer, seed)
    else:
        model, seconds = timed(NeuralGCCA(K, peel=False, random_state=seed).fit, training)
        transform = model.transform
    scores = transform(test)
    pairs = np.array([np.corrcoef([view[:, a] for view in scores]) for a in range(K)])
    return {"correlation": pairs[:, *np.triu_indices(len(rows), 1)].mean(), "seconds": seconds}


def main(store, seeds):
    print("| mfeat | method | held-out correlation | seconds |\n|---|---|---|---|")
    for peer in (None, PEERS[-1]):
        mfeat(100, "two views", peer)  # warm up
    for views in VIEWS:
        settings = [{"views": views, "peer": peer} for peer in (None, *PEERS)]
        for given, runs in zip(settings, store.over_seeds(mfeat, seeds, settings, 1)):
            peer = given["peer"]
            name = "cca-zoo, rate {}, batch {}".format(*peer) if peer else "subcca"
            found, seconds = ([run[key] for run in runs] for key in ("correlation", "seconds"))
            print(row(views, name, task.spread(found, 3), task.spread(seconds)))
