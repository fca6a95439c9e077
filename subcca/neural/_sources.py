"""Where training rows come from: memory, a torch data set, or a sampler without end."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice, tee
from typing import Any

import numpy as np
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    WeightedRandomSampler,
    default_collate,
)

from subcca._base.kernels import Array
from subcca._input.schema import (
    Schema,
    read_for_fit,
    refuse_confounds,
    require_all,
    require_several,
)
from subcca._input.split import Split
from subcca._input.views import Views, stacked
from subcca.neural._arrays import Shape, checked_empty_rows, filled, flattened
from subcca.neural._collating import checked, collate
from subcca.neural._holdout import split_holdout
from subcca.neural._randomness import own_generator

Fetch = Callable[[Iterable[Array]], Iterator[Any]]

# The most rows that are set aside to stop on, to fit the head on, and to scale the inputs by.
_MOST_ROWS = 10_000, 20_000, 20_000
_MOST_CELLS = 2**27
_READ_ROWS = 256


@dataclass(frozen=True)
class TrainingRows:
    """Three disjoint parts: training rows, rows that stop the training, and rows for the head."""

    schema: Schema
    shapes: dict[Any, Shape]
    stopping: Views
    head: Views
    sample: Views  # some of the training rows
    n_training: int | None  # None without end
    batches: Callable[[int, int], Iterator[Views]]  # of a size, from a step on
    in_memory: tuple[Views, Array] | None = None  # all rows, and which of them train

    def with_stopping(self, seed: int) -> "TrainingRows":
        """These rows, but training on the sample and the stopping rows together."""
        views = stacked([self.sample, self.stopping])

        def batches(size: int, step: int) -> Iterator[Views]:
            return (views[batch] for batch in shuffled(len(views), size, seed, step))

        return replace(self, batches=batches, in_memory=(views, np.arange(len(views))))


def is_stream(X: Any) -> bool:
    if isinstance(X, DataLoader):
        return isinstance(X.dataset, IterableDataset) or X.batch_sampler is None
    return isinstance(X, Iterator | IterableDataset) or callable(X)


def is_data_set(X: Any) -> bool:
    return isinstance(X, Dataset | DataLoader) and not is_stream(X)


def split_rows(X: Any, split: Split, holdout: float, fewest: int, seed: int) -> TrainingRows:
    """Read any input, and set rows aside. Each part gets at least ``fewest``."""
    if is_stream(X):
        return _split_stream(_stream(X), split, holdout, fewest, seed)
    if is_data_set(X):
        places, fetch = _indexed(X, seed)
        places = np.unique(places)
        _require_rows(len(places), fewest)
        _, schema, shapes = _describe(next(fetch([places[:2]])), split)
        return _split_places(schema, shapes, places, fetch, holdout, fewest, seed)
    return _split_memory(*_describe(X, split), holdout, fewest, seed)


def in_order(X: Dataset | DataLoader) -> Iterator[Any]:
    """All rows of a data set in batches, unshuffled."""
    places, fetch = _indexed(X, 0)
    if not len(places):
        raise ValueError("The data set has no rows. Pass some rows.")
    return fetch(_pieces(places))


def shuffled(n: int, size: int, seed: int, first_step: int) -> Iterator[Array]:
    """Batches of positions, epoch after epoch. Each is full; leftovers wait for a later epoch."""
    first_epoch, skipped = divmod(first_step, n // size)
    orders = (np.random.default_rng([seed, epoch]).permutation(n) for epoch in count(first_epoch))
    batches = chain.from_iterable(order[: n - n % size].reshape(-1, size) for order in orders)
    return islice(batches, skipped, None)


def _describe(X: Any, split: Split) -> tuple[Views, Schema, dict[Any, Shape]]:
    flat, shapes = flattened(X)
    refuse_confounds(flat)
    views, schema = read_for_fit(flat, split)
    require_several(schema.layout)
    return views, schema, shapes


def _read(schema: Schema, batch: Any) -> Views:
    views = schema.read(flattened(batch)[0], "NeuralGCCA")
    require_all(views, "Fitting needs every view.")
    try:
        return filled(views)
    except ValueError as error:
        raise ValueError(f"In one batch, whose rows are shuffled, {error}") from None


def _require_rows(n: int, fewest: int) -> None:
    if n < 3 * fewest:
        raise ValueError(
            f"The views have only {n} sample(s), and encoders with this many outputs need at "
            f"least {3 * fewest}: to train on, to stop on and for the head. Use GCCA."
        )


def _caps(schema: Schema, fewest: int) -> list[int]:
    affordable = max(_MOST_CELLS // sum(schema.layout.widths), 8 * fewest)
    return [max(min(most, affordable), fewest) for most in _MOST_ROWS]


def _pieces(places: Array) -> list[Array]:
    return np.split(places, range(_READ_ROWS, len(places), _READ_ROWS))


def _split_memory(
    views: Views, schema: Schema, shapes: dict[Any, Shape], *options: Any
) -> TrainingRows:
    def fetch(batches: Iterable[Array]) -> Iterator[Views]:
        return (views[batch] for batch in batches)

    places = np.flatnonzero(~checked_empty_rows(views))
    return _split_places(schema, shapes, places, fetch, *options, views=views)  # type: ignore[misc]


def _split_places(
    schema: Schema,
    shapes: dict[Any, Shape],
    places: Array,
    fetch: Fetch,
    holdout: float,
    fewest: int,
    seed: int,
    views: Views | None = None,
) -> TrainingRows:
    n, caps = len(places), _caps(schema, fewest)
    _require_rows(n, fewest)
    sizes = [int(np.clip(holdout * n / 2, fewest, min(cap, (n - fewest) // 2))) for cap in caps[:2]]
    *held_out, training = split_holdout(places, sizes, seed, views)

    def read(batches: Iterable[Array]) -> Iterator[Views]:
        return (_read(schema, batch) for batch in fetch(batches))

    def batches(size: int, step: int) -> Iterator[Views]:
        return read(training[batch] for batch in shuffled(len(training), size, seed, step))

    stopping, head, sample = (
        stacked(list(read(_pieces(part)))) for part in (*held_out, training[: caps[2]])
    )
    in_memory = None if views is None else (views, training)
    return TrainingRows(schema, shapes, stopping, head, sample, len(training), batches, in_memory)


def _indexed(X: Dataset | DataLoader, seed: int) -> tuple[Array, Fetch]:
    """The indices that a data set or its loader covers, and a way to load any batches of them."""
    # Loaders and samplers would draw from the global generator, which another thread's fit may use.
    generator = own_generator(seed)
    if isinstance(X, DataLoader):
        # Its sampler may leave test rows out, so those must not be trained on.
        chosen = getattr(X.batch_sampler, "sampler", None) or chain(*X.batch_sampler or ())
        if isinstance(chosen, WeightedRandomSampler) or getattr(chosen, "replacement", False):
            raise ValueError(
                "The loader's sampler weights or repeats rows, and every row must count once. "
                "Pass the Dataset, or a Subset of it."
            )
        if hasattr(chosen, "generator"):
            chosen = copy.copy(chosen)
            chosen.generator = generator
        places, data = np.fromiter(chosen, dtype=int), X.dataset
        if not isinstance(chosen, list | tuple | range | np.ndarray):
            places.sort()
        options = _options(X)
    else:
        places, data, options = np.arange(len(X)), X, {}  # type: ignore[arg-type]

    def fetch(batches: Iterable[Array]) -> Iterator[Any]:
        wanted, rows = tee(batch.tolist() for batch in batches)
        loader = DataLoader(data, batch_sampler=wanted, generator=generator, **options)
        return _loaded(loader, rows)

    return places, fetch


def _options(loader: DataLoader) -> dict[str, Any]:
    kept = ("collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context")
    return {name: getattr(loader, name) for name in kept}


def _loaded(loader: DataLoader, rows: Iterable[Sequence[int]]) -> Iterator[Any]:
    """A ``collate_fn`` of the user's may pad or drop what it likes."""
    if loader.collate_fn is not default_collate:
        return iter(loader)
    loader.collate_fn = collate
    return checked(loader, rows)


def _stream(X: Any) -> Iterator[Any]:
    if isinstance(X, IterableDataset):
        X = DataLoader(X, batch_size=_READ_ROWS)
    if type(X) is DataLoader and (size := X.batch_size):  # a subclass may have its own __iter__
        loader = DataLoader(
            X.dataset,
            size,
            drop_last=X.drop_last,
            generator=X.generator,
            timeout=X.timeout,
            prefetch_factor=X.prefetch_factor,
            **_options(X),
        )
        return _loaded(loader, (range(start, start + size) for start in count(0, size)))
    return (X(8 * _READ_ROWS) for _ in count()) if callable(X) else iter(X)


def _split_stream(stream: Iterator[Any], split: Split, *options: Any) -> TrainingRows:
    first = next(stream, None)
    if first is None:
        raise ValueError("The sampler gave no rows. If it was used before, make a new one.")
    _, schema, shapes = _describe(first, split)
    read = (_read(schema, batch) for batch in chain([first], stream))
    ends = np.cumsum(_caps(schema, options[1]))
    start = _at_least(read, ends[-1])
    if len(start) < ends[-1]:  # it has ended, and its rows are few enough to keep
        return _split_memory(start, schema, shapes, *options)

    def batches(size: int, step: int) -> Iterator[Views]:
        rest = start[ends[1] :]
        while len(rest := _at_least(chain([rest], read), size)) >= size:
            yield rest[:size]
            rest = rest[size:]

    stopping, head, sample = (start[a:b] for a, b in zip([0, *ends], ends))
    return TrainingRows(schema, shapes, stopping, head, sample, None, batches)


def _at_least(parts: Iterator[Views], n: int) -> Views:
    taken = []
    for part in parts:
        taken.append(part)
        if (n := n - len(part)) <= 0:
            break
    return stacked(taken)
