import numpy as np
import pytest
from sklearn.decomposition import PCA

from benchmarks.simulate import planted
from subcca import GCCA, metrics


@pytest.mark.parametrize("widths", [(5, 8), (90, 70)])
def test_cka_is_the_alignment_of_gram_matrices(rng, widths):
    n = 40
    X, Y = (x + 3 for x in planted(rng, n, widths, (2,))[0])
    K, L, H = X @ X.T, Y @ Y.T, np.eye(n) - 1 / n

    def biased(K, L):
        return np.trace(K @ H @ L @ H)

    def unbiased(K, L):  # Song et al. (2012), Eq. 5
        K, L = (M - np.diag(M.diagonal()) for M in (K, L))
        return np.trace(K @ L) + K.sum() * L.sum() / (n - 1) / (n - 2) - 2 * (K @ L).sum() / (n - 2)

    for hsic in (biased, unbiased):
        expected = hsic(K, L) / np.sqrt(hsic(K, K) * hsic(L, L))
        assert metrics.cka(X, Y, unbiased=hsic is unbiased) == pytest.approx(expected)


def test_svcca_and_pwcca_follow_from_the_canonical_correlations(rng):
    X, Y = (x * np.logspace(0, -2, x.shape[1]) for x in planted(rng, 200, (9, 7), (2, 1))[0])
    reduced = GCCA("all", shrinkage=0).fit([PCA(0.99).fit_transform(x) for x in (X, Y)])
    assert metrics.svcca(X, Y) == pytest.approx(reduced.canonical_correlations_.mean())
    model = GCCA("all", shrinkage=0).fit([X, Y])
    weights = np.abs(model.transform([X, Y])[0].T @ (X - X.mean(axis=0))).sum(axis=1)
    assert metrics.pwcca(X, Y) == pytest.approx(
        np.average(model.canonical_correlations_, weights=weights)
    )
    with pytest.raises(ValueError, match="whatever the data are"):
        metrics.pwcca(X[:12], Y[:12])
