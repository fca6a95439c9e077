"""Results as JSON, written after every run, so that a killed benchmark resumes."""

import json
import time
import warnings
from pathlib import Path

import torch
from joblib import Parallel, delayed


class Store:
    def __init__(self, path):
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.runs = json.loads(self.path.read_text()) if self.path.exists() else []

    def many(self, trial, settings, n_jobs=-1):
        """``trial(**s)`` for each of the settings. Timed trials take ``n_jobs=1``."""
        keys = [json.loads(json.dumps({"trial": trial.__name__, **s})) for s in settings]
        wanted = [(key, s) for key, s in zip(keys, settings) if self._find(key) is None]
        n_jobs = 1 if torch.cuda.is_available() else n_jobs
        results = Parallel(n_jobs, return_as="generator")(
            delayed(_run)(trial, s) for _, s in wanted
        )
        for result, (key, _) in zip(results, wanted):
            self.runs.append({"settings": key, "result": result})
            partial = self.path.with_suffix(".partial")
            partial.write_text(json.dumps(self.runs, indent=1))
            partial.replace(self.path)
        return [self._find(key) for key in keys]

    def over_seeds(self, trial, seeds, settings, n_jobs=-1):
        """For each of the settings, its results under every seed."""
        flat = self.many(trial, [s | {"seed": seed} for s in settings for seed in seeds], n_jobs)
        return [flat[start : start + len(seeds)] for start in range(0, len(flat), len(seeds))]

    def _find(self, key):
        return next((run["result"] for run in self.runs if run["settings"] == key), None)


def timed(work, *arguments, **options):
    start = time.perf_counter()
    result = work(*arguments, **options)
    return result, time.perf_counter() - start


def _run(trial, settings):
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    with warnings.catch_warnings(action="ignore"):
        return trial(**settings) | {"device": device, "threads": torch.get_num_threads()}
