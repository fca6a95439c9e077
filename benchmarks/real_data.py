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
    frames = [pd.read_csv(folder() / name / f"{view}.csv") for view in views or VIEWS[name]]
    complete = pd.concat(frames, axis=1).notna().all(axis=1)
    return [np.ascontiguousarray(frame[complete], dtype=float) for frame in frames]
