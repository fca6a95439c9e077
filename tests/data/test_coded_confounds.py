"""Confounds of a few whole numbers: a line where that does, and else an effect for each value."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from benchmarks.simulate import KINDS, planted
from subcca import GCCA, Moments, load
from tests.checks import assert_rate_at_least, assert_same_scores
from tests.data.sources.feeding import ROUTES, assert_same_fit


def at_sites(rng, n=600, widths=(4, 5), size=3.0, strengths=(2.0,), kind="gaussian"):
    """The sites come in order, with the lowest code last."""
    site = 5 - np.arange(n) * 5 // n
    views = planted(rng, n, widths, strengths, kind)[0]
    return [view + size * rng.normal(size=(6, view.shape[1]))[site] for view in views], site


def has_an_effect_for_each_value(model):
    return any("A line does not fit" in note for note in model.summary().notes)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int64", "uint8", "float64", "Int64"])
@pytest.mark.parametrize(("n", "widths"), [(600, (4, 5)), (60, (500, 300))])
def test_site_codes_give_the_fit_that_site_names_give(rng, dtype, n, widths):
    views, site = at_sites(rng, n, widths, strengths=(30.0,))
    codes = pd.DataFrame({"site": site}, dtype=dtype)
    found, expected = (GCCA().fit(views, confounds=x) for x in (codes, site.astype(str)))
    assert found.rank_ == expected.rank_ == 1
    assert_same_fit(found, expected)
    summary = found.summary(views, confounds=codes, n_resamples=99)
    assert "column 'site' of confounds, so each of its 5" in " ".join(summary.notes)
    assert summary.held_out[0] > 0.9


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:The views share nothing")
@pytest.mark.parametrize("size", [0.1, 0.2, 0.4])
@pytest.mark.parametrize(("n", "widths"), [(300, (6, 6)), (50, (300, 300))])
def test_site_effects_of_any_size_make_no_rank(rng, size, n, widths):
    samples = (at_sites(rng, n, widths, size, ()) for _ in range(40))
    assert_rate_at_least([GCCA().fit(x, confounds=s).rank_ == 0 for x, s in samples], 0.98)


@pytest.mark.simulation
@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize(("n", "widths"), [(200, (4, 5)), (50, (200, 100))])
def test_a_linear_effect_stays_a_line(rng, kind, n, widths):
    spent = []
    for _ in range(60):
        views, dose = at_sites(rng, n, widths, 0, kind=kind)
        views = [view + np.outer(dose, rng.normal(size=view.shape[1])) for view in views]
        spent.append(n - GCCA(1).fit(views, confounds=dose).effective_n_)
    assert_rate_at_least(np.equal(spent, 1), 0.98)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_makes_the_same_choice(rng, route, tmp_path):
    views, site = at_sites(rng, 6000)
    late = np.where(np.arange(6000) < 5000, rng.integers(3, size=6000), rng.normal(size=6000))
    many = np.arange(6000) // 100  # few in a batch, and too many in all
    confounds = np.column_stack([rng.integers(4, size=6000), site, late, many, site > 3])
    extras = {"confounds": confounds, "sample_weight": rng.uniform(1, 2, 6000)}
    found, expected = GCCA(), GCCA().fit(views, **extras)
    route(found, views, extras, [1100, 2500, 4800], tmp_path)
    assert found.rank_ == 1
    assert has_an_effect_for_each_value(found)
    assert_same_fit(found, expected, 1e-8)
    assert_same_scores(*(model.transform(views, confounds) for model in (found, expected)), 1e-7)


def test_nested_codes_and_missing_values(rng):
    views, site = at_sites(rng)
    views[0][rng.random(views[0].shape) < 0.1] = np.nan
    model = GCCA(missing="em").fit(views, confounds={"site": site, "scanner": 10 * site})
    assert model.rank_ == 1


def test_a_new_or_rare_value_lies_on_the_line_through_the_others(rng, tmp_path):
    views, site = at_sites(rng)
    site[0] = 9
    model = GCCA(1).fit(views, confounds=site)
    values = np.array([1, 2, 3, 4, 5, 9, 2.5])
    scores = model.transform([np.zeros((7, 4)), None], confounds=values)[0][:, 0]
    line = np.polyfit(values[:5], scores[:5], 1)
    np.testing.assert_allclose(scores[5:], np.polyval(line, values[5:]))

    # So that subject has no effect of their own for a file to disclose.
    model.save(tmp_path / "model")
    assert_same_scores(*(m.transform(views, site) for m in (model, load(tmp_path / "model"))))
    Moments.from_views(views, confounds=site).save(tmp_path / "moments")
    assert_same_fit(GCCA(1).fit(load(tmp_path / "moments")), model)


@pytest.mark.filterwarnings("ignore:The views share nothing")
def test_sites_of_two_subjects_have_their_effects(rng, tmp_path):
    site = np.repeat(np.arange(12), [20, 20] + [2] * 10)
    views = [rng.normal(size=(60, p)) + rng.normal(size=(12, p))[site] for p in (300, 200)]
    assert_same_fit(*(GCCA().fit(views, confounds=x) for x in (site, site.astype(str))))
    with pytest.raises(ValueError, match=r"one subject or two.*sensitive=True"):
        Moments.from_views(views, confounds=site).save(tmp_path / "moments")


def test_error_bars_keep_the_line_that_a_model_was_fitted_with(rng):
    """As that of a file from a release that knew only lines."""
    views, site = at_sites(rng, 3000)
    model = GCCA(1).fit(views, confounds=site + 0.5)
    expected = model.summary(views, confounds=site + 0.5, n_resamples=99)
    np.testing.assert_allclose(
        model.summary(views, confounds=site, n_resamples=99).held_out, expected.held_out
    )
    assert not model.certify(Moments.from_views(views, confounds=site)).held_out
    assert not model.certify([*map(da.from_array, views)], confounds=site).held_out
