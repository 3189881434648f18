"""The parts of an index, each in the one form that the row operations read."""

from collections.abc import Sequence
from types import EllipsisType
from typing import cast

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import Positions, as_positions, as_tensor, length_of
from .._arrays.memory import check_size
from .._tree.column import BOOL_INDEX
from .._tree.errors import BadArgument, Fault, brief, located

Part = int | slice | Tensor | EllipsisType | None

_INT64 = np.dtype(np.int64)


def parts_of_index(idx: object, count: int | None) -> tuple[Part, ...]:
    if not isinstance(idx, tuple):
        return (normalise(idx, count),)
    return tuple([normalise(part, None if place else count) for place, part in enumerate(idx)])


def normalise(part: object, count: int | None = None) -> Part:
    """Given the `count` of the rows, a range beyond them is refused before it takes any memory."""
    if type(part) is int or (type(part) is Tensor and part.dtype is torch.int64):
        return part
    if isinstance(part, (bool, np.bool_)):
        raise BadArgument(TypeError, BOOL_INDEX)
    if part is None or part is Ellipsis or isinstance(part, int):
        return part
    if isinstance(part, slice):
        if part.step is not None and part.step < 0:
            raise BadArgument(
                ValueError, "tensors take no negative step. Pass the positions instead."
            )
        return part
    if isinstance(part, np.ndarray):
        part = as_tensor(part)
    elif isinstance(part, range):
        return _positions_of(part, count)
    elif isinstance(part, (list, tuple)):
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


def _positions_of(span: range, count: int | None) -> Tensor:
    if not span:
        return as_positions(range(0))
    if count is not None:
        try:
            _from_zero(span[0], count)
            _from_zero(span[-1], count)
        except IndexError as error:
            raise located(error, ())  # noqa: B904 (it sets the cause)
    check_size(length_of(span) * _INT64.itemsize, f"the positions of {span}", "Pass a slice.")
    return as_positions(span)


def needs_no_preparing(idx: object) -> bool:
    """Whether the kernel reads it as it is: an integer, or a vector of int64."""
    if type(idx) is Tensor:
        return idx.dtype is torch.int64 and idx.ndim == 1
    return type(idx) is int or (type(idx) is np.ndarray and idx.dtype == _INT64 and idx.ndim == 1)


def _as_index(entries: Sequence[object]) -> Tensor:
    if entries and isinstance(entries[0], np.integer):  # torch cannot read every sort of them
        return as_tensor(np.array(entries))
    if entries and type(entries) is list and type(entries[0]) is int:
        [vector], declined = kernels.collate([entries])
        if not declined:
            return cast(Tensor, vector)
    return torch.tensor(entries, dtype=None if len(entries) else torch.int64, device="cpu")


def selects_rows(parts: Sequence[Part]) -> bool:
    """Whether the index takes whole rows, and adds no dimension."""
    first = parts[0] if len(parts) == 1 else None
    return type(first) in (int, slice) or (isinstance(first, Tensor) and first.ndim <= 1)


def positions_in(parts: Sequence[Part], count: int, holder: str) -> int | Positions:
    """What an index takes of `count` rows, from 0 up. A range is of consecutive rows."""
    first = parts[0] if selects_rows(parts) else None
    if isinstance(first, slice):
        span = range(count)[first]
        return range(span.start, span.start + len(span)) if span.step == 1 else as_positions(span)
    if first is None or first is Ellipsis or (isinstance(first, Tensor) and _is_flag(first)):
        raise Fault(
            f"{holder} gives whole rows only",
            "pass an integer, a slice, a vector of positions or a 1-d mask, "
            "and index the other dimensions of the result.",
        )
    if isinstance(first, int) or not first.ndim:
        return _from_zero(int(first), count)
    if first.dtype == torch.bool:
        if len(first) != count:
            raise IndexError(f"a mask of {len(first)} entries for {count} rows")
        return first.nonzero()[:, 0].cpu()
    positions = first.cpu()
    ends = list(map(int, positions.aminmax())) if len(positions) else []
    return positions if [_from_zero(end, count) for end in ends] == ends else positions % count


def _is_flag(part: Tensor) -> bool:
    return part.dtype == torch.bool and not part.ndim


def _from_zero(position: int, count: int) -> int:
    if not -count <= position < count:
        raise IndexError(f"index {position} is out of range for {count} rows")
    return position % count
