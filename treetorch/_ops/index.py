"""`index` and `split`."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._engine.errors import Fault, brief, reports_paths
from .._engine.nodes.base import RESHAPE, ROWS
from .arguments import integer
from .arrays import along, as_tensor, is_ordinary
from .leaves import column_like
from .rows import Rows, as_rows

T = TypeVar("T")

# `index_select` has no kernel for vectors of these.
_NO_INDEX_SELECT = (torch.uint16, torch.uint32, torch.uint64)


@reports_paths
def index(tree: T, idx: Any) -> T:
    """`array[idx]` for every array and column of `tree`. Takes what a tensor takes.

    Columns follow the first part of a tuple index. Integers and slices give views, as in torch.

    Examples:
        >>> data = {"x": torch.tensor([10, 20, 30]), "name": ["a", "b", "c"]}
        >>> tt.index(data, data["x"] > 10)
        {'x': tensor([20, 30]), 'name': ['b', 'c']}
    """
    selection = Selection(idx)
    rows = as_rows(tree, view=selection.view)
    return rows.build(selection.apply(rows))  # type: ignore[no-any-return]


@reports_paths
def split(tree: T, sizes: int | Sequence[int], dim: int = 0) -> list[T]:
    """Consecutive views of `tree`, as in `torch.split`: all of one size, or of the listed sizes.

    Examples:
        >>> tt.split({"x": torch.arange(3), "name": ["a", "b", "c"]}, [1, 2])
        [{'x': tensor([0]), 'name': ['a']}, {'x': tensor([1, 2]), 'name': ['b', 'c']}]
    """
    rows = as_rows(tree, integer("split", "dim", dim))
    if isinstance(sizes, Sequence):
        parts = [integer("split", "each size", size, 0) for size in sizes]
        if sum(parts) != rows.count:
            raise ValueError(f"split: the sizes add up to {sum(parts)}, for {rows.count} rows.")
    else:
        parts = even_sizes(rows.count, integer("split", "sizes", sizes, 1)) or [0]
    pieces = rows.map(lambda x: cut(x, parts, rows.dim), lambda x: cut(x, parts, 0))
    return rows.build_many(pieces, len(parts))


def even_sizes(total: int, size: int) -> list[int]:
    whole, rest = divmod(total, size)
    return [size] * whole + [rest] * (rest > 0)


def cut(value: Any, sizes: list[int], dim: int) -> Sequence[Any]:
    """Consecutive views of an array, or parts of a column."""
    if isinstance(value, Tensor):
        return value.split_with_sizes(sizes, dim)
    spans = [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
    if isinstance(value, list):
        return [column_like(value, value[span]) for span in spans]
    return [value[along(dim % value.ndim, span) if dim else span] for span in spans]


def selects_fast(tensor: Tensor) -> bool:
    """`index_select` is several times faster than `[]`, but may copy all of a strided source."""
    return is_ordinary(tensor) and tensor.is_contiguous() and tensor.dtype not in _NO_INDEX_SELECT


class Selection:
    """One index, in the forms that select the same rows of tensors, NumPy arrays and columns."""

    def __init__(self, idx: Any) -> None:
        is_tuple = isinstance(idx, tuple)
        self.parts = tuple([_normalise(part) for part in idx]) if is_tuple else (_normalise(idx),)
        self.first: Any = self.parts[0] if self.parts else slice(None)
        self.for_torch = self.parts if is_tuple else self.first
        self.is_basic = type(self.for_torch) in (int, slice)
        is_vector = isinstance(self.first, Tensor) and self.first.ndim <= 1
        is_simple = is_vector or type(self.first) in (int, slice)
        self.view = ROWS if is_simple and len(self.parts) == 1 else RESHAPE
        self.is_gather = self.view == ROWS and not is_dynamo_compiling() and _is_gather(self.first)

    def apply(self, rows: Rows) -> list[Any]:
        return rows.map(self.of_array, self.of_column)

    def key_for(self, array: Any) -> Any:
        if self.is_basic:
            return self.first
        if isinstance(array, Tensor):
            parts = [_reachable(part, array) for part in self.parts]
            return tuple(parts) if isinstance(self.for_torch, tuple) else parts[0]
        # NumPy would take a tensor of one element for an integer.
        return tuple(x.cpu().numpy() if isinstance(x, Tensor) else x for x in self.parts)

    def of_array(self, array: Any) -> Any:
        if self.is_gather and isinstance(array, Tensor) and array.is_cpu and selects_fast(array):
            try:
                return array.index_select(0, self.first)
            except (IndexError, RuntimeError):  # negative, which `[]` takes, or out of range
                pass
        return array[self.key_for(array)]

    def of_column(self, column: list[Any]) -> Any:
        return _pick(column, self.positions(len(column)))

    def positions(self, count: int) -> Any:
        """The selected rows: a position, or a sequence of them, nested like the index."""
        first = self.first
        if isinstance(first, slice):
            if sum(isinstance(part, Tensor) and part.ndim > 0 for part in self.parts) < 2:
                return range(count)[first]
        elif type(first) is int:
            return first
        elif isinstance(first, Tensor) and self._keeps_shape(first):
            if first.dtype != torch.bool:
                return first.tolist()
            if first.ndim == 1:
                return first.nonzero()[:, 0].tolist()
        raise Fault(
            "a column has one dimension",
            "this index does not say plainly which rows it takes. Start it with an integer, a "
            "slice, positions or a 1-d mask, and index the other dimensions in a second call.",
        )

    def _keeps_shape(self, first: Tensor) -> bool:
        """Whether no later part of the index broadcasts the first one to another shape."""
        others = [part.shape for part in self.parts[1:] if isinstance(part, Tensor)]
        if first.dtype == torch.bool:
            return all(len(shape) <= 1 for shape in others)
        return first.ndim == 0 or np.broadcast_shapes(first.shape, *others) == first.shape


def _is_gather(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dtype == torch.int64 and part.ndim == 1 and part.is_cpu


def _reachable(part: Any, array: Tensor) -> Any:
    return part.to(array.device) if isinstance(part, Tensor) and not part.is_cpu else part


def _pick(column: list[Any], positions: Any) -> Any:
    if isinstance(positions, int):
        return column[positions]
    if positions and isinstance(positions[0], list):
        return column_like(column, [_pick(column, nested) for nested in positions])
    return column_like(column, [column[position] for position in positions])


def _normalise(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, int):
        return part
    if type(part) is Tensor and part.dtype is torch.int64:
        return part
    if isinstance(part, slice):
        if part.step is not None and part.step < 0:
            raise ValueError("index: tensors take no negative step. Pass the positions instead.")
        return part
    if isinstance(part, np.ndarray):
        part = as_tensor(part)
    elif isinstance(part, (list, tuple, range)):
        part = torch.tensor(part, dtype=None if len(part) else torch.int64, device="cpu")
    elif isinstance(part, np.integer):
        return int(part)
    if not isinstance(part, Tensor) or part.is_floating_point() or part.is_complex():
        raise TypeError(f"index: expected integers, a slice or a mask, got {brief(part)}.")
    if part.dtype == torch.uint8:
        raise TypeError(
            "index: uint8 is a mask to torch but positions to NumPy. Use bool or int64."
        )
    return part if part.dtype == torch.bool else part.long()
