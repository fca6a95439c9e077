"""Synthetic views whose truth is known, so that any estimator can be scored.

MV is "Provable Subspace Identification of Nonlinear Multi-view CCA", and ML is Ma and Li's
"Subspace Perspective on Canonical Correlation Analysis".
"""

from subcca.datasets._builders import (
    from_loadings,
    lancaster_sources,
    shared_sources,
    sparse_views,
    three_views,
    two_views,
)
from subcca.datasets._population import Population, Sample

__all__ = [
    "Population",
    "Sample",
    "from_loadings",
    "lancaster_sources",
    "shared_sources",
    "sparse_views",
    "three_views",
    "two_views",
]
