"""A population whose sources are Lancaster pairs, as MV's Appendix J assumes."""

import numpy as np

from subcca._base.kernels import Array
from subcca.datasets._population import Population


class LancasterPopulation(Population):
    """Each column of a loading has at most one entry, which is the same in every view."""

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[list[Array], Array]:
        sources = [np.empty((n, len(a))) for a in self.loadings]
        for own, loading in zip(sources, self.loadings):
            noise = ~loading.any(axis=1)
            own[:, noise] = self.prior.sample((n, noise.sum()), rng)
        shared = np.empty((n, self.loadings[0].shape[1]))
        for k in range(shared.shape[1]):
            seen = [(s, a[:, k]) for s, a in zip(sources, self.loadings) if a[:, k].any()]
            if not seen:
                shared[:, k] = self.prior.sample(n, rng)
                continue
            variance = 1 + seen[0][1].max() ** 2
            values, shared[:, k] = self.prior.sample_lancaster(1 - 1 / variance, n, len(seen), rng)
            for (own, column), drawn in zip(seen, values.T):
                own[:, column.argmax()] = np.sqrt(variance) * drawn
        return sources, shared
