"""How often the automatic ranks are right: python -m benchmarks.ranks [runs]."""

import sys
import warnings

import numpy as np
from joblib import Parallel, delayed

from benchmarks.simulate import KINDS, planted
from subcca import GCCA, IntersectionFilter

# Rows, widths, and source strengths that are clearly above the detection threshold there.
CELLS = [
    (40, (1, 1), (4,)),
    (40, (5, 5), (5, 4)),
    (40, (120, 21), (20, 15)),
    (100, (300, 200, 50), (20, 15)),
    (200, (10,) * 8, (3, 2)),
    (500, (10, 10), (2, 1.5, 1.2)),
    (500, (50, 50), (4, 3, 2.5)),
    (500, (10, 10, 10), (2, 1.5, 1.2)),
    (3000, (10, 10), (1, 0.8, 0.7)),
    (3000, (50, 50, 50), (2, 1.5, 1.2)),
    (10_000, (2, 30), (0.5,)),
    (10_000, (20, 20, 20), (1, 0.8, 0.6)),
]


def ranks(cell, kind, run, with_sources):
    n, widths, strengths = CELLS[cell]
    rng = np.random.default_rng([cell, KINDS.index(kind), run, with_sources])
    views, _ = planted(rng, n, widths, strengths if with_sources else (), kind)
    if any(np.ptp(view, axis=0).max() == 0 for view in views):
        return 0, 0  # a view of counts that are all 0 is refused
    with warnings.catch_warnings(action="ignore"):
        return GCCA().fit(views).rank_, IntersectionFilter().fit(views).ranks_.min()


def main(runs=600):
    print("| rows x widths | noise gives 0 | GCCA finds all | and no more | the filter is right |")
    print("|---|---|---|---|---|")
    for cell, (n, widths, strengths) in enumerate(CELLS):
        k, shares = len(strengths), []
        for kind in KINDS:
            noise, signal = (
                np.array(Parallel(-1)(delayed(ranks)(cell, kind, r, s) for r in range(count)))
                for s, count in ((False, runs), (True, runs // 6))
            )
            hits = (noise[:, 0] == 0, signal[:, 0] >= k, signal[:, 0] <= k, signal[:, 1] == k)
            shares.append([100 * hit.mean() for hit in hits])
        row = " | ".join(", ".join(f"{share:.3g}" for share in kinds) for kinds in zip(*shares))
        print(f"| {n:,} x {widths} | {row} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
