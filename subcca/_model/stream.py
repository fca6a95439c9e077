"""``Stream``: the state of ``partial_fit``, which adds batches now and solves when it is asked."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from subcca._base.archive import saved_as
from subcca._base.threads import blas_for
from subcca._data.collect import checked_moments
from subcca._data.options import Options
from subcca._input.schema import Schema, require_several
from subcca._input.source import Source
from subcca._methods.protocol import Method
from subcca._model.fit import fit_linear, warn_all
from subcca._model.result import FitResult
from subcca._moments.accumulator import Accumulator, accumulate
from subcca._moments.moments import Moments


@saved_as("stream", "accumulator method options fit")
@dataclass(frozen=True)
class Stream:
    """The method and options are those of the last batch."""

    accumulator: Accumulator
    method: Method
    options: Options
    result: FitResult | None = None

    @property
    def schema(self) -> Schema:
        return self.accumulator.schema

    @property
    def n_samples(self) -> int:
        return self.accumulator.n

    def solve(self) -> FitResult:
        if self.result:
            return self.result
        sums = self.accumulator
        if self.method.needs == "moments" and sums.sums:
            sums = sums.without_folds()
        return replace(warn_all(fit_linear(sums, self.method, self.options)), sums=None)


State: TypeAlias = FitResult | Stream


def add_batch(state: State | None, source: Source, method: Method, options: Options) -> Stream:
    """Return the stream with one more batch. It may reuse an earlier stream's sums."""
    source.require_sums_suffice(options.needs(method.needs))
    start = state.accumulator if isinstance(state, Stream) else _sums_of(state)
    if isinstance(source.X, Moments):
        accumulator = checked_moments(source, method.needs).to_accumulator().copy()
        with blas_for(accumulator.width):
            accumulator = Accumulator.merge([start, accumulator]) if start else accumulator
    else:
        accumulator = accumulate(source, start)
    require_several(accumulator.schema.layout)
    return Stream(accumulator, method, options)


def for_pickle(state: State) -> State:
    """A stream's sums grow in place. A fit's show the span of its rows, unless those are many."""
    if isinstance(state, Stream):
        return replace(state, accumulator=state.accumulator.copy())
    return state if state.n_samples > sum(state.schema.layout.widths) else replace(state, sums=None)


def _sums_of(result: FitResult | None) -> Accumulator | None:
    if result is None:
        return None
    if result.sums is None:
        raise ValueError(
            "partial_fit cannot add to this model, which has no sums of its rows. It was fitted "
            "with groups, EM, an empty column or a large sparse view; or saved without "
            "sensitive=True; or pickled or copied with no more rows than columns. Give every batch "
            "to partial_fit, starting from an unfitted model."
        )
    return result.sums.copy()
