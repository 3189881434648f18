"""`index` and `split`."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

from torch import Tensor

from .._arguments import integer
from .._arrays import kernels
from .._arrays.basics import along
from .._tree.builds import flatten, unflatten
from .._tree.classes import Array
from .._tree.errors import BadArgument, verb
from .._tree.nodes.base import ROWS
from .kinds import Classifier, column_like
from .rows import Rows, as_rows
from .selection import Selection

T = TypeVar("T")


@verb
def index(tree: T, idx: object) -> T:
    """`array[idx]` for every array and column of `tree`. Takes what a tensor takes.

    Columns follow the first part of a tuple index. Integers and slices give views, as in torch.

    Examples:
        >>> data = {"x": torch.tensor([10, 20, 30]), "name": ["a", "b", "c"]}
        >>> tt.index(data, data["x"] > 10)
        {'x': tensor([20, 30]), 'name': ['b', 'c']}
    """
    selection = None if type(idx) is int else Selection(idx)  # an integer needs no preparing
    classifier = Classifier()
    leaves, structure = flatten(tree, classifier.is_column, selection.view if selection else ROWS)
    attempt = selection.attempt(leaves) if selection else kernels.gather(leaves, idx)
    selected, declined = attempt
    if declined or not leaves:
        rows = Rows(leaves, structure, classifier)
        selected = (selection or Selection(idx)).apply(rows, attempt)
    return unflatten(structure, selected)  # type: ignore[no-any-return]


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
        parts = even_sizes(rows.count, integer("sizes", sizes, 1)) or [0]
    pieces = rows.map(lambda x: cut(x, parts, rows.dim), lambda x: cut(x, parts, 0))
    return rows.build_many(pieces, len(parts))


def even_sizes(total: int, size: int) -> list[int]:
    whole, rest = divmod(total, size)
    return [size] * whole + [rest] * (rest > 0)


def cut(value: Array | list[object], sizes: list[int], dim: int) -> Sequence[object]:
    """Consecutive views of an array, or parts of a column."""
    if isinstance(value, Tensor):
        return value.split_with_sizes(sizes, dim)
    spans = [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
    if isinstance(value, list):
        return [column_like(value, value[span]) for span in spans]
    return [value[along(dim % value.ndim, span) if dim else span] for span in spans]
