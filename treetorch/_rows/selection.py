"""An index, checked once and applied to each leaf."""

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._arrays import kernels
from .._arrays.basics import as_tensor, selects_fast, take
from .._arrays.copying import own_entries
from .._tree.classes import Array, NumPyArray
from .._tree.errors import BadArgument, Fault, brief
from .._tree.nodes.base import RESHAPE, ROWS, View
from .kinds import ARRAY, COLUMN, Kind, column_like
from .rows import Rows

Part = int | slice | Tensor | EllipsisType | None
# A position, or a sequence of them that is nested like the index.
Positions: TypeAlias = "int | Sequence[Positions]"


class Selection:
    """One index, in the forms that select the same rows of tensors, NumPy arrays and columns."""

    def __init__(self, idx: object) -> None:
        self.is_tuple = isinstance(idx, tuple)
        self.parts = tuple(map(_normalise, idx)) if isinstance(idx, tuple) else (_normalise(idx),)
        first = self.first = self.parts[0] if self.parts else slice(None)
        is_simple = type(first) is int or type(first) is slice
        self.is_basic = is_simple and not self.is_tuple
        is_simple = is_simple or (isinstance(first, Tensor) and first.ndim <= 1)
        self.view: View = ROWS if is_simple and len(self.parts) == 1 else RESHAPE

    def settled(self) -> "Selection":
        """The same, with no memory that a write could change."""
        if self.is_basic and type(self.first) is int:
            return self
        parts = tuple(map(_settle, self.parts))
        return Selection(parts if self.is_tuple else parts[0])

    def attempt(self, leaves: list[object]) -> kernels.Attempt:
        """What the kernel can select. It takes only arrays of as many rows as the first."""
        return kernels.gather(leaves, self.first) if self.view == ROWS else kernels.declined(leaves)

    def apply(self, rows: Rows, attempt: kernels.Attempt | None = None) -> list[object]:
        attempt = attempt or self.attempt(rows.leaves)
        return kernels.finish(rows.structure, attempt, self._of_leaf, rows.leaves, rows.kinds)

    def _of_leaf(self, leaf: Any, kind: Kind) -> object:
        if kind == COLUMN:
            positions = self.positions(len(leaf))
            picked = _pick(leaf, positions)
            return own_entries(picked) if self._copies() and type(positions) is not int else picked
        if kind != ARRAY:
            return leaf
        if self.is_basic:
            return leaf[self.first]
        if self.view == ROWS and _may_select(leaf, self.first):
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

    def positions(self, count: int) -> Positions:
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


def _is_advanced(part: Part) -> bool:
    if isinstance(part, Tensor):
        return part.ndim > 0 or part.dtype == torch.bool
    return isinstance(part, bool)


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
    return 0 if part is None or part is Ellipsis or isinstance(part, bool) else 1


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
    return column_like(column, [column[position] for position in positions])


def _normalise(part: object) -> Part:
    if part is None or part is Ellipsis or isinstance(part, int):
        return part
    if type(part) is Tensor and part.dtype is torch.int64:
        return part
    if isinstance(part, slice):
        if part.step is not None and part.step < 0:
            raise BadArgument(
                ValueError, "tensors take no negative step. Pass the positions instead."
            )
        return part
    if isinstance(part, np.ndarray):
        part = as_tensor(part)
    elif isinstance(part, (list, tuple, range)):
        part = _as_index(part)
    elif isinstance(part, np.integer):
        return int(part)
    if not isinstance(part, Tensor) or part.is_floating_point() or part.is_complex():
        raise BadArgument(TypeError, f"expected integers, a slice or a mask, got {brief(part)}.")
    if part.dtype == torch.uint8:
        raise BadArgument(
            TypeError, "uint8 is a mask to torch but positions to NumPy. Use bool or int64."
        )
    return part if part.dtype == torch.bool else part.long()


def _as_index(entries: Sequence[object]) -> Tensor:
    if entries and isinstance(entries[0], np.integer):  # torch cannot read every sort of them
        return as_tensor(np.array(entries))
    if entries and type(entries) is list and type(entries[0]) is int:
        [vector], declined = kernels.collate([entries])
        if not declined:
            return cast(Tensor, vector)
    return torch.tensor(entries, dtype=None if len(entries) else torch.int64, device="cpu")
