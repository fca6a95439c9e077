"""Draw measured errors beside the theory, and check its constants: python -m benchmarks.rates."""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from joblib import Parallel, delayed
from matplotlib.ticker import NullFormatter

from benchmarks.simulate import gaussian_moments, mean_loss, nearly_joint, plain_filter, plain_gcca
from subcca import bounds, datasets, metrics

RUNS = 400
FIGURE = Path(__file__).parents[1] / "docs" / "rates.png"
DOTS = {"color": "black", "marker": "o", "markersize": 4, "linestyle": "", "zorder": 3}


def two_view_curves(n, widths, spectrum):
    """Root mean squared sines of one component, or bounds on the sine that hold 95% of the time."""
    problem, gap = (n, widths, spectrum, 1), spectrum[0] - spectrum[1]
    return {
        "first-order formula": bounds.expected_loss(*problem) ** 0.5,
        "ML upper bound": bounds.minimax_upper(*problem) ** 0.5,
        "ML lower bound": bounds.minimax_lower(*problem) ** 0.5,
        "Gaussian chain (95%)": bounds.gaussian_subspace(n, widths, gap),
        "MV bound (95%)": bounds.subspace(n, max(widths), gap),
    }


def two_view_panel(ax, rng, title, label, values, problem_of):
    fine = values if "width" in label else np.geomspace(values[0], values[-1], 200)
    curves = [two_view_curves(*problem_of(value)) for value in fine]
    for name, style in zip(curves[0], ("-", "--", "--", ":", ":")):
        ax.plot(fine, [curve[name] for curve in curves], style, label=name)
    measured = []
    for n, widths, spectrum in map(problem_of, values):
        population = datasets.two_views(spectrum, widths, random_state=rng)
        measured.append(mean_loss(rng, population, n, 1, plain_gcca, RUNS) ** 0.5)
    ax.plot(values, measured, **DOTS, label="measured")
    ax.set(xscale="log", yscale="log", title=title, xlabel=label, ylabel="sine of the error")
    ax.xaxis.set_minor_formatter(NullFormatter())


def eigengap_panel(ax, rng, n=10**10):
    populations = [nearly_joint(rng, tilt) for tilt in np.geomspace(0.01, 1.5, 8)]
    gaps = np.array([population.eigengaps[0] for population in populations])
    fit = partial(plain_filter, pairwise_ranks=2)
    measured = [mean_loss(rng, population, n, 1, fit, RUNS) ** 0.5 for population in populations]
    weakest = [[p.correlations[0, j][-1] for j in (1, 2)] for p in populations]
    sines = bounds.subspace(n, 4, weakest, 3)
    ax.plot(gaps, bounds.gaussian_intersection(n, (4, 4, 4), weakest, gaps), ":", color="C3")
    ax.plot(gaps, bounds.davis_kahan(sines.max(axis=1), gaps), ":", color="C4")
    ax.plot(gaps, measured, **DOTS)
    ax.set(xscale="log", yscale="log", xlabel="intersection eigengap Γ", ylabel="sine of the error")
    ax.set_title("The filter: n = 1e10, three views of 4")


def crowded_panel(ax, rng, n=500, widths=(40, 160)):
    fine, values, measured = np.linspace(0.2, 0.99, 200), np.linspace(0.25, 0.95, 8), []
    for value in values:
        population = datasets.two_views([value], widths, random_state=rng)
        loss = mean_loss(rng, population, n, 1, plain_gcca, RUNS // 8)
        measured.append(loss**0.5)
    first_order = [bounds.expected_loss(n, widths, [value], 1) ** 0.5 for value in fine]
    limit = np.sin(np.radians(bounds.limiting_angle(n, widths, fine)))
    ax.plot(fine, first_order)
    ax.plot(fine, limit, "-.", color="C5", label="high-dimensional limit")
    ax.plot(values, measured, **DOTS)
    ax.set(xlabel="correlation", ylabel="sine of the error", title=f"n = {n}, widths {widths}")


def draw():
    rng, n = np.random.default_rng(0), 10**7
    figure, axes = plt.subplots(2, 3, figsize=(12, 7.5), layout="constrained")
    # All the later correlations are equal: the hardest case, which ML's lower bound is about.
    panels = [
        ("Widths (10, 10), λ₁ = 0.8, others 0.4", "rows n", np.geomspace(30, 1e8, 9),
         lambda rows: (round(rows), (10, 10), [0.8] + [0.4] * 9)),
        ("n = 1e7, widths (10, 10), λ₁ = 0.8", "gap to the others", np.geomspace(1e-3, 0.7, 8),
         lambda gap: (n, (10, 10), [0.8] + [0.8 - gap] * 9)),
        ("n = 1e7, p₂ = 64, λ₁ = 0.8, others 0.4", "own width p₁", np.geomspace(2, 64, 6),
         lambda p: (n, (round(p), 64), [0.8] + [0.4] * (round(p) - 1))),
        ("n = 1e7, widths (10, 10), others 0.4", "1 - λ₁²", np.geomspace(1e-4, 0.5, 8),
         lambda lack: (n, (10, 10), [np.sqrt(1 - lack)] + [0.4] * 9)),
    ]  # fmt: skip
    for ax, panel in zip(axes.flat, panels):
        two_view_panel(ax, rng, *panel)
    eigengap_panel(axes[1, 1], rng)
    crowded_panel(axes[1, 2], rng)
    handles = [h for ax in (axes[0, 0], axes[1, 2]) for h in ax.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(FIGURE, dpi=90)


def minimax_ratios(cell):
    """Measured loss over ML's bounds, in both norms, at a spectrum with only two values."""
    rng = np.random.default_rng([1, cell])
    widths = tuple(np.exp(rng.uniform(np.log(2), np.log(40), 2)).round().astype(int))
    k, strong = rng.integers(1, min(widths)), rng.choice([rng.uniform(0.1, 0.9), 0.95, 0.999])
    spectrum = np.repeat([strong, strong * rng.choice([0, 0.5, 0.9, 0.99])], [k, min(widths) - k])
    n = sum(widths) * rng.choice([5, 10, 30, 100, 1000, 10**5])
    population = datasets.two_views(spectrum, widths, random_state=rng)
    truth = population.joint[0][:, :k], population.covariances[0]
    fits = [plain_gcca(gaussian_moments(rng, population, n), k) for _ in range(RUNS)]
    worst = np.mean([metrics.worst_case_loss(weights, *truth) for weights in fits])
    frobenius = 2 * np.mean([metrics.bayes_loss(weights, *truth) for weights in fits])
    return [
        [
            loss / bound(n, widths, spectrum, k, norm=norm)
            for bound in (bounds.minimax_upper, bounds.minimax_lower)
        ]
        + [bounds.minimax_upper(n, widths, spectrum, k, norm=norm) < 0.5]
        for norm, loss in (("operator", worst), ("frobenius", frobenius))
    ]


def first_order_ratio(cell):
    """``expected_loss`` over the measured loss, at the least n where it is meant to hold."""
    rng = np.random.default_rng([2, cell])
    widths = tuple(rng.integers(2, 16, 2))
    spectrum = np.sort(rng.uniform(0.05, 0.99, rng.integers(1, min(widths) + 1)))[::-1]
    k = rng.integers(1, min(len(spectrum), widths[0] - 1) + 1)
    gap = spectrum[k - 1] - np.append(spectrum, 0)[k]
    n = int(np.ceil(sum(widths) * max(50, 20 / gap**2)))
    population = datasets.two_views(spectrum, widths, random_state=rng)
    measured = mean_loss(rng, population, n, k, plain_gcca, 10 * RUNS)
    return bounds.expected_loss(n, widths, spectrum, k) / measured


def root_n_slope(cell, fit):
    rng = np.random.default_rng([3, cell])
    widths, k = rng.integers(5, 12, rng.integers(2, 6)), rng.integers(1, 4)
    sources = {tuple(range(len(widths))): rng.uniform(0.4, 0.95, k)}
    population = datasets.shared_sources(widths, sources, condition=100, random_state=rng)
    sizes = [10**3, 10**4, 10**5, 10**6]
    losses = [mean_loss(rng, population, n, k, fit, RUNS // 4) for n in sizes]
    return np.polyfit(np.log(sizes), np.log(losses) / 2, 1)[0]


def each(function, cells):
    return np.array(Parallel(-1)(delayed(function)(cell) for cell in range(cells)))


def main():
    draw()
    upper, lower, informative = each(minimax_ratios, 300).reshape(-1, 3).T
    print(f"loss / ML upper bound, 300 cells: at most {upper.max():.2f}, ", end="")
    print(f"and {upper[informative > 0].max():.2f} where the bound is under 0.5")
    print(f"loss / ML lower bound, 300 cells: at least {lower.min():.2f}")
    ratios = each(first_order_ratio, 80)
    print(f"expected_loss / loss, 80 cells: {ratios.min():.3f} to {ratios.max():.3f}")
    for fit in (plain_gcca, plain_filter):
        slopes = each(partial(root_n_slope, fit=fit), 20)
        print(f"slope in log n, {fit.__name__}, 20 cells: {slopes.min():.3f} to {slopes.max():.3f}")


if __name__ == "__main__":
    main()
