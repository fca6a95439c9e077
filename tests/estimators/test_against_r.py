import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from subcca import GCCA


def cases(folder, kind):
    found = []
    for path in sorted(folder.glob("*/reference.json")):
        for case in json.loads(path.read_text())["cases"]:
            if case["kind"] == kind:
                frames = [pd.read_csv(path.parent / view["file"]) for view in case["views"]]
                frames = [f[view["columns"] or f.columns] for f, view in zip(frames, case["views"])]
                complete = pd.concat(frames, axis=1).notna().all(axis=1)
                assert complete.sum() == case["n"]
                found.append((case, [frame[complete] for frame in frames]))
    assert found
    return found


def test_two_views_match_cancor(data_folder):
    for case, views in cases(data_folder, "cancor"):
        model = GCCA(len(case["cor"]), shrinkage=0).fit(views)
        np.testing.assert_allclose(model.canonical_correlations_, case["cor"], atol=1e-8, rtol=0)
        for key, weights in zip(("xcoef", "ycoef"), model.weights_):
            if key in case:
                expected = np.array(case[key]) * np.sqrt(case["n"] - 1)
                signed = weights * np.sign(np.sum(weights * expected, axis=0))
                assert np.abs((signed - expected) / np.abs(expected).max(axis=0)).max() < 1e-8


def test_kettenrings_criteria_match_rgcca(data_folder):
    for case, views in cases(data_folder, "multiview"):
        found = GCCA(1, criterion=case["criterion"], shrinkage=0).fit(views).pair_correlations_
        found, expected = found[:, :, 0], np.array(case["score_correlation"])
        pairs = [found[i, j] for i, j in combinations(range(len(views)), 2)]
        objective = {
            "sumcor": np.sum(pairs),
            "ssqcor": np.sum(np.square(pairs)),
            "maxvar": np.linalg.eigvalsh(found)[-1],
        }[case["criterion"]]
        assert objective == pytest.approx(case["objective"], abs=1e-8)
        flips = np.sign(found[0] * expected[0])
        np.testing.assert_allclose(found * np.outer(flips, flips), expected, atol=1e-8, rtol=0)


def test_shrinkage_matches_rgcca(data_folder):
    for case, views in cases(data_folder, "ridge"):
        model = GCCA(1, shrinkage=case["shrinkage"]).fit(views)
        assert model.canonical_correlations_[0] == pytest.approx(case["cor"], abs=1e-8)
