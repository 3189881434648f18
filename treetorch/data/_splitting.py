"""Splitting and joining datasets."""

import math
import numbers
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import torch
from torch.utils.data import Subset, TensorDataset

from .._arguments import check_generator, inputs
from .._orders.torch_shuffle import permutation
from .._rows.index import index
from .._rows.join import cat
from .._rows.rows import as_rows
from .._tree.errors import BadArgument, brief, unnamed, verb
from ._kinds import dataset_length, is_tree, rows_of, with_rows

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
