"""What the three resampling methods have in common."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from benchmarks.simulate import planted
from subcca import GCCA, Moments, Views
from subcca._base import progress

FIELDS = {
    "certify": "distribution",
    "permutation_test": "distribution",
    "confidence_intervals": "correlations",
}


@pytest.fixture(params=FIELDS)
def method(request):
    return request.param


def numbers(model, method, X, **options):
    return getattr(getattr(model, method)(X, **options), FIELDS[method])


@pytest.mark.slow
def test_a_seed_gives_one_answer_on_any_number_of_threads(views, estimator, method):
    model = estimator(2).fit(views)
    first, *others = (numbers(model, method, views, n_jobs=jobs) for jobs in (1, 2, 5, -1, None))
    for other in others:
        np.testing.assert_array_equal(other, first)
    assert not np.array_equal(numbers(model, method, views, random_state=1), first)


def test_the_model_is_left_as_it_was_and_works_when_unpickled(views, estimator, method):
    model = estimator(2).fit(views)
    before = pickle.dumps(model)
    found = numbers(model, method, views)
    assert pickle.dumps(model) == before
    np.testing.assert_array_equal(numbers(pickle.loads(before), method, views), found)


def test_parameters_set_after_the_fit_change_nothing(views, method):
    model = GCCA(2).fit(views)
    found = numbers(model, method, views)
    model.set_params(n_components=1, criterion="maxvar", shrinkage=0.5)
    np.testing.assert_array_equal(numbers(model, method, views), found)


def test_a_messy_table_gives_the_clean_result(frames, method):
    model, groups = GCCA(2).fit(frames), np.arange(400) // 2
    expected = numbers(model, method, frames, groups=groups)
    index = [*frames["gene"].index[:7], "blank", *frames["gene"].index[7:]]
    messy = {
        name: frame.reindex(index).iloc[:, ::-1].rename(columns=str.upper)
        for name, frame in reversed(frames.items())
    }
    labels = [f"Family {g}" if row % 2 else f"family {g} " for row, g in enumerate(groups)]
    labels = pd.Series(labels, frames["gene"].index).reindex(index)[::-1]
    np.testing.assert_allclose(numbers(model, method, messy, groups=labels), expected, atol=1e-6)


def test_constant_and_dependent_columns_are_ordinary(views, estimator):
    padded = [np.column_stack([v, v[:, 0] - v[:, 1], np.ones(len(v))]) for v in views]
    plain, model = estimator(2).fit(views), estimator(2).fit(padded)
    np.testing.assert_allclose(model.certify(padded).angles, plain.certify(views).angles, rtol=1e-4)
    found = model.confidence_intervals(padded)
    assert not found.loadings[0][-1].any()
    assert np.isfinite(found.weights[0]).all()


def test_the_fitted_rows_are_recognised_in_any_order_and_form(rng, views):
    model, order = GCCA(2).fit(views), rng.permutation(400)
    single = [view.astype(np.float32) for view in views]
    for same in (Views(views)[order], np.hstack(views), single, Moments.from_views(views)):
        assert not model.certify(same).held_out
    for other in (Views(views)[1:], [views[0][order], *views[1:]], [v + 1 for v in views]):
        assert model.certify(other).held_out
        assert "held-out" in str(model.certify(other))
        for refusing in (model.permutation_test, model.confidence_intervals):
            with pytest.raises(ValueError, match="not the rows that the model was fitted on"):
                refusing(other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_resamples": 0}, "n_resamples must be an integer"),
        ({"n_resamples": 10**10}, "at most 100,000"),
        ({"groups": np.arange(400).clip(max=40)}, "has 360 of the 400 rows"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"groups": np.arange(399)}, "X has 400 rows"),
        ({"groups": np.arange(400) % 3}, "3 distinct labels"),
        ({"groups": [None, *range(399)]}, "no label at row position 0"),
        ({"groups": [*range(399), np.nan]}, "no label at row position 399"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_bad_options_are_named(views, method, options, message):
    with pytest.raises(ValueError, match=message):
        numbers(GCCA(2).fit(views), method, views, **options)


def test_what_cannot_be_done_is_refused(views, method):
    with pytest.raises(NotFittedError):
        numbers(GCCA(), method, views)
    model = GCCA(2).fit(views)
    with pytest.raises(ValueError, match="view 1 is absent"):
        numbers(model, method, [views[0], None, views[2]])
    with pytest.raises(ValueError, match=r"Pass the (fitted )?rows"):
        numbers(model, method, Moments.from_covariance(np.cov(np.hstack(views).T), (4, 5, 6), 400))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, r"level must be in \(0, 1\)"),
        ({"level": 0.9999}, "n_resamples of at least 9999"),
        ({"method": "jackknife"}, "method must be one of"),
        ({"method": "wedin"}, "more than two views"),
        ({"method": "gaussian", "groups": np.arange(400)}, "assumes independent rows"),
    ],
)
def test_certify_names_its_own_bad_options(views, options, message):
    with pytest.raises(ValueError, match=message):
        GCCA(2).fit(views).certify(views, **options)


def test_memory_does_not_grow_with_rows_times_resamples(rng, method):
    views = planted(rng, 100_000, (4, 4), (1,))[0]
    model = GCCA(1).fit(views)
    numbers(model, method, views, n_resamples=99)
    tracemalloc.start()
    numbers(model, method, views, n_resamples=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 2000 / 4


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(views, method, terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    numbers(GCCA(2).fit(views), method, views)
    assert ("%" in screen.getvalue()) == terminal
