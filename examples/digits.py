"""What do the four quadrants of a handwritten digit have in common?"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline

from subcca import GCCA, IntersectionFilter, Views

digits = load_digits()
halves = {"top": slice(0, 4), "bottom": slice(4, 8)}, {"left": slice(0, 4), "right": slice(4, 8)}
quadrants = {
    f"{height} {side}": digits.images[:, rows, columns].reshape(-1, 16)
    for height, rows in halves[0].items()
    for side, columns in halves[1].items()
}
views = Views(quadrants)
train, test = train_test_split(views, random_state=0)
print(f"{len(views)} digits, as four views of 16 pixels: {', '.join(quadrants)}")

gcca, joint = GCCA().fit(train), IntersectionFilter().fit(train)
print(f"\nDimensions that one quadrant shares with the other three together: {gcca.rank_}")
print(f"Dimensions that each pair shares:\n{joint.pairwise_ranks_}")
print(f"Dimensions of each quadrant that all the others share: {joint.ranks_}")

np.set_printoptions(precision=2, floatmode="fixed")
folds = StratifiedKFold(5, shuffle=True, random_state=0)
for model in (gcca, joint):
    scores = model.transform(test.blocks)
    held_out = [
        np.corrcoef([view[:, a] for view in scores])[np.triu_indices(4, 1)].mean()
        for a in range(len(model.canonical_correlations_))
    ]
    pipeline = make_pipeline(type(model)(), LogisticRegression(max_iter=1000))
    accuracy = cross_val_score(pipeline, views, digits.target, cv=folds).mean()
    print(f"\n{type(model).__name__}")
    print(f"  correlations, fitted rows:   {model.canonical_correlations_}")
    print(f"  correlations, held-out rows: {np.array(held_out)}")
    print(f"  accuracy of logistic regression on the scores, 5 folds: {accuracy:.1%}")

leading = GCCA(5).fit(views)
print("\nHow far can GCCA's first five components, fitted on all the digits, be trusted?")
print(leading.certify(views), leading.permutation_test(views), sep="\n\n")
