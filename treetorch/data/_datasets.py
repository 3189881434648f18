"""Splitting, joining and sampling a dataset, which may be a tree or one of torch's."""

import copy
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import torch
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset

from .._arguments import check_generator, inputs, integer
from .._orders.torch_shuffle import permutation
from .._rows.index import index
from .._rows.join import cat
from .._rows.rows import as_rows
from .._tree.classes import ARRAY_TYPES, TABLE_ADVICE
from .._tree.column import Column
from .._tree.errors import BadArgument, brief, unnamed, verb
from .._tree.registry import is_node
from ._tree_dataset import dataset_of

T = TypeVar("T")

_cat, _index = unnamed(cat), unnamed(index)


@verb
def train_test_data_split(
    dataset: object, train_fraction: float, generator: torch.Generator | None = None
) -> tuple[Any, Any]:
    """A random `(train, test)` pair. The train size is rounded down: 0.29 of 100 is 29.

    A `TensorDataset` or a tree gives two of its own class, and any other map-style dataset two
    `Subset`s. A list is a dataset of samples, unless it holds only arrays, as `[x, y]` does.

    Examples:
        >>> train, test = tt.data.train_test_data_split({"x": torch.arange(100)}, 0.29)
        >>> len(train["x"]), len(test["x"])
        (29, 71)
    """
    fraction = _exact(train_fraction)
    check_generator(generator)
    count = as_rows(dataset).count if is_tree(dataset) else dataset_length(dataset)
    order = permutation(count, generator)
    size = math.floor(fraction * count)
    return _take(dataset, order[:size]), _take(dataset, order[size:])


def _take(dataset: Any, positions: torch.Tensor) -> object:
    if isinstance(dataset, TensorDataset):
        return with_rows(dataset, _index(rows_of(dataset), positions))
    return _index(dataset, positions) if is_tree(dataset) else Subset(dataset, positions.tolist())


@verb
def concatenate_data(datasets: Iterable[T]) -> T:
    """One dataset of the first's class, from `TensorDataset`s or trees with the same columns.

    Examples:
        >>> from torch.utils.data import TensorDataset
        >>> parts = [TensorDataset(torch.ones(1)), TensorDataset(torch.zeros(2))]
        >>> tt.data.concatenate_data(parts)[:]
        (tensor([1., 0., 0.]),)
    """
    parts: list[Any] = inputs(datasets)
    if all(isinstance(part, TensorDataset) for part in parts):
        return with_rows(parts[0], _cat([rows_of(part) for part in parts]))  # type: ignore[return-value]
    for position, part in enumerate(parts):
        if not is_tree(part):
            raise BadArgument(
                TypeError,
                f"input {position} is {brief(part)}. Pass only TensorDatasets "
                "or only trees, or use torch's ConcatDataset.",
            )
        as_rows(part)  # rows that are out of step in one part would shift all that follow
    return _cat(parts)  # type: ignore[no-any-return]


@verb
def split_list(list_: Sequence[T], splits: Iterable[float]) -> list[Sequence[T]]:
    """Consecutive parts of `list_` by ratio. The largest remainders get the items left over.

    Examples:
        >>> tt.data.split_list([1, 2, 3, 4, 5], (0.6, 0.2, 0.2))
        [[1, 2, 3], [4], [5]]
    """
    ratios = [_exact(ratio) for ratio in splits]
    total = sum(ratios)
    if not math.isclose(total, 1, abs_tol=1e-7):
        raise BadArgument(ValueError, f"the ratios must add up to 1, not {float(total)}.")
    shares = [ratio / total * len(list_) for ratio in ratios]
    sizes = [math.floor(share) for share in shares]
    by_remainder = sorted(range(len(sizes)), key=lambda part: sizes[part] - shares[part])
    for part in by_remainder[: len(list_) - sum(sizes)]:
        sizes[part] += 1
    return [list_[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def _exact(fraction: object) -> Fraction:
    """The fraction that a float stands for: 29/100 for 0.29, and 1/3 for `1 / 3`."""
    if isinstance(fraction, bool) or not isinstance(fraction, numbers.Real):
        raise BadArgument(TypeError, f"a fraction must be a number, got {brief(fraction)}.")
    if not 0 <= float(fraction) <= 1:
        raise BadArgument(ValueError, f"a fraction must be from 0 to 1, got {fraction}.")
    return Fraction(str(fraction)).limit_denominator(10**12)


@verb
def random_batch_input(
    dataset: Any, batch_size: int, generator: torch.Generator | None = None
) -> Iterator[tuple[Any, bool]]:
    """Endless `(batch, epoch_ended)` pairs from a tree, or a dataset that takes an index tensor.

    Every batch is full. Each epoch holds each row once, in a fresh order, and a batch that spans
    two epochs holds no row twice. `epoch_ended` is true on the batch that completes an epoch.

    Examples:
        >>> batches = tt.data.random_batch_input(torch.arange(5), 2)
        >>> [next(batches)[1] for _ in range(5)]
        [False, False, True, False, True]
    """
    check_generator(generator)
    if is_tree(dataset):
        dataset = dataset_of(dataset)
    elif isinstance(dataset, list):
        raise BadArgument(TypeError, "a list of samples takes no index tensor. Collate it first.")
    count = dataset_length(dataset)
    if integer("batch_size", batch_size, 1) > count:
        raise BadArgument(ValueError, f"batch_size {batch_size} is more than the {count} rows.")
    return ((dataset[rows], ended) for rows, ended in _endless_rows(count, batch_size, generator))


def _endless_rows(
    count: int, batch_size: int, generator: torch.Generator | None
) -> Iterator[tuple[torch.Tensor, bool]]:
    order = permutation(count, generator)
    while True:
        while len(order) > batch_size:
            yield order[:batch_size], False
            order = order[batch_size:]
        fresh = permutation(count, generator)
        head = fresh[~torch.isin(fresh, order)][: batch_size - len(order)]
        yield torch.cat([order, head]), True
        # Shuffled again, or the rows that `head` passed over would come up early.
        rest = fresh[~torch.isin(fresh, head)]
        order = rest[permutation(len(rest), generator)]


@verb
def sampler_to_iterator(dataset: Any, sampler: Iterable[object]) -> Iterator[Any]:
    """The example for each index of `sampler`, and a list of them for each list or tuple.

    Examples:
        >>> list(tt.data.sampler_to_iterator(["a", "b", "c"], [2, (0, 1)]))
        ['c', ['a', 'b']]
    """
    if not hasattr(dataset, "__getitem__"):
        raise BadArgument(TypeError, f"cannot index {brief(dataset)}.")
    return (
        [dataset[i] for i in key] if isinstance(key, list | tuple) else dataset[key]
        for key in sampler
    )


def is_tree(data: object) -> bool:
    """A list is a dataset of samples, unless it is a list of arrays such as `[x, y]`."""
    if isinstance(data, Dataset):
        return False
    if isinstance(data, Sequence) and not isinstance(data, tuple):
        is_listed = isinstance(data, list) and not isinstance(data, Column) and len(data) > 0
        return is_listed and all(isinstance(item, ARRAY_TYPES) for item in data)
    return isinstance(data, ARRAY_TYPES) or is_node(data)


def dataset_length(dataset: Any) -> int:
    is_map_style = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_map_style or isinstance(dataset, IterableDataset | str):
        raise BadArgument(
            TypeError, f"expected a tree or a map-style dataset, got {brief(dataset)}."
        )
    if _goes_by_label(dataset):
        raise BadArgument(
            TypeError,
            f"indexing a {type(dataset).__name__} does not give its rows by position. "
            + TABLE_ADVICE,
        )
    return len(dataset)


def _goes_by_label(dataset: Any) -> bool:
    """A table of pandas or Arrow, or a pandas column whose labels are not its positions."""
    if hasattr(type(dataset), "iloc"):
        return dataset.ndim > 1 or list(dataset.index) != list(range(len(dataset)))
    return hasattr(type(dataset), "itercolumns")


def rows_of(dataset: TensorDataset) -> dict[str, object]:
    """The tensors of a dataset, and any array or list with an entry a row that a subclass keeps."""
    count = len(dataset.tensors[0])
    rows: dict[str, object] = {"tensors": tuple(dataset.tensors)}
    for name, value in vars(dataset).items():
        if name == "tensors":
            continue
        if isinstance(value, list) and len(value) == count:
            rows[name] = Column(value)
        elif isinstance(value, ARRAY_TYPES) and value.shape[:1] == (count,):
            rows[name] = value
    return rows


def with_rows(dataset: TensorDataset, rows: dict[str, object]) -> TensorDataset:
    """A subclass may have any constructor, so it is copied instead."""
    result = copy.copy(dataset)
    for name, value in rows.items():
        was_list = type(vars(dataset)[name]) is list
        vars(result)[name] = list(value) if was_list and isinstance(value, list) else value
    return result
