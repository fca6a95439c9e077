"""The error bounds and rates of both papers, as pure functions.

MV is "Provable Subspace Identification of Nonlinear Multi-view CCA", and ML is Ma and Li's
"Subspace Perspective on Canonical Correlation Analysis". Scalar arguments broadcast. Where its
conditions fail, a bound is the trivial one.
"""

from subcca.bounds._asymptotic import (
    detection_threshold,
    expected_loss,
    limiting_angle,
    limiting_correlation,
)
from subcca.bounds._gaussian import gaussian_concentration, gaussian_intersection, gaussian_subspace
from subcca.bounds._minimax import kl_divergence, minimax_lower, minimax_sample_size, minimax_upper
from subcca.bounds._multiview import (
    concentration,
    dominance_gap,
    dominance_ratio,
    signal_to_noise,
    subspace,
    subspace_sample_size,
)
from subcca.bounds._perturbation import (
    davis_kahan,
    davis_kahan_from_matrices,
    intersection,
    wedin,
    wedin_from_matrices,
)
from subcca.bounds._residual import gaussian_residual, gaussian_residual_intersection

__all__ = [
    "concentration",
    "davis_kahan",
    "davis_kahan_from_matrices",
    "detection_threshold",
    "dominance_gap",
    "dominance_ratio",
    "expected_loss",
    "gaussian_concentration",
    "gaussian_intersection",
    "gaussian_residual",
    "gaussian_residual_intersection",
    "gaussian_subspace",
    "intersection",
    "kl_divergence",
    "limiting_angle",
    "limiting_correlation",
    "minimax_lower",
    "minimax_sample_size",
    "minimax_upper",
    "signal_to_noise",
    "subspace",
    "subspace_sample_size",
    "wedin",
    "wedin_from_matrices",
]
