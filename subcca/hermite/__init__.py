"""The orthogonal polynomials that diagonalize nonlinear CCA, and the order of their modes.

MV is "Provable Subspace Identification of Nonlinear Multi-view CCA".
"""

from subcca.hermite._expansion import joint_density, mehler_kernel, multivariate, polynomials
from subcca.hermite._modes import (
    Modes,
    lancaster_dominance,
    missed_linear_modes,
    strongest_modes,
    width_needed,
)
from subcca.hermite._priors import (
    Binomial,
    Gamma,
    Gaussian,
    Hypergeometric,
    NegativeBinomial,
    Poisson,
    Prior,
)

__all__ = [
    "Binomial",
    "Gamma",
    "Gaussian",
    "Hypergeometric",
    "Modes",
    "NegativeBinomial",
    "Poisson",
    "Prior",
    "joint_density",
    "lancaster_dominance",
    "mehler_kernel",
    "missed_linear_modes",
    "multivariate",
    "polynomials",
    "strongest_modes",
    "width_needed",
]
