"""``partial_fit``: add batches now, and solve only when a result is asked for."""

from typing import Any, ClassVar, Self

from sklearn.exceptions import NotFittedError

from subcca._estimators.base import LinearEstimator
from subcca._moments import routes
from subcca._moments.intake import Intake
from subcca._moments.moments import Moments, from_pool
from subcca._moments.pool import Policy, Pool
from subcca._moments.privacy import exposed_rows, for_sharing
from subcca._runtime.threads import blas_for
from subcca._views import inputs
from subcca._views.cases import Extras


class Streaming(LinearEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """The base class of the linear estimators."""

    # The parameters at the last batch, while it waits for a solution.
    _pending: dict[str, Any] | None = None

    __metadata_request__partial_fit: ClassVar = {"confounds": True}

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, confounds: Any = None
    ) -> Self:
        """Add a batch of any size to the rows so far. If the call fails, they stay as they were.

        The arguments are those of ``fit``; X may be the ``Moments`` of an earlier stream. The
        model is solved when a result is next asked for.
        """
        self._check_parameters()
        pool, extras = self._pool_so_far(), Extras(sample_weight, confounds)
        intake = Intake(
            self.views, self.missing, Policy(), type(self).__name__, pool.schema if pool else None
        )
        if isinstance(X, Moments):
            intake.check(extras)
            self._schema_of_moments(X, extras)
            own = X.as_pool().detached()
            with blas_for(own.width):
                pool = Pool.of_all([pool, own]) if pool else own
        else:
            pool = routes.added(pool, X, extras, intake)
        inputs.require_several(pool.schema.layout)
        settings = {name: v for name, v in vars(self).items() if not name.startswith("_")}
        pending = {name: v for name, v in settings.items() if not name.endswith("_")}
        state = {"_stream": pool, "_sums": None, "_pending": pending, "n_samples_": pool.count.n}
        self._set_fitted(pool.schema, state)
        return self

    @property
    def moments_(self) -> Moments:
        """The moments of all batches so far: to save, to pool, or to pass to ``certify``."""
        if self._stream is None:
            raise AttributeError("Only partial_fit gives moments_. Use Moments.from_views(X).")
        return from_pool(self._stream.detached())

    def __getattr__(self, name: str) -> Any:
        if self._pending is None or name.startswith("_") or not name.endswith("_"):
            return object.__getattribute__(self, name)
        if name not in ("feature_names_in_", "moments_"):
            try:
                self._require_fitted()
            except ValueError as error:  # hasattr needs an AttributeError, and this is both
                raise NotFittedError(str(error)) from error
        return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return self._pending is not None or super().__sklearn_is_fitted__()

    def __copy__(self) -> Self:
        """A stream's sums grow in place, so a copy needs its own."""
        return self._twin(_stream=self._stream and self._stream.detached())

    def _require_fitted(self) -> None:
        if (settings := self._pending) is not None and self._stream:
            solution = self._twin(**settings, _pending=None)._solve_pool(self._stream)
            self._adopt(solution, _stream=self._stream, _sums=None)
        super()._require_fitted()

    def _pool_so_far(self) -> Pool | None:
        if self._stream or not self.__sklearn_is_fitted__():
            return self._stream
        if self._sums is None:
            raise ValueError(
                "partial_fit cannot add to this model, which has no sums of its rows: it was "
                "loaded from a file, or fitted in memory with weights, confounds, groups, holes or "
                "few rows. Give every batch to partial_fit, starting from an unfitted model."
            )
        pool = self._sums if isinstance(self._sums, Pool) else self._sums.as_pool()
        return pool.detached(self._schema)

    def _saved_state(self) -> dict[str, Any]:
        stream = self._stream and self._stream.tallied()
        shared = for_sharing(stream) if stream and not exposed_rows(stream) else None
        return super()._saved_state() | {"_stream": shared, "_sums": None}
