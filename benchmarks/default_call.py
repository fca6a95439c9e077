"""Time the calls that people type, beside the fastest peer's fit at the rank that they find.

python -m benchmarks.default_call [fits | tests | start ...] [SEED]
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np

from benchmarks import real_data, timing
from benchmarks.fit_speed import peers
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter

# Rows, widths and factors. A seed other than 0 moves the rows and widths by up to a quarter.
SHAPES = [
    (300_000, (20, 30, 15), 5),
    (40_000, (150, 100), 10),
    (4000, (600, 400), 30),
    (300, (8, 12), 4),
    (400, (10, 8, 12), 5),
    (130, (5000, 2000), 6),
    (1000, (5,) * 30, 3),
    (100, (3000, 800, 100), 5),
]
seconds = partial(timing.seconds, budget=0.5, rest=0.15)


def graded(rng, n, widths, count):
    """Views whose factors fall from strong to the edge of detection, so some are close calls."""
    p, q = np.sort(widths)[-2:] / n
    edge = (p * q) ** 0.25
    weakest = np.sqrt(edge / (1 - edge)) if max(p, q) < 0.5 else np.sqrt(max(p, q) ** 0.5)
    strengths = np.geomspace(max(2, 3 * weakest), weakest, count)
    return [np.ascontiguousarray(view) for view in planted(rng, n, widths, strengths)[0]]


def data_sets(seed):
    rng = np.random.default_rng(seed)
    for n, widths, count in SHAPES:
        if seed:
            n, *widths = np.rint([n, *widths] * rng.uniform(0.8, 1.25, 1 + len(widths))).astype(int)
        shown = tuple(map(int, widths)) if len(widths) < 9 else f"{len(widths)} small views"
        yield f"{n:,} x {shown}", graded(rng, n, widths, min(count, *widths))
    if real_data.folder():
        yield "four views of mfeat", real_data.read("mfeat", ("fou", "fac", "kar", "zer"))


def fits(seed):
    ratios = []
    for name, views in data_sets(seed):
        model = GCCA().fit(views)
        k = len(model.canonical_correlations_)
        times = {name: seconds(fit) for name, fit in peers(views, model.shrinkage_, k).items()}
        peer = min(time for name, time in times.items() if name.startswith("cca-zoo"))
        default, given = (seconds(partial(GCCA(count).fit, views)) for count in ("auto", k))
        ratios.append((peer / default, min(times.values()) / given))
        yield {
            "rows x widths": name,
            "rank": model.rank_,
            "cca-zoo, ms": 1e3 * peer,
            "`GCCA()`": ratios[-1][0],
            "`GCCA(k)`": ratios[-1][1],
            "filter, in `GCCA()`": seconds(partial(IntersectionFilter().fit, views)) / default,
            "`summary`, in peer fits": seconds(partial(model.summary, views)) / peer,
        }
    default, given = np.exp(np.log(ratios).mean(axis=0)).tolist()
    yield dict(enumerate(["geometric mean", "", "", default, given, "", ""]))


def tests(seed):
    """The growth of ``permutation_test`` with views and columns, and a summary of embeddings."""
    rng = np.random.default_rng(seed)
    for n, widths, k in [
        *((2000, (10,) * m, 3) for m in (5, 15, 50)),
        (2000, (100,) * 5, 3),
        (20_000, (768, 512), 64),
    ]:
        views = graded(rng, n, widths, k)
        model, table = GCCA(k).fit(views), np.hstack(views)
        test = partial(model.permutation_test, views)
        yield {
            "rows x widths": f"{n:,} x "
            + (f"{len(widths)} views of {widths[0]}", f"{widths}")[k > 3],
            "components": k,
            "test, s": (time := seconds(test)),
            "in `X.T @ X`": time / seconds(lambda table=table: table.T @ table),
            "its peak, MB": timing.extra_memory(test) / 1e6,
            "`summary`, s": seconds(partial(model.summary, views)),
        }


def start(_):
    """A new process's import and first fit, in multiples of importing scikit-learn's CCA."""

    def run(code, **environment):
        subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)

    def with_empty_cache(code):
        with tempfile.TemporaryDirectory() as folder:
            run(code, NUMBA_CACHE_DIR=folder)

    base = seconds(partial(run, "import sklearn.cross_decomposition"), budget=3)
    for n, widths in [(300, (8, 12)), (400, (10, 8, 12)), (100, (3000, 800)), (50_000, (20,) * 3)]:
        code = (
            "import numpy, subcca; rng = numpy.random.default_rng(0); "
            f"z = rng.normal(size=({n}, 2)); subcca.GCCA().fit("
            f"[z @ rng.normal(size=(2, p)) + rng.normal(size=({n}, p)) for p in {widths}])"
        )
        yield {
            "rows x widths": f"{n:,} x {widths}",
            "scikit-learn's import, s": base,
            "after an install": seconds(partial(with_empty_cache, code)) / base,
            "later": seconds(partial(run, code)) / base,
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    names = [word for word in sys.argv[1:] if not word.isdigit()]
    seed = int(next((word for word in sys.argv[1:] if word.isdigit()), 0))
    for part in (fits, tests, start):
        if part.__name__ in names or not names:
            timing.table(part(seed))
