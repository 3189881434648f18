"""`num_rows`, `index` and `split`."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from torch import Tensor

from .._arguments import integer
from .._arrays import kernels
from .._arrays.basics import along
from .._arrays.memory import check_pieces
from .._arrays.segments import is_jagged
from .._tree.builds import flatten, unflatten
from .._tree.errors import BadArgument, verb
from .._tree.nodes.base import ROWS
from .kinds import Classifier
from .parts import needs_no_preparing
from .ragged import Ragged, ragged_like, segments_in
from .rows import Rows, as_rows
from .selection import Selection
from .shards import Shards, rows_of_data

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
def index(tree: T | Shards[T], idx: object) -> T:
    """`array[idx]` for every array and column of `tree`. Takes what a tensor takes but a bool.

    Columns follow the first part of a tuple index. Integers and slices give views, as in torch.

    Examples:
        >>> data = {"x": torch.tensor([10, 20, 30]), "name": ["a", "b", "c"]}
        >>> tt.index(data, data["x"] > 10)
        {'x': tensor([20, 30]), 'name': ['b', 'c']}
    """
    if type(tree) is Shards:
        rows = rows_of_data(tree)
        return rows.build(Selection(idx, rows.count).apply(rows))  # type: ignore[no-any-return]
    selection = None
    if not needs_no_preparing(idx):
        first = idx[0] if isinstance(idx, tuple) and idx else idx
        selection = Selection(idx, as_rows(tree).count if type(first) is range else None)
    classifier = Classifier()
    leaves, structure = flatten(
        tree, classifier.is_column, selection.purpose if selection else ROWS
    )
    attempt = selection.attempt(leaves) if selection else kernels.gather(leaves, idx)
    selected, declined = attempt
    if declined or not leaves:
        rows = Rows(leaves, structure, classifier).unless_ambiguous()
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
    check_pieces(whole)
    return [size] * whole + [rest] * (rest > 0)


def cut(value: Any, sizes: list[int], dim: int) -> Sequence[object]:
    """Consecutive views of an array or a `Ragged`, or parts of a column."""
    if isinstance(value, Tensor) and (dim or not is_jagged(value)):
        return value.split_with_sizes(sizes, dim)
    spans = [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
    if isinstance(value, list):
        return [value[span] for span in spans]
    if isinstance(value, (Ragged, Tensor)):
        segments = segments_in(value)
        return [ragged_like(value, segments.span(span.start, span.stop)) for span in spans]
    return [value[along(dim % value.ndim, span) if dim else span] for span in spans]
