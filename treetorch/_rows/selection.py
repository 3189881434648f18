"""An index, checked once and applied to each leaf."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._arrays import kernels
from .._arrays.basics import Positions, selects_fast, take
from .._arrays.copying import own_entries
from .._arrays.sharded import Sharded
from .._tree.classes import Array, NumPyArray
from .._tree.errors import Fault
from .._tree.nodes.base import RESHAPE, ROWS, Purpose
from .kinds import COLUMN, CONSTANT, RAGGED, Kind, column_like, entries_at
from .parts import Part, parts_of_index, positions_in, selects_rows
from .ragged import Ragged, select_rows
from .rows import Rows
from .take import take_rows

# A position, or a sequence of them that is nested like the index.
NestedPositions: TypeAlias = "int | Sequence[NestedPositions]"


class Selection:
    """One index, in the forms that select the same rows of tensors, NumPy arrays and columns."""

    def __init__(self, idx: object, count: int | None = None) -> None:
        self.is_tuple = isinstance(idx, tuple)
        self.parts = parts_of_index(idx, count)
        first = self.first = self.parts[0] if self.parts else slice(None)
        self.is_basic = (type(first) is int or type(first) is slice) and not self.is_tuple
        self.purpose: Purpose = ROWS if selects_rows(self.parts) else RESHAPE

    def settled(self) -> "Selection":
        """The same, with no memory that a write could change."""
        if self.is_basic and type(self.first) is int:
            return self
        parts = tuple(map(_settle, self.parts))
        return Selection(parts if self.is_tuple else parts[0])

    def attempt(self, leaves: list[object]) -> kernels.Attempt:
        """What the kernel can select. It takes only arrays of as many rows as the first."""
        return (
            kernels.gather(leaves, self.first) if self.purpose == ROWS else kernels.declined(leaves)
        )

    def apply(self, rows: Rows, attempt: kernels.Attempt | None = None) -> list[object]:
        attempt = attempt or self.attempt(rows.leaves)
        return kernels.finish(rows.structure, attempt, self._of_leaf, rows.leaves, rows.kinds)

    def _of_leaf(self, leaf: Any, kind: Kind) -> object:
        if kind == COLUMN:
            positions = self.positions(len(leaf))
            picked = _pick(leaf, positions)
            return own_entries(picked) if self._copies() and type(positions) is not int else picked
        if kind == CONSTANT:
            return leaf
        if type(leaf) is Sharded:
            return _of_shards(leaf, kind, positions_in(self.parts, leaf.count, "a Shards"))
        if kind == RAGGED and (self.purpose == ROWS or isinstance(leaf, Ragged)):
            return select_rows(leaf, self.parts)
        if self.is_basic:
            return leaf[self.first]
        if self.purpose == ROWS and _may_select(leaf, self.first):
            try:
                return leaf.index_select(0, self.first)
            except (IndexError, RuntimeError):  # negative, which `[]` takes, or out of range
                pass
        taken = take(*self.place_in(leaf))
        return own_entries(taken) if self._copies() else taken

    def _copies(self) -> bool:
        return any(map(_is_advanced, self.parts))

    def place_in(self, array: Array) -> tuple[Array, Any]:
        """The array or a view of it, and the key that selects from that."""
        if self.is_basic:
            return array, self.first
        if isinstance(array, Tensor):
            parts = [_reachable(part, array) for part in self.parts]
            return array, tuple(parts) if self.is_tuple else parts[0]
        if len(self.parts) > 1 and self._copies():
            return _as_torch_would(array, self.parts)
        return array, tuple(map(_for_numpy, self.parts))

    def positions(self, count: int) -> NestedPositions:
        first = self.first
        if isinstance(first, slice):
            if sum(map(_is_advanced, self.parts)) < 2:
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


def _of_shards(leaf: Sharded, kind: Kind, wanted: int | Positions) -> object:
    if isinstance(wanted, int):
        one: Any = take_rows(leaf, kind, range(wanted, wanted + 1))
        return one[0]
    return take_rows(leaf, kind, wanted)


def _is_advanced(part: Part) -> bool:
    return isinstance(part, Tensor) and (part.ndim > 0 or part.dtype == torch.bool)


def _settle(part: Part) -> Part:
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    return part.clone() if isinstance(part, Tensor) else part


def _for_numpy(part: Part) -> object:
    # NumPy would take a tensor of one element for an integer.
    return part.cpu().numpy() if isinstance(part, Tensor) else part


def _as_torch_would(array: NumPyArray, parts: tuple[Part, ...]) -> tuple[Array, object]:
    """Torch applies integers first. To NumPy they are positions, which can move to the front."""
    basic: list[Any] = []
    advanced: list[object] = []
    for part in parts:
        width = array.ndim - sum(map(_width, parts)) if part is Ellipsis else _width(part)
        if part is Ellipsis or _is_advanced(part):
            basic += [slice(None)] * width
            advanced += [slice(None)] * width if part is Ellipsis else [_for_numpy(part)]
        else:
            basic.append(int(part) if isinstance(part, Tensor) else part)
            advanced += [slice(None)] * (part is None or isinstance(part, slice))
    return array[(*basic, ...)], tuple(advanced)


def _width(part: Part) -> int:
    """How many dimensions of the array it stands for."""
    if isinstance(part, Tensor) and part.dtype == torch.bool:
        return part.ndim
    return 0 if part is None or part is Ellipsis else 1


def _may_select(array: Array, part: Part) -> bool:
    """Whether `index_select` may be tried. Traced code could not catch its refusal."""
    if is_dynamo_compiling() or not (isinstance(part, Tensor) and isinstance(array, Tensor)):
        return False
    is_vector = part.dtype == torch.int64 and part.ndim == 1
    return is_vector and part.is_cpu and array.is_cpu and selects_fast(array)


def _reachable(part: Part, array: Tensor) -> Part:
    return part.to(array.device) if isinstance(part, Tensor) and not part.is_cpu else part


def _pick(column: list[object], positions: Any) -> object:
    if isinstance(positions, int):
        return column[positions]
    if positions and isinstance(positions[0], list):
        return column_like(column, [_pick(column, nested) for nested in positions])
    return entries_at(column, positions)
