"""Time every route past one batch in memory: python -m benchmarks.scale [PART ...]."""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.linalg import subspace_angles
from threadpoolctl import threadpool_limits

from benchmarks.simulate import KINDS, planted, sparse_counts
from benchmarks.timing import extra_memory, seconds, table
from subcca import GCCA, IntersectionFilter, Moments, metrics

K, BATCH = 3, 10_000
SHAPES = [
    (2_000_000, (4, 7)),
    (2_000_000, (10, 10, 10)),
    (1_000_000, (25, 45)),
    (400_000, (100, 100, 100)),
    (100_000, (384, 384)),
]


def sample(n, widths):
    views, _ = planted(np.random.default_rng(0), n, widths, np.linspace(2, 1.2, K))
    return [np.ascontiguousarray(view) for view in views]


def streamed(model, views, size=BATCH):
    for start in range(0, len(views[0]), size):
        model.partial_fit([view[start : start + size] for view in views])
    return model.weights_


def agreement():
    """The largest difference from the fit in memory, in weights on standardized columns."""
    import dask.array as da
    import torch

    rng, n = np.random.default_rng(0), 200_000
    drift = np.linspace(0, 1, n)[:, None]
    views = [v + 1e6 + drift * rng.normal(size=v.shape[1]) for v in sample(n, (10, 20, 30))]
    cuts = np.sort([1, 2, *rng.choice(np.arange(3, n), 30, replace=False)])
    batches = list(zip(*(np.split(view, cuts) for view in views)))
    with tempfile.TemporaryDirectory() as folder:
        inputs = {
            "Moments, summed": sum(map(Moments.from_views, batches)),
            "memory maps": on_disk(views, folder),
            "Dask": [da.from_array(v, (size, 7)) for v, size in zip(views, (9000, 31_000, n))],
            "tensors": list(map(torch.tensor, views)),
        }
        for route in ("partial_fit", *inputs):
            worst = 0
            for c in (0, 0.1):
                for model in (GCCA(K), IntersectionFilter(K, pairwise_ranks=K)):
                    if route == "partial_fit":
                        for batch in batches:
                            model.set_params(shrinkage=c).partial_fit(batch)
                    else:
                        model.set_params(shrinkage=c).fit(inputs[route])
                    ours, theirs = np.vstack(model.weights_), np.vstack(model.fit(views).weights_)
                    scale = np.hstack(views).std(axis=0)[:, None]
                    worst = max(worst, np.abs((ours - theirs) * scale).max())
            yield {"route": route, "largest difference": f"{worst:.0e}"}


def on_disk(views, folder):
    for i, view in enumerate(views):
        np.save(Path(folder) / f"{i}.npy", view)
    return [np.load(Path(folder) / f"{i}.npy", mmap_mode="r") for i in range(len(views))]


def stream_in_own_process(n):
    rng, model, spent = np.random.default_rng(0), GCCA(), 0.0
    streamed(GCCA(), sample(3 * BATCH, (10, 10, 10)))
    for _ in range(n // BATCH):
        shared = rng.random((BATCH, 1))
        batch = [rng.random((BATCH, 10)) + shared for _ in range(3)]
        start = time.perf_counter()
        model.partial_fit(batch)
        spent += time.perf_counter() - start
    start, rank = time.perf_counter(), model.rank_
    spent += time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "rows": f"{n:,}",
        "seconds": spent,
        "ns a row": 1e9 * spent / n,
        "peak MB": peak / 1e6,
        "rank": rank,
    }


def stream():
    """Fresh rows of 30 columns. The peak is the whole process's; the time leaves out drawing."""
    for n in (10**6, 10**7, 10**8):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            yield pool.submit(stream_in_own_process, n).result()


def batches():
    """Times over that of ``GCCA(K).fit`` on the same rows in memory."""
    import torch

    for n, widths in SHAPES:
        views = sample(n, widths)
        tensors, fit = list(map(torch.from_numpy, views)), seconds(lambda v=views: GCCA(K).fit(v))
        with threadpool_limits(1):
            alone = seconds(lambda v=views: streamed(GCCA(K), v))
            alone /= seconds(lambda v=views: GCCA(K).fit(v))
        with tempfile.TemporaryDirectory() as folder:
            files = on_disk(views, folder)
            yield {
                "rows x widths": f"{n:,} x {widths}",
                "fit, ms": 1e3 * fit,
                "`partial_fit`": seconds(lambda v=views: streamed(GCCA(K), v)) / fit,
                "on one thread": alone,
                'with "auto"': seconds(lambda v=views: streamed(GCCA(), v)) / fit,
                "memory maps": seconds(lambda X=files: GCCA(K).fit(X)) / fit,
                "their peak, MB": extra_memory(lambda X=files: GCCA().fit(X)) / 1e6,
                "CPU tensors": seconds(lambda X=tensors: GCCA(K).fit(X)) / fit,
            }


def calibration():
    """200 streams of 5,000 rows for each law: two views of 10 columns with one shared source."""
    for kind in KINDS[:3]:
        for messy in (False, True):
            rng, right, covered, widths = np.random.default_rng(1), [], [], []
            for _ in range(200):
                views, axes = planted(rng, 5000, (10, 10), (1.0,), kind)
                model, extras = GCCA(), {}
                if messy:
                    age = rng.normal(size=(5000, 1))
                    views = [view + age for view in views]
                    extras = {"sample_weight": rng.exponential(size=5000), "confounds": age}
                for rows in (slice(2500), slice(2500, None)):
                    own = {name: values[rows] for name, values in extras.items()}
                    model.partial_fit([view[rows] for view in views], **own)
                right.append(model.rank_ == 1)
                model = GCCA(1).fit(moments := model.moments_)
                root = np.eye(10) + (np.sqrt(2) - 1) * axes[0] @ axes[0].T
                error = np.degrees(subspace_angles(root @ model.weights_[0], root @ axes[0])[0])
                covered.append(error <= (angle := model.certify(moments).angles[0]))
                widths.append(angle / model.certify(views, **extras).angles[0])
            yield {
                "rows": kind + ", weighted and confounded" * messy,
                "rank right, %": 100 * np.mean(right),
                "95% certificate covers, %": 100 * np.mean(covered),
                "its width over that from the rows": np.median(widths),
            }


def cluster():
    """Chunks of about 100 MB that the workers hold already, in one thread each."""
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    for n, width in [(12_000_000, 30), (1_200_000, 300)]:
        times = []
        for workers in (1, 2):
            with LocalCluster(n_workers=workers, **options) as own, Client(own):
                rng, chunks = da.random.default_rng(0), (n // 24, -1)
                X = rng.random((n, width), chunks=chunks) + rng.random((n, 1), chunks=chunks)
                wait(X := X.persist())
                calls = (GCCA(1, views=3).fit, GCCA(views=3).fit, lambda X: (X.T @ X).compute())
                times.append([seconds(lambda call=call, X=X: call(X), 5) for call in calls])
        (alone, *_), (fit, auto, floor) = times
        yield {
            "rows x columns": f"{n:,} x {width}",
            "one worker, s": alone,
            "two, s": fit,
            "speed-up": alone / fit,
            "over Dask's `X.T @ X`": fit / floor,
            '"auto" over it': auto / floor,
        }


def shapes():
    rng = np.random.default_rng(0)
    for label, make in [
        ("500 x (200,000, 50,000)", lambda: planted(rng, 500, (200_000, 50_000), (90, 60))[0]),
        ("1,000,000 x (5,000, 5,000), 0.1%", lambda: sparse_counts(rng, 10**6, (5000, 5000), 1e-3)),
    ]:
        views = make()
        for model in (GCCA(2), GCCA()):
            start = time.perf_counter()
            peak = extra_memory(lambda model=model, views=views: model.fit(views))
            fit = time.perf_counter() - start
            yield {
                "rows x widths": label,
                "components": f"{model.n_components}: {model.n_components_}",
                "fit, s": fit,
                "its peak, GB": peak / 1e9,
                "transform, s": seconds(lambda model=model, views=views: model.transform(views)),
            }


def single_cells(rng, n, genes, proteins, density, k=20):
    """Counts and proteins that share k sources, and a batch that shifts both."""
    sources, batch = rng.standard_normal((n, k)), rng.integers(4, size=n)
    drivers = np.hstack([sources, np.eye(4)[batch]]).astype(np.float32)
    effects = 0.15 * rng.standard_normal((k + 4, genes), np.float32)
    parts = (
        rng.poisson(0.78 * density * np.exp(x @ effects)) for x in np.array_split(drivers, 100)
    )
    counts = sparse.vstack([sparse.csr_array(x, dtype=np.float32) for x in parts], "csr")
    surface = drivers @ rng.standard_normal((k + 4, proteins)) + 3 * rng.normal(size=(n, proteins))
    return [counts, surface], batch.astype(str), sources


def cells():
    views, batch, sources = single_cells(np.random.default_rng(0), 20_000, 20_000, 100, 0.05)
    GCCA(1).fit([views[0][:200, :9], views[1][:200]], confounds=batch[:200])
    for model in (GCCA(20), GCCA()):
        start = time.perf_counter()
        scores = model.fit(views, confounds=batch).transform(views, confounds=batch)[0]
        yield {
            "components": f"{model.n_components}: {model.n_components_}",
            "density": views[0].nnz / np.prod(views[0].shape),
            "fit and transform, s": time.perf_counter() - start,
            "the process's peak, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
            "degrees to the sources": metrics.largest_angle(scores, sources),
        }


def gpu():
    """Beside the same machine's CPU, and beside cca-zoo on as many of the rows as it can hold."""
    import torch
    from cca_zoo.linear import MCCA
    from sklearn import config_context

    if not torch.cuda.is_available():
        return
    n = 10_000_000
    shared = torch.randn(n, K, device="cuda")
    views = [torch.randn(n, 256, device="cuda") for _ in range(3)]
    for view in views:
        view[:, :K] += shared

    def timed(model, X):
        return seconds(lambda: (model.fit(X), torch.cuda.synchronize()), 5)

    ours, cpu = timed(GCCA(K), views), timed(GCCA(K), [view.cpu().numpy() for view in views])
    found = {"device": torch.cuda.get_device_name(), "fit, s": ours, "over the CPU": cpu / ours}
    while n:
        try:
            with config_context(array_api_dispatch=True):
                theirs = timed(MCCA(K, pca=False), some := [view[:n] for view in views])
            yield found | {"cca-zoo's rows": n, "over cca-zoo": theirs / timed(GCCA(K), some)}
            return
        except torch.OutOfMemoryError:
            n = n * 3 // 4


PARTS = (agreement, calibration, stream, batches, cluster, shapes, cells, gpu)

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table(part())
