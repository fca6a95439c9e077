"""The rank test where it is hardest: past two strong sources, is there a third near the edge?

python -m benchmarks.close_calls [grid | fresh] [RUNS] [SIGNIFICANCE]
"""

import sys

import numpy as np
from scipy import signal

from benchmarks.calibration.running import many, row
from benchmarks.simulate import KINDS, planted
from subcca import GCCA

CELLS = {
    "grid": [
        (120, (5, 5)),
        (300, (8, 12)),
        (400, (10, 8, 12)),
        (1000, (5,) * 10),
        (2000, (3, 3)),
        (5000, (30, 30)),
        (40_000, (8, 8)),
        (500, (60, 40)),
        (600, (180, 20)),
        (600, (50, 40, 30)),
        (80, (600, 200)),
        (60, (400, 200, 40)),
    ],
    "fresh": [
        (160, (4, 9)),
        (700, (25, 6, 14, 9)),
        (12_000, (40, 5)),
        (900, (150, 170)),
        (250, (30, 25)),
        (110, (1500, 300)),
    ],
}
# Beyond KINDS: only the views' first columns share a scale; or adjacent columns correlate at 0.9.
ROWS = (*KINDS, "one scale", "smooth")


def sample(rng, n, widths, rows, has_third):
    p, q = np.sort(widths)[-2:] / n
    edge = 1.15 * (p * q) ** 0.25 + 2.3 / np.sqrt(n)
    weak = np.sqrt(edge / (1 - edge)) if max(p, q) < 0.5 else 1.3 * max(p, q) ** 0.25
    strengths = [3 * max(weak, 1), 2 * max(weak, 1), weak * has_third]
    views = planted(rng, n, widths, strengths, rows if rows in KINDS else "gaussian")[0]
    if rows == "one scale":
        scale = np.exp(0.6 * rng.standard_normal(n))
        for view in views:
            view[:, 0] = scale * rng.standard_normal(n)
    return [signal.lfilter([1], [1, -0.9], view) for view in views] if rows == "smooth" else views


def ranks(rng, n, widths, rows, significance):
    model = GCCA(significance=significance)
    return [model.fit(sample(rng, n, widths, rows, third)).rank_ > 2 for third in (False, True)]


def main(name="grid", runs="400", significance="0.01"):
    print(row("rows x widths", "a false third", "a true third"), row(*["---"] * 3), sep="\n")
    for n, widths in CELLS[name]:
        rates = [many(ranks, int(runs), n, widths, rows, float(significance)) for rows in ROWS]
        shares = (", ".join(f"{100 * x:.3g}" for x in line) for line in np.mean(rates, axis=1).T)
        shown = widths if len(widths) < 9 else f"{len(widths)} views of {widths[0]}"
        print(row(f"{n:,} x {shown}", *shares), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
