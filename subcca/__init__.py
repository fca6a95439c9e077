"""Multi-view canonical correlation analysis: what several views of the same rows share."""

from importlib import import_module
from types import ModuleType

from subcca import bounds, datasets, hermite, metrics
from subcca._estimators.gcca import GCCA
from subcca._estimators.intersection import IntersectionFilter
from subcca._estimators.per_view import PerView
from subcca._estimators.sparse import SparseGCCA
from subcca._estimators.supervised import GCCAClassifier, GCCARegressor
from subcca._inference.certificate import Certificate
from subcca._inference.classical import ClassicalTest, classical_test
from subcca._inference.features import FeatureTest
from subcca._inference.intervals import Intervals
from subcca._inference.permutation import PermutationTest
from subcca._input.views import Views
from subcca._loading import load
from subcca._model.cross_covariance import normalized_cross_covariances
from subcca._model.replicate import Evaluation
from subcca._model.stability import Stability
from subcca._model.summary import Summary
from subcca._moments.moments import Moments
from subcca._planning.pilot import Plan
from subcca._planning.plan import sample_size
from subcca._supervised.report import PredictionSummary

__all__ = [
    "GCCA",
    "Certificate",
    "ClassicalTest",
    "Evaluation",
    "FeatureTest",
    "GCCAClassifier",
    "GCCARegressor",
    "IntersectionFilter",
    "Intervals",
    "Moments",
    "PerView",
    "PermutationTest",
    "Plan",
    "PredictionSummary",
    "SparseGCCA",
    "Stability",
    "Summary",
    "Views",
    "bounds",
    "classical_test",
    "datasets",
    "hermite",
    "load",
    "metrics",
    "normalized_cross_covariances",
    "sample_size",
]


def __getattr__(name: str) -> ModuleType:
    """The extras are imported only when they are used."""
    if name in ("neural", "plot"):
        return import_module(f"subcca.{name}")
    raise AttributeError(f"module 'subcca' has no attribute {name!r}")
