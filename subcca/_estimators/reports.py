"""``summary``: gather a fit's evidence, and say in words what it supports."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import clone

from subcca._estimators.summary import Summary
from subcca._estimators.tables import Tables
from subcca._inference.certificate import Certificate
from subcca._inference.targets import FilterTarget
from subcca._moments.scores import correlations
from subcca._runtime.kernels import Array
from subcca._spectral.components import mean_over_pairs
from subcca._study.study import Study, with_chosen_encoding
from subcca._views.cases import Cases, Extras
from subcca._views.inputs import Schema
from subcca._views.layout import some

_FOLDS, _LEVEL = 5, 0.05


class Reports(Tables):
    """Mixed into the linear estimators."""

    _tested: bool
    _remarks: list[str]

    def summary(
        self,
        X: Any = None,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        n_resamples: int = 999,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Summary:
        """Ranks, shrinkage, and each correlation beside what noise would give.

        With the fitted rows as X, it adds cross-validated correlations, p-values and the
        certificate. The parameters are those of ``certify``.
        """
        self._require_fitted()
        extras, fitted = Extras(sample_weight, confounds, groups), self.canonical_correlations_
        held_out = pvalues = certificate = None
        if X is not None:
            views = self._read(X)
            options: dict[str, Any] = {"n_resamples": n_resamples, "n_jobs": n_jobs}
            options |= extras._asdict() | {"random_state": random_state}
            certificate = self.certify(X, **options)
            if certificate.held_out:
                raise ValueError(
                    "These are not quite the rows, weights and confounds that the model was fitted "
                    "on. Pass those, or fit on these. score and certify take other rows."
                )
            pvalues = self.permutation_test(X, **options).pvalues
            cases = Cases.read(views, self._missing, extras.beside(X))
            encoding = self._adjustment.encoding if self._adjustment else None
            held_out = self._cross_validated(with_chosen_encoding(cases, encoding))
        elif extras.given:
            raise ValueError(f"{extras.given[0]} describes rows. Pass those too, as X.")
        noise = self._noise.ceiling(len(fitted))
        verdicts = tuple(self._verdicts(noise, held_out, pvalues))
        notes = tuple(dict.fromkeys(self._advice(noise, held_out, certificate)))
        return Summary(
            self._title(),
            self._views_table(),
            fitted.copy(),
            noise,
            held_out,
            pvalues,
            certificate,
            verdicts,
            notes,
        )

    def _fit(self, study: Study, schema: Schema) -> None:
        raise NotImplementedError

    def _cross_validated(self, cases: Cases) -> Array:
        """Pooled products of the held-out scores, which no fold's signs can change."""
        k, n = len(self.canonical_correlations_), len(cases.views)
        units = np.arange(n) if cases.families is None else cases.families
        folds = (np.random.default_rng(0).permutation(units.max() + 1) % _FOLDS)[units]
        twin, scores = clone(self).set_params(n_components=k), np.empty((len(self.means_), n, k))
        try:
            for fold in range(min(_FOLDS, n) * bool(k)):
                train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
                twin._fit(Study.of(cases[train]), self._schema)
                unseen = cases[test]
                scores[:, test] = twin._own_scores(twin._adjusted(unseen.views, unseen.design))
                scores[:, test[~cases.adjustable(train)[test]]] = np.nan
            return mean_over_pairs(correlations(list(scores), cases.weights, centre=False))
        except ValueError:  # what is left of the rows cannot give k components
            return np.full(k, np.nan)

    def _title(self) -> str:
        name = type(self).__name__
        if not isinstance(self._target, FilterTarget) and len(self.means_) > 2:
            name += f" ({self._target.criterion})"
        if (rank := getattr(self, "rank_", None)) is not None:
            return f"{name} on {self.n_samples_:,} rows: rank {rank}"
        return f"{name} on {self.n_samples_:,} rows"

    def _views_table(self) -> dict[str, list[str]]:
        layout = self._schema.layout
        columns: dict[str, Any] = {
            "view": layout.names,
            "columns": layout.widths,
            "rank": self._noise.ranks,
            "components": self._score_widths(),
            "shrinkage": [_shown(c) for c in self.shrinkage_],
            "explained": [
                f"{self._structure.explained(i, [i]).sum():.0%}" for i in range(len(layout.names))
            ],
        }
        return {heading: [str(cell) for cell in cells] for heading, cells in columns.items()}

    def _verdicts(
        self, noise: float, held_out: Array | None, pvalues: Array | None
    ) -> Iterator[str]:
        for a, correlation in enumerate(self.canonical_correlations_):
            if pvalues is not None and held_out is not None:
                real = "real" if not held_out[a] <= 0 else "real, but unstable"
                yield real if pvalues[a] <= _LEVEL else "may be noise"
            elif self._tested:
                yield "passed the rank test" if self._target.found else "may be noise"
            else:
                yield "above noise, untested" if correlation > noise else "may be noise"

    def _advice(
        self, noise: float, held_out: Array | None, certificate: Certificate | None
    ) -> Iterator[str]:
        yield from self._remarks
        fitted = self.canonical_correlations_
        if len(fitted):
            yield (
                f"Unrelated Gaussian views of this size reach a fitted correlation of {noise:.2f} "
                "once in 20 times, and heavy-tailed ones more."
                + (" So the fitted ones say little; do not quote them alone." * (noise > 0.5))
            )
        if self.shrinkage_.any():
            hopeless = self._pilot is None and noise > 0.9  # a low-rank fill has no pilot either
            yield (
                "Shrinkage changes the weights, and lowers the fitted correlations. shrinkage=0 "
                "gives the textbook fit"
                + (", which on so few rows is all noise." if hopeless else ".")
            )
        yield from self._about_the_views()
        if certificate is None:
            yield "Pass the rows to summary for held-out correlations, p-values and error bounds."
            return
        if len(fitted) and held_out is not None:
            if np.isnan(held_out).any():
                yield "No cross-validation: a fold has too few rows, or all of a confound's level."
            else:
                yield (
                    f"Quote the held-out correlations, from {_FOLDS}-fold cross-validation. 'Real' "
                    f"means a p-value of at most {_LEVEL}, adjusted for the number of components."
                )
        if certificate.identified.any():
            yield "Each error bounds that view's angle to the true subspace, at 95%."
        for reason in filter(None, certificate.reasons):
            yield f"Where there is no bound, do not trust single weights or loadings: {reason}."
        yield from certificate.notes

    def _about_the_views(self) -> Iterator[str]:
        layout, target, ranks = self._schema.layout, self._target, self._noise.ranks
        pairs = list(combinations(range(len(ranks)), 2))
        for a in range(len(self.canonical_correlations_) * (len(pairs) > 1)):
            values = {pair: self.pair_correlations_[(*pair, a)] for pair in pairs}
            weak, strong = min(pairs, key=values.__getitem__), max(pairs, key=values.__getitem__)
            if values[weak] < values[strong] / 4 and not isinstance(target, FilterTarget):
                yield (
                    f"Component {a + 1} links {' and '.join(map(layout.view, strong))}, but hardly "
                    f"{' and '.join(map(layout.view, weak))}. IntersectionFilter finds what all "
                    "views share, and sharing() who shares what."
                )
                break
        for i, rank in enumerate(ranks):
            if idle := [
                layout.labels(i)[j] for j in np.flatnonzero(self._structure.scales[i] == 0)
            ]:
                yield f"In {layout.view(i)}, {some(idle)} had no variance left, or no numbers."
            if isinstance(target, FilterTarget) and len(pairs) > 1:
                forced = target.pair_ranks[i].sum() - (len(ranks) - 2) * rank
                if forced > 0:
                    yield (
                        f"The pairwise subspaces nearly fill {layout.view(i)}, so {forced} of its "
                        "dimensions would look joint whatever the sources are."
                    )


def _shown(shrinkage: float) -> str:
    """To two decimals, unless those would round it to 0 or 1."""
    if 0 < shrinkage < 0.01:
        return f"{shrinkage:.2g}"
    return f"{min(shrinkage, 0.9999):.4f}" if 0.995 <= shrinkage < 1 else f"{shrinkage:.2f}"
