"""``partial_fit``: add batches now, and solve only when a result is asked for."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

from sklearn.exceptions import NotFittedError

from subcca._estimators.base import LinearEstimator
from subcca._moments import routes
from subcca._moments.checkpoint import packed
from subcca._moments.intake import Intake
from subcca._moments.moments import Moments, from_pool
from subcca._moments.pool import Policy, Pool
from subcca._moments.privacy import for_sharing
from subcca._runtime.locks import lock_of
from subcca._runtime.threads import blas_for
from subcca._views import inputs
from subcca._views.cases import Extras
from subcca._views.inputs import Schema

Method = TypeVar("Method", bound=Callable[..., Any])


def _on_one_solution(method: Method) -> Method:
    """Let a method use one solution throughout, while other threads go on adding batches."""

    @wraps(method)
    def steady(self: "Streaming", *args: Any, **options: Any) -> Any:
        if self._stream is not None:
            with lock_of(self):
                self._require_fitted()
                self = self._twin()
        return method(self, *args, **options)

    return cast(Method, steady)


class Streaming(LinearEstimator):
    """The base class of the linear estimators. Whatever uses a stream's sums holds its lock."""

    # The parameters at the last batch, while it waits for a solution.
    _pending: dict[str, Any] | None = None

    __metadata_request__partial_fit: ClassVar = {"confounds": True}

    transform = _on_one_solution(LinearEstimator.transform)
    score = _on_one_solution(LinearEstimator.score)
    impute = _on_one_solution(LinearEstimator.impute)
    inverse_transform = _on_one_solution(LinearEstimator.inverse_transform)

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, confounds: Any = None
    ) -> Self:
        """Add a batch of any size to the rows so far. If the call fails, they stay as they were.

        The arguments are those of ``fit``; X may be the ``Moments`` of an earlier stream. The
        model is solved when a result is next asked for. Calls from several threads take turns.
        """
        self._check_parameters()
        with lock_of(self):
            self._add(X, Extras(sample_weight, confounds))
        return self

    @property
    def moments_(self) -> Moments:
        """The moments of all batches so far: to save, to pool, or to pass to ``certify``."""
        if (pool := self._own_stream()) is None:
            raise AttributeError("Only partial_fit gives moments_. Use Moments.from_views(X).")
        return from_pool(pool)

    def __getattr__(self, name: str) -> Any:
        if self._stream is None or name.startswith("_") or not name.endswith("_"):
            return object.__getattribute__(self, name)
        with lock_of(self):
            if self._pending is not None and name not in ("feature_names_in_", "moments_"):
                try:
                    self._require_fitted()
                except ValueError as error:  # hasattr needs an AttributeError, and this is both
                    raise NotFittedError(str(error)) from error
            return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None or super().__sklearn_is_fitted__()

    def __copy__(self) -> Self:
        with lock_of(self):
            return self._twin(_stream=self._own_stream())

    def __getstate__(self) -> dict[str, Any]:
        with lock_of(self):
            state = dict(super().__getstate__())
            return state | {"_stream": self._own_stream()} if self._stream else state

    def _own_stream(self) -> Pool | None:
        """A stream's sums grow in place, so whoever takes them away needs a copy."""
        with lock_of(self):
            return self._stream and self._stream.detached()

    def _add(self, X: Any, extras: Extras) -> None:
        pool = self._pool_so_far()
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

    def _require_fitted(self) -> None:
        if self._pending is not None:
            with lock_of(self):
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
                "saved without sensitive=True, or fitted in memory with weights, confounds, "
                "groups, holes or few rows. Give every batch to partial_fit, starting from an "
                "unfitted model."
            )
        pool = self._sums if isinstance(self._sums, Pool) else self._sums.as_pool()
        return pool.detached(self._schema)

    def _set_fitted(self, schema: Schema, attributes: dict[str, Any]) -> None:
        with lock_of(self):
            super()._set_fitted(schema, attributes)

    def _for_file(self, sensitive: bool) -> Self:
        with lock_of(self):
            if self._stream is None:
                return super()._for_file(sensitive)
            if sensitive:  # unsolved, as there may be too few rows so far
                return self._twin(_stream=packed(self._stream))
            shared = for_sharing(self._stream)
            return super()._for_file(sensitive)._twin(_stream=shared)
