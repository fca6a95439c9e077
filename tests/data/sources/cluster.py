"""Fit on a cluster that loses a worker: python -m tests.data.sources.cluster FOLDER.

It runs apart from the tests, as closing a cluster that is replacing a worker can hang.
"""

import os
import sys
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.simulate import planted
from subcca import GCCA


def rows():
    views, _ = planted(np.random.default_rng(0), 40_000, (4, 5), (2, 1.3))
    return views, [da.from_array(view, (2000, -1)) for view in views]


def dying_once(block, folder, block_id=None):
    (folder / f"read-{os.getpid()}").touch()
    time.sleep(0.02)
    if block_id[0] == 11 and not (folder / "died").exists():
        (folder / "died").touch()
        os._exit(1)
    return block


if __name__ == "__main__":
    folder, (views, X) = Path(sys.argv[1]), rows()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    client = Client(LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options))
    model = GCCA().fit([X[0].map_blocks(dying_once, folder, meta=views[0][:0]), X[1]])
    model.save(folder / "model")
    np.save(folder / "scores.npy", dask.compute(*model.transform(X)))
    os._exit(0)  # the workers end with their parent
