"""Time the error bars beside refits with the fastest peer: python -m benchmarks.error_bar_speed."""

import warnings
from functools import partial

import numpy as np
from cca_zoo import linear as zoo
from cca_zoo.model_selection import permutation_test_significance

from benchmarks.simulate import planted
from benchmarks.timing import extra_memory, seconds
from subcca import GCCA, IntersectionFilter

K, RESAMPLES = 3, 999
TARGETS = [(500, (10, 10, 10)), (5000, (100, 100)), (200_000, (30, 30, 30))]
OTHERS = [(300, (8, 12)), (2000, (40, 7, 60)), (20_000, (12,) * 8), (1_000_000, (10, 10, 10))]


def peer_seconds(views):
    """For one refit, and for one of cca-zoo's permutations; each with its fastest estimator."""
    models = [zoo.MCCA(K, pca=False), *[zoo.RidgeCCA(K), zoo.CCA(K)] * (len(views) == 2)]
    fits = [seconds(partial(model.fit, views), 1.0) for model in models]
    best, count = models[np.argmin(fits)], int(np.clip(1 / min(fits), 5, RESAMPLES))
    test = partial(permutation_test_significance, best, views, count, 0)
    return min(fits), min(seconds(partial(test, n_jobs=jobs), 1.0) for jobs in (1, -1)) / count


def main():
    print(
        "| rows x widths | estimator | certify, ms | speed-up | in fits | test, ms | speed-up | "
        "over cca-zoo's test | intervals, ms | MiB at 999, 9,999 |\n" + "|---" * 10 + "|"
    )
    for n, widths in TARGETS + OTHERS:
        views = planted(np.random.default_rng(0), n, widths, (3, 2, 1.5))[0]
        refit, permutation = peer_seconds(views)
        for estimator in (GCCA, IntersectionFilter)[: 1 + ((n, widths) in TARGETS)]:
            model = estimator(K).fit(views)
            assert model.certify(views).identified.all()
            methods = model.fit, model.certify, model.permutation_test, model.confidence_intervals
            fit, certify, test, intervals = (seconds(partial(call, views)) for call in methods)
            memory = [
                max(
                    extra_memory(partial(call, views, n_resamples=count)) / 2**20
                    for call in methods[1:3]
                )
                for count in (RESAMPLES, 9999)
            ]
            print(
                f"| {n:,} x {widths} | {estimator.__name__} | {1e3 * certify:.0f} | "
                f"{RESAMPLES * refit / certify:.0f} | {certify / fit:.0f} | {1e3 * test:.0f} | "
                f"{RESAMPLES * refit / test:.0f} | {RESAMPLES * permutation / test:.0f} | "
                f"{1e3 * intervals:.0f} | {memory[0]:.0f}, {memory[1]:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
