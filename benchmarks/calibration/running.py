"""Repeat a trial on every core, and print the result as Markdown."""

import warnings
import zlib

import numpy as np
from joblib import Parallel, delayed

_RUNS_PER_TASK = 50


def seed_of(*arguments):
    return zlib.crc32(repr(arguments).encode())


def many(trial, runs, *arguments, n_jobs=-1):
    """``trial(rng, *arguments)`` for each run, stacked. The arguments decide the seeds."""

    def some(first):
        with warnings.catch_warnings(action="ignore"):
            numbers = range(first, min(first + _RUNS_PER_TASK, runs))
            return [trial(np.random.default_rng([seed, run]), *arguments) for run in numbers]

    seed = seed_of(*arguments)
    parts = Parallel(n_jobs)(delayed(some)(first) for first in range(0, runs, _RUNS_PER_TASK))
    return np.array([outcome for part in parts for outcome in part], dtype=float)


def row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"
