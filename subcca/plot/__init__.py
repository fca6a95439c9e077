"""Figures of a fitted linear model. They need the plot extra.

Each function draws on ``ax``, or on a new figure, and returns its artists by name, with the axes
under "ax". Components are numbered from 1, and views are given by name or position.
"""

try:
    import matplotlib as _matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "subcca.plot needs matplotlib. In a clone, run: pip install '.[plot]'"
    ) from error

from subcca.plot._components import correlations, error_against_n, outliers
from subcca.plot._features import correlation_circle, loadings
from subcca.plot._scores import components, scores
from subcca.plot._views import associations, explained_variance, sharing, spectrum

__all__ = [
    "associations",
    "components",
    "correlation_circle",
    "correlations",
    "error_against_n",
    "explained_variance",
    "loadings",
    "outliers",
    "scores",
    "sharing",
    "spectrum",
]
