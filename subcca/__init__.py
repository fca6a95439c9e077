"""Multi-view canonical correlation analysis: what several views of the same rows share."""

from subcca import bounds, datasets, hermite, metrics
from subcca._estimators.gcca import GCCA
from subcca._estimators.intersection import IntersectionFilter
from subcca._inference.certificate import Certificate
from subcca._inference.classical import ClassicalTest, classical_test
from subcca._inference.intervals import Intervals
from subcca._inference.permutation import PermutationTest
from subcca._moments.moments import Moments
from subcca._planning.pilot import Plan
from subcca._planning.plan import sample_size
from subcca._spectral.cross_covariance import normalized_cross_covariances
from subcca._views.container import Views

__all__ = [
    "GCCA",
    "Certificate",
    "ClassicalTest",
    "IntersectionFilter",
    "Intervals",
    "Moments",
    "PermutationTest",
    "Plan",
    "Views",
    "bounds",
    "classical_test",
    "datasets",
    "hermite",
    "metrics",
    "normalized_cross_covariances",
    "sample_size",
]
