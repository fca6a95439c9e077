"""Time ``fit`` beside its peers and a bare X.T @ X: python -m benchmarks.fit_speed."""

import warnings
from functools import partial

import numpy as np
from cca_zoo import linear as zoo
from scipy.linalg import subspace_angles
from sklearn.cross_decomposition import CCA
from statsmodels.multivariate.cancorr import CanCorr

from benchmarks import real_data
from benchmarks.simulate import planted
from benchmarks.timing import extra_memory, seconds
from subcca import GCCA

K = 5
# Rows, widths, and the speed-up over the fastest peer that is aimed at.
TARGETS = [
    (1_000_000, (10, 10, 10), 10),
    (200_000, (100, 100, 100), 3),
    (20_000, (500, 500, 500, 500), 3),
    ("mfeat", None, 3),
    (100_000, (100, 100), 2),
    (500, (10, 10, 10), 2),
    (200, (3000, 1000, 200), 2),
]
OTHERS = [
    (300, (8, 12), 2),
    (5000, (40, 7, 150), 2),
    (50_000, (12,) * 20, 2),
    (400_000, (6, 90), 2),
    (3000, (700, 400), 2),
    (120, (8000, 300), 2),
    (300_000, (20, 30, 40), 2, "t6"),
]


def peers(views, shrinkage, k=K):
    """Each peer's fit on these views. A wide problem gets shrinkage where the peer has it."""
    n, width = len(views[0]), sum(view.shape[1] for view in views)
    c = shrinkage.tolist()
    models = {"cca-zoo MCCA": zoo.MCCA(k, shrinkage=c)}
    if width < 5000:
        models["cca-zoo MCCA(pca=False)"] = zoo.MCCA(k, shrinkage=c, pca=False)
        models["cca-zoo GCCA"] = zoo.GCCA(k, shrinkage=c)
    if len(views) == 2:
        models["cca-zoo RidgeCCA"] = zoo.RidgeCCA(k, shrinkage=c)
    fits = {name: partial(model.fit, views) for name, model in models.items()}
    if len(views) == 2 and n > width:
        fits["statsmodels CanCorr"] = partial(CanCorr, *views)
        fits["scikit-learn CCA"] = partial(CCA(k).fit, *views)
    return fits


def disagreement(views, shrinkage):
    """The largest angle, in degrees, between our scores and cca-zoo's on the same problem."""
    standardized = [(view - view.mean(axis=0)) / view.std(axis=0, ddof=1) for view in views]
    theirs = zoo.MCCA(K, shrinkage=shrinkage.tolist()).fit(standardized).transform(standardized)
    angles = []
    for criterion in ("maxvar", "nuclear"):
        ours = GCCA(K, criterion=criterion).fit_transform(views)
        angles.append(max(np.degrees(subspace_angles(a, b)[0]) for a, b in zip(ours, theirs)))
    return angles


def measure(n, widths, target, kind="gaussian"):
    if n == "mfeat":
        label, views = n, real_data.read(n)
    else:
        label = f"{n:,} x {widths if len(widths) < 9 else f'{len(widths)} views of {widths[0]}'}"
        strengths = np.linspace(2, 1.2, K) * (1 + 3 * np.sqrt(sum(widths) / n))
        views, _ = planted(np.random.default_rng(0), n, widths, strengths, kind)
        label += "" if kind == "gaussian" else f", {kind} rows"
        views = [np.ascontiguousarray(view) for view in views]
    shrinkage = GCCA(K).fit(views).shrinkage_
    table = np.hstack(views)
    floor = seconds(lambda: table.T @ table)
    ours = seconds(lambda: GCCA(K).fit(views))
    best, name = min((seconds(fit), name) for name, fit in peers(views, shrinkage).items())
    memory = extra_memory(lambda: GCCA(K).fit(views)) / table.nbytes
    same, default = disagreement(views, shrinkage)
    print(
        f"| {label} | {ours * 1e3:.3g} | {best * 1e3:.4g} ({name}) | {best / ours:.1f} | {target} "
        f"| {ours / floor:.2f} | {memory:.3f} | {same:.0e} | {default:.2g} |",
        flush=True,
    )
    if same > 1e-3:
        raise SystemExit("The answers disagree.")
    return best / ours


def main():
    warnings.simplefilter("ignore")
    print("| rows x widths | fit, ms | fastest peer, ms | speed-up | target | fit / floor ", end="")
    print("| memory / input | maxvar, degrees | nuclear, degrees |")
    print("|---" * 9 + "|")
    shapes = [shape for shape in TARGETS if shape[0] != "mfeat" or real_data.folder()]
    ratios = [measure(*shape) for shape in shapes]
    for shape in OTHERS:
        measure(*shape)
    mean = np.exp(np.log(ratios).mean())
    print(f"\nGeometric mean speed-up of the first {len(ratios)} rows: {mean:.1f}")


if __name__ == "__main__":
    main()
