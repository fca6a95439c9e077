"""The linear fit as a set of encoder weights, which training has to beat."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from subcca._data.collect import collect
from subcca._estimators.gcca import GCCA
from subcca._estimators.linear import settings_of
from subcca._input.rows import RowArguments
from subcca._input.source import open_source
from subcca._input.views import Views
from subcca._model.fit import fit_linear
from subcca.neural._encoders import Encoders
from subcca.neural._feed import Feed


def linear_like(encoders: Encoders, feed: Feed, parts: Sequence[Views]) -> Encoders | None:
    """A copy of MLP encoders that gives ``GCCA``'s scores, or None where they cannot."""
    if set(encoders.design.kinds) != {"mlp"} or encoders.design.hidden_width < encoders.width:
        return None
    scaled = map(feed.on(torch.empty(0, dtype=torch.float64)), parts)
    blocks = [np.vstack(view) for view in zip(*scaled)]
    method, options = settings_of(GCCA(encoders.width, dependence="none", robust=False))
    source = open_source(blocks, RowArguments(), dependence=options.dependence)
    try:
        fit = fit_linear(collect(source, method.needs), method, options)  # which does not warn
    except ValueError:  # a view has fewer dimensions than the encoders have outputs
        return None
    linear = copy.deepcopy(encoders)
    linear.make_linear([torch.tensor(weights) for weights in fit.components.weights])
    return linear
