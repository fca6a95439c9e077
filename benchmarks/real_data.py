"""Public data sets, read from the folder that SUBCCA_DATA names."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

VIEWS = {
    "mfeat": ("fou", "fac", "kar", "pix", "zer", "mor"),
    "bfi": ("agreeableness", "conscientiousness", "extraversion", "neuroticism", "openness"),
    "holzinger": ("visual", "textual", "speed"),
    "russett": ("agriculture", "industry", "politics"),
    "breast_tcga": ("mrna", "mirna", "protein"),
    "nutrimouse": ("gene", "lipid"),
}


def folder():
    """The folder of data sets, or None."""
    path = os.environ.get("SUBCCA_DATA")
    return Path(path) if path and Path(path).is_dir() else None


def read(name, views=None):
    """The rows of a data set that are complete in these views, as arrays."""
    frames, complete = _complete(name, views)
    return [np.ascontiguousarray(frame[complete], dtype=float) for frame in frames]


def _complete(name, views=None):
    frames = [pd.read_csv(folder() / name / f"{view}.csv") for view in views or VIEWS[name]]
    return frames, pd.concat(frames, axis=1).notna().all(axis=1)


LABELS = {
    "mfeat": ("labels", "digit"),
    "breast_tcga": ("labels", "subtype"),
    "nutrimouse": ("labels", "diet"),
    "bfi": ("covariates", "gender"),
}


def labels(name):
    """A class for each row that ``read`` gives."""
    table, column = LABELS[name]
    return pd.read_csv(folder() / name / f"{table}.csv")[column][_complete(name)[1]].to_numpy()
