"""The models behind the saved files of each format version.

Run ``python -m tests.storage.examples`` once for a new version. Never write an old one again.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from subcca import GCCA, IntersectionFilter, Moments
from subcca._storage.archive import VERSION

FOLDER = Path(__file__).parent / "saved"


def rows():
    """From a formula, so that no change in a random generator can move them."""
    t = np.arange(240.0)[:, None]
    shared = np.sin(t * 0.7)
    views = {
        name: pd.DataFrame(
            shared + np.sin((t * (np.arange(3) + 3 * i + 2.1)) ** 1.5), columns=[*"abc"]
        )
        for i, name in enumerate(("gene", "lipid", "scan"))
    }
    return views, pd.DataFrame({"site": ["north", "south", "east"] * 80, "age": np.cos(t[:, 0])})


def arguments(name):
    views, confounds = rows()
    if name == "gcca":
        views["gene"].iloc[::9, 1] = np.nan
        views["scan"]["grade"] = pd.Categorical(["low", "high"] * 120)
        return views, {"confounds": confounds}
    return views, {"confounds": confounds} if name == "stream" else {}


def model(name):
    if name == "neural":
        from subcca.neural import NeuralGCCA

        return NeuralGCCA(1, max_steps=30, hidden_width=4, depth=1, device="cpu")
    if name == "filter":
        return IntersectionFilter(shrinkage=0.1)
    return GCCA(missing="em", view_weights={"gene": 1, "lipid": 2, "scan": 1})


def fitted(name):
    X, extras = arguments(name)
    if name != "stream":
        return model(name).fit(X, **extras)
    return GCCA().partial_fit(X, **extras)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    X, extras = arguments("stream")
    Moments.from_views(X, **extras).save(FOLDER / f"moments-{VERSION}.subcca")
    for name in ("gcca", "filter", "neural", "stream"):
        (X, extras), found = arguments(name), fitted(name)
        found.save(FOLDER / f"{name}-{VERSION}.subcca")
        scores = np.hstack(list(found.transform(X, **extras).values()))[:10]
        np.savetxt(FOLDER / f"{name}-{VERSION}.csv", scores, delimiter=",")
