"""Our versions of MV's Figures 1 and 2."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.neural import task


def dominance(cells, path):
    """``cells`` maps (peel, dimension, ratio) to runs."""
    figure = Figure((8.5, 3.6), layout="constrained")
    dimensions, ratios = (sorted({cell[i] for cell in cells}) for i in (1, 2))
    panels = {"mean angle": task.means, "largest angle": task.largest}
    for ax, (title, measure) in zip(figure.subplots(1, 2, sharey=True), panels.items()):
        for peel in (False, True):
            for colour, d in enumerate(dimensions):
                values = np.array([measure(cells[peel, d, ratio]) for ratio in ratios])
                label, style = (f"d = {d}, peeled", "o-") if peel else (f"d = {d}, plain", "s--")
                ax.plot(ratios, values.mean(1), style, color=f"C{colour}", label=label, ms=4)
                ax.fill_between(
                    ratios, values.min(1), values.max(1), color=f"C{colour}", alpha=0.15
                )
        ax.axvline(1, color="grey", linewidth=0.8)
        ax.set(title=title, xlabel="dominance ratio $t_r / t_1^2$")
        _degrees(ax)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def undercomplete(by_prior, path):
    """The first view's four angles. The fifth source is lost whatever the prior."""
    figure = Figure((8.5, 3), layout="constrained")
    axes = figure.subplots(1, len(by_prior), sharey=True)
    for ax, (prior, runs) in zip(axes, by_prior.items()):
        logs = np.log([run["angles"][0][::-1] for run in runs])
        places, middle, width = np.arange(logs.shape[1]) + 1, logs.mean(0), logs.std(0)
        ax.fill_between(places, np.exp(middle - width), np.exp(middle + width), alpha=0.3)
        ax.plot(places, np.exp(logs.T), "k.", markersize=3)
        ax.set_title(prior.replace("_", " "), fontsize=10)
        ax.set_xticks(places)
        _degrees(ax)
    figure.supxlabel("principal angle, from the smallest", fontsize=10)
    figure.savefig(path, dpi=110)


def _degrees(ax):
    ticks = [1, 2, 5, 10, 20, 45, 90]
    ax.set(yscale="log", ylabel="degrees")
    ax.set_yticks(ticks, map(str, ticks))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.label_outer()
