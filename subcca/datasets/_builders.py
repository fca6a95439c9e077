"""Ways to describe a population."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from subcca import hermite
from subcca._base.checks import (
    Seed,
    choice,
    generator,
    integer,
    integers,
    number,
    require_memory,
    spectrum,
    within,
)
from subcca._base.kernels import Array
from subcca._moments.moments import covariance_root
from subcca.datasets import _mixing
from subcca.datasets._lancaster import LancasterPopulation
from subcca.datasets._population import Population, source_whitener
from subcca.hermite import Prior

_PRIORS: dict[str, Prior] = {
    "gaussian": hermite.Gaussian(),
    "poisson": hermite.Poisson(),
    "binomial": hermite.Binomial(),
    "negative_binomial": hermite.NegativeBinomial(),
    "gamma": hermite.Gamma(),
    "hypergeometric": hermite.Hypergeometric(),
}
_PAIRS = ((1, 2), (0, 2), (0, 1))  # each without the view at its own position


def from_loadings(
    loadings: Sequence[ArrayLike],
    *,
    prior: str | Prior = "gaussian",
    mixing: str = "linear",
    condition: float = 3.0,
    random_state: Seed = None,
) -> Population:
    """MV's Eq. 1, ``x_i = g_i(A_i c + e_i)``, for given matrices ``A_i``.

    Parameters
    ----------
    loadings : list of arrays
        One for each view, with a row for each column and a column for each shared source.
    prior : str or hermite.Prior, default "gaussian"
        The law of every coordinate of ``c`` and ``e_i``. The names are "gaussian", "poisson",
        "binomial", "negative_binomial", "gamma" and "hypergeometric".
    mixing : {"linear", "nonlinear", "none"}, default "linear"
        ``g_i`` is a random matrix, an invertible network of three layers, or the identity.
    condition : float, default 3.0
        The condition number of a linear ``g_i``.
    random_state : int, Generator or None
        Seeds the population. Its samples take seeds of their own.
    """
    matrices = (
        [within("loadings", a, -1e6, 1e6).copy() for a in loadings] if np.iterable(loadings) else []
    )
    shapes = [a.shape for a in matrices]
    if len(shapes) < 2 or any(len(s) != 2 or not s[0] or s[1] != shapes[0][-1] for s in shapes):
        raise ValueError(
            f"loadings has shapes {shapes}. Give a matrix for each of at least two views, all "
            "with one column for each shared source."
        )
    rng, ratio = generator(random_state), number("condition", condition, 1, 1e10)
    makers = {
        "linear": lambda width: _mixing.linear(rng, width, ratio),
        "nonlinear": lambda width: _mixing.nonlinear(rng, width),
        "none": lambda width: _mixing.NoMixing([np.eye(width)]),
    }
    make = _named("mixing", mixing, makers)
    law = prior if isinstance(prior, Prior) else _named("prior", prior, _PRIORS)
    return Population(matrices, [make(len(a)) for a in matrices], law)


def three_views(
    spectra: ArrayLike | Mapping[tuple[int, int], ArrayLike],
    widths: int | Sequence[int] | None = None,
    *,
    random_state: Seed = None,
    **options: Any,
) -> Population:
    """Three views with prescribed canonical correlations for each pair (MV, section 6.1).

    ``spectra`` is one list for all pairs, or a dict with the keys (0, 1), (0, 2) and (1, 2). The
    k-th entries belong to one source, which view i sees with correlation
    ``g_i = sqrt(t_ij t_il / t_jl)``; that must be below 1. Shorter lists end in zeros. ``widths``
    default to the number of sources. ``options`` are those of ``from_loadings``.
    """
    given = dict(spectra) if isinstance(spectra, Mapping) else dict.fromkeys(_PAIRS, spectra)
    if set(given) != set(_PAIRS):
        raise ValueError(f"spectra needs the keys (0, 1), (0, 2) and (1, 2); got {list(given)}.")
    lists = [spectrum(given[pair], "[)") for pair in _PAIRS]
    d = max(1, *map(len, lists))
    table = np.array([np.pad(values, (0, d - len(values))) for values in lists])
    gains = np.column_stack([_gains(k, table[:, k]) for k in range(d)])
    sizes = integers("widths", d if widths is None else widths)
    if sizes.shape not in ((), (3,)):
        raise ValueError(f"widths must be one number, or three; got {widths!r}.")
    rng = generator(random_state)
    turn = _mixing.orthonormal(rng, d, d)
    directions = partial(_mixing.orthonormal, rng)
    loadings = [a @ turn for a in _loadings(gains, np.broadcast_to(sizes, 3), directions)]
    return from_loadings(loadings, random_state=rng, **options)


def shared_sources(
    widths: Sequence[int],
    sources: Mapping[tuple[int, ...], ArrayLike],
    *,
    random_state: Seed = None,
    **options: Any,
) -> Population:
    """Any number of views, with sources that are joint, partly shared or private.

    ``sources`` maps the views that see some sources to their correlations: with
    ``{(0, 1, 2): [0.7, 0.5], (0, 1): [0.8]}``, all three views share two, and the first two share
    a third. A private source, such as ``(2,): [0.9]``, has that share of the variance along its
    direction. Each source has its own direction in a view, and ``Sample.shared`` has them in this
    order. ``options`` are those of ``from_loadings``.
    """
    rng = generator(random_state)
    loadings = _loadings(*_source_gains(widths, sources), partial(_mixing.orthonormal, rng))
    return from_loadings(loadings, random_state=rng, **options)


def lancaster_sources(
    widths: Sequence[int], sources: Mapping[tuple[int, ...], ArrayLike], **options: Any
) -> Population:
    """As ``shared_sources``, but each source is a Lancaster pair in any two views (MV, Appendix J).

    A source is a common part plus a private part, and their sum has the law of ``prior``. Before
    the mixing, a view's first columns are its sources, each divided by ``sqrt(1 - correlation)``.
    A binomial or hypergeometric prior allows only correlations that share a whole number of draws.
    """
    plain = from_loadings(_loadings(*_source_gains(widths, sources), np.eye), **options)
    population = LancasterPopulation(plain.loadings, plain.mixings, plain.prior)
    population.sample(1, 0)  # so that correlations which the prior cannot have are refused now
    return population


def two_views(
    correlations: ArrayLike,
    covariances: Sequence[ArrayLike],
    *,
    prior: str | Prior = "gaussian",
    random_state: Seed = None,
) -> Population:
    """ML's model: two views with these covariances and canonical correlations.

    Each of the two ``covariances`` is a positive definite matrix, or a width for the identity.
    The canonical directions are uniformly random in whitened coordinates.
    """
    if not np.iterable(covariances) or len(covariances) != 2:
        raise ValueError("covariances must be a pair, each a matrix or a width.")
    roots = [
        np.eye(integer("A width", given)) if not np.iterable(given) else covariance_root(given)
        for given in covariances
    ]
    for view, root in enumerate(roots):
        if len(root) < root.shape[1]:
            raise ValueError(f"The covariance of view {view} is singular. Give a definite one.")
    widths = [len(root) for root in roots]
    plain = shared_sources(
        widths, {(0, 1): correlations}, prior=prior, mixing="none", random_state=random_state
    )
    mixings = [_mixing.Mixing([source_whitener(a) @ r]) for a, r in zip(plain.loadings, roots)]
    return Population(plain.loadings, mixings, plain.prior)


def sparse_views(
    widths: Sequence[int],
    correlations: ArrayLike,
    n_active: int = 10,
    *,
    toeplitz: float = 0.0,
    adjacent: bool = False,
    prior: str | Prior = "gaussian",
    random_state: Seed = None,
) -> Population:
    """Gao, Ma and Zhou's (2017) model: a few columns carry each component, with no extra variance.

    Each has weights from -2, -1, 1 and 2 on ``n_active`` columns of its own, at random places or
    ``adjacent`` ones. Columns ``d`` apart correlate at ``toeplitz ** d``. The true weights are
    ``joint``; a later component's include a little of the earlier ones, which it is orthogonal to.
    """
    rng, values = generator(random_state), np.sort(spectrum(correlations, "()"))[::-1]
    sizes, decay = integers("widths", widths).ravel(), number("toeplitz", toeplitz, -1, 1, "()")
    if len(sizes) < 2 or not len(values):
        raise ValueError("Give the widths of two or more views, and at least one correlation.")
    count = integer("n_active", n_active, 1, sizes.min() // len(values)) * len(values)
    require_memory(6 * sizes @ sizes, "These views' covariances", "Use fewer columns.")
    loadings, mixings = [], []
    for width in sizes:
        root = np.linalg.cholesky(linalg.toeplitz(decay ** np.arange(width))).T
        places = (
            rng.integers(width - count + 1) + np.arange(count)
            if adjacent
            else rng.permutation(width)[:count]
        )
        weights = np.zeros((width, len(values)))
        weights[places, np.arange(count) * len(values) // count] = rng.choice([-2, -1, 1, 2], count)
        loadings.append(np.linalg.qr(root @ weights)[0] * np.sqrt(values / (1 - values)))
        mixings.append(_mixing.Mixing([source_whitener(loadings[-1]) @ root]))
    return replace(from_loadings(loadings, prior=prior, mixing="none"), mixings=mixings)


def _source_gains(
    widths: Sequence[int], sources: Mapping[tuple[int, ...], ArrayLike]
) -> tuple[Array, Array]:
    """Each view's correlation with each source, and the views' widths."""
    sizes = integers("widths", widths)
    if sizes.ndim != 1 or not isinstance(sources, Mapping):
        raise ValueError(
            "Give a width for each view, and sources as a dict such as {(0, 1): [0.5]}."
        )
    gains = np.zeros((len(sizes), 0))
    for seen_by, correlations in sources.items():
        seen = [integer("A view in sources", i, 0, len(sizes) - 1) for i in np.atleast_1d(seen_by)]
        if not 0 < len(set(seen)) == len(seen):
            raise ValueError(f"sources has the key {seen_by}. List each view that sees them once.")
        sees = np.isin(np.arange(len(sizes)), seen)
        gains = np.hstack([gains, np.outer(sees, np.sqrt(spectrum(correlations, "[)")))])
    return gains, sizes


def _gains(source: int, t: Array) -> Array:
    """Each view's correlation with a source, from ``t[i]``, that of the pair without view i."""
    listed = ", ".join(f"{pair}: {value:g}" for pair, value in zip(_PAIRS[::-1], t[::-1]))
    problem = f"No source gives the correlations at position {source} of the spectra ({listed})"
    if np.count_nonzero(t) < 2:
        return np.sqrt(t.max()) * (t == 0)
    if not t.all():
        raise ValueError(
            f"{problem}: if two pairs share a source, so does the third. "
            "Put the two at different positions, with zeros for the other pairs."
        )
    gains = np.sqrt(t.prod()) / t
    if gains[view := int(gains.argmax())] >= 1 - 1e-12:
        raise ValueError(
            f"{problem}: view {view} would have to correlate with it at {gains[view]:.3g}. "
            f"Raise that of {_PAIRS[view]} above {t.prod() / t[view]:.4g}, the others' product."
        )
    return gains


def _loadings(gains: Array, widths: Array, directions: Callable[[int, int], Array]) -> list[Array]:
    """``A_i = U_i diag(g / sqrt(1 - g^2))``, with orthonormal ``U_i`` from ``directions``."""
    loadings = []
    for view, (row, width) in enumerate(zip(gains, widths)):
        seen = np.flatnonzero(row)
        if len(seen) > width:
            raise ValueError(
                f"View {view} sees {len(seen)} sources but has {width} columns. "
                f"Make it at least {len(seen)} wide."
            )
        loading = np.zeros((width, len(row)))
        sizes = row[seen] / np.sqrt(1 - row[seen] ** 2)
        loading[:, seen] = directions(width, len(seen)) * sizes
        loadings.append(loading)
    return loadings


def _named(what: str, name: str, options: Mapping[str, Any]) -> Any:
    return options[choice(what, name, options)]
