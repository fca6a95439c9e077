"""MV's Table 2: on a 3DIdent archive if one is given, and otherwise on the stand-in."""

from functools import cache

import numpy as np

from benchmarks.calibration.running import row
from benchmarks.neural import published, renderer, task
from benchmarks.neural.store import timed
from subcca import datasets
from subcca.neural import NeuralGCCA, threedident

STAND_IN = {"train": 60_000, "test": 10_000}
TRAINING_ROWS, TEST_ROWS = 150_000, 5_000

_load = cache(threedident.load)


def matched_images(seed, root, size, objective, steps):
    train, test = (_load(root, split, size) for split in ("train", "test"))
    d = len(train.names)
    population = datasets.three_views(np.linspace(0.85, 0.75, d), mixing="none", random_state=seed)
    rows = train.views(population, TRAINING_ROWS, task.rng(seed, 1))
    unseen = test.views(population, TEST_ROWS, task.rng(seed, 2))
    model = NeuralGCCA(d, encoder="conv", objective=objective, max_steps=steps, random_state=seed)
    _, seconds = timed(model.fit, rows)
    return {"angles": task.angles(model.transform(unseen), unseen.factors), "seconds": seconds}


def stand_in(root):
    for number, (split, n) in enumerate(STAND_IN.items()):
        if not (root / split / "raw_latents.npy").exists():  # it is written last
            factors = np.random.default_rng(number).uniform(-1, 1, (n, len(renderer.FACTORS)))
            renderer.write(root, split, factors)
    return root


def main(store, seeds, archive, objectives, steps):
    name, size = ("3DIdent", 64) if archive else ("stand-in", 32)
    root = archive or stand_in(store.path.with_name("stand-in"))
    print(f"| objective | {name}: mean | largest | seconds | paper, on 3DIdent: mean | largest |")
    print("|---" * 6 + "|")
    steps = steps or (10_000 if archive else 1200)
    common = {"root": str(root), "size": size, "steps": steps}
    settings = [common | {"objective": objective} for objective in objectives]
    for objective, runs in zip(objectives, store.over_seeds(matched_images, seeds, settings)):
        ours = task.means(runs), task.largest(runs), [run["seconds"] for run in runs]
        theirs = (f"{angle:.1f}" for angle in published.angles(2, objective))
        print(row(objective, *map(task.spread, ours), *theirs))
