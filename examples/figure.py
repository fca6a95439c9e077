"""Draw the README's figure: python examples/figure.py docs/digits.png."""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from subcca import GCCA, plot

digits = load_digits()
quadrants = {
    f"{height} {side}": digits.images[:, a : a + 4, b : b + 4].reshape(-1, 16)
    for height, a in (("top", 0), ("bottom", 4))
    for side, b in (("left", 0), ("right", 4))
}
model = GCCA(5).fit(quadrants)

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 3.4), layout="constrained")
plot.correlations(model, model.confidence_intervals(quadrants), ax=left)
plot.scores(model, quadrants, digits.target, ax=right)
figure.savefig(sys.argv[1], dpi=80)
