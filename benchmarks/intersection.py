"""Weak joint sources under strong pairwise ones: python -m benchmarks.intersection."""

import numpy as np
from cca_zoo import linear as zoo

from benchmarks.simulate import joint_under_pairs
from subcca import GCCA, IntersectionFilter
from tests.checks import largest_angle


def main(runs=400):
    models = {"IntersectionFilter()": IntersectionFilter(), "GCCA(2)": GCCA(2)}
    models["cca-zoo GCCA(2)"] = zoo.GCCA(2)
    angles, right = {name: [] for name in models}, []
    for run in range(runs):
        views, *truth = joint_under_pairs(np.random.default_rng(run))
        for name, model in models.items():
            angles[name].append(list(map(largest_angle, model.fit(views).weights_, *truth)))
        right.append((models["IntersectionFilter()"].ranks_ == 2).all())
    print(f"The filter finds rank 2 in every view in {np.mean(right):.1%} of {runs} runs.")
    print("| median largest angle, degrees | of a view | of the worst view |\n|---|---|---|")
    for name, found in angles.items():
        print(f"| {name} | {np.median(found):.1f} | {np.median(np.max(found, axis=1)):.1f} |")


if __name__ == "__main__":
    main()
