"""Neural encoders that recover the sources behind nonlinear views. They need the torch extra."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "subcca.neural needs PyTorch. In a clone, run: pip install '.[torch]'"
    ) from error

from subcca.neural._estimator import NeuralGCCA
from subcca.neural._losses import barlow_twins_loss, gcca_loss, infonce_loss, wmse_loss
from subcca.neural._training import DivergenceError

__all__ = [
    "DivergenceError",
    "NeuralGCCA",
    "barlow_twins_loss",
    "gcca_loss",
    "infonce_loss",
    "wmse_loss",
]
