"""`num_rows`, `index` and `split`."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._arguments import integer
from .._arrays import kernels
from .._arrays.memory import check_pieces
from .._tree.builds import flatten, unflatten
from .._tree.errors import BadArgument, verb
from .._tree.nodes.base import RESHAPE, ROWS
from .kinds import Classifier
from .rows import Rows, TreeOrView, View, as_rows, checked_rows, rows_of_data
from .selection import index_of

T = TypeVar("T")


@verb
def num_rows(tree: object, dim: int = 0) -> int:
    """The number of rows, which all arrays and columns of `tree` must share.

    Examples:
        >>> tt.num_rows({"x": torch.zeros(3, 5), "names": ["a", "b", "c"], "split": "train"})
        3
    """
    return rows_of_data(tree, integer("dim", dim)).count


@verb
def index(tree: TreeOrView[T], idx: object) -> T:
    """`array[idx]` for every array and column of `tree`. Takes what a tensor takes but a bool.

    A column follows as many parts of a tuple index as it has dimensions. Integers and slices give
    views, as in torch.

    Examples:
        >>> data = {"x": torch.tensor([10, 20, 30]), "name": ["a", "b", "c"]}
        >>> tt.index(data, data["x"] > 10)
        {'x': tensor([20, 30]), 'name': ['b', 'c']}
    """
    if isinstance(tree, View):
        return take_tree(tree._rows, idx)  # type: ignore[no-any-return]
    if not _suits_the_kernel(idx):
        first = idx[0] if isinstance(idx, tuple) and idx else idx
        selection = index_of(idx, as_rows(tree).count if type(first) is range else None)
        if not selection.is_whole:
            rows = as_rows(tree, 0, RESHAPE)
            return rows.build(rows.take(selection))  # type: ignore[no-any-return]
        idx = selection.first
    # The kernel takes only arrays of equal rows, so if it takes all, they need no other check.
    classifier = Classifier()
    values, structure = flatten(tree, classifier.is_column, ROWS)
    taken, declined = attempt = kernels.gather(values, idx)
    if declined or not values:
        checked_rows(values, structure, classifier).unless_ambiguous().take(index_of(idx), attempt)
    return unflatten(structure, taken)  # type: ignore[no-any-return]


def _suits_the_kernel(idx: object) -> bool:
    if type(idx) is Tensor:
        return idx.dtype is torch.int64 and idx.ndim == 1
    return type(idx) is int or (type(idx) is np.ndarray and idx.dtype == np.int64 and idx.ndim == 1)


def take_tree(rows: Rows, idx: object) -> Any:
    """`index`, for rows that were flattened beforehand."""
    selection = index_of(idx, rows.count)
    if rows.is_stored and not selection.is_whole:  # its nodes must be taken apart in another way
        rows = as_rows(rows.build(rows.values), 0, RESHAPE)
    return rows.build(rows.take(selection))


@verb
def split(tree: T, sizes: int | Sequence[int], dim: int = 0) -> list[T]:
    """Consecutive views of `tree`, as in `torch.split`: all of one size, or of the listed sizes.

    Examples:
        >>> tt.split({"x": torch.arange(3), "name": ["a", "b", "c"]}, [1, 2])
        [{'x': tensor([0]), 'name': ['a']}, {'x': tensor([1, 2]), 'name': ['b', 'c']}]
    """
    rows = as_rows(tree, integer("dim", dim))
    if isinstance(sizes, Sequence):
        parts = [integer("each size", size, 0) for size in sizes]
        if sum(parts) != rows.count:
            raise BadArgument(
                ValueError, f"the sizes add up to {sum(parts)}, for {rows.count} rows."
            )
    else:
        whole, rest = divmod(rows.count, size := integer("sizes", sizes, 1))
        check_pieces(whole)
        parts = [size] * whole + [rest] * (rest > 0 or not whole)
    return rows.split(parts)
