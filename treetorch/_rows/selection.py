"""An index, normalised once for all the leaves of a tree."""

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.indexing import Positions, as_positions, length_of
from .._arrays.interop import as_tensor, has_values, numpy_copy
from .._arrays.memory import check_size
from .._tree.classes import Array, NumPyArray, is_foreign_array
from .._tree.column import BOOL_INDEX
from .._tree.errors import BadArgument, Fault, brief, located
from .._tree.torch_private import is_intercepted

R = TypeVar("R")

Part = int | slice | Tensor | EllipsisType | None


class Index:
    """What to take of each leaf. `index_of` makes one for a user, and `rows_at` for a loader."""

    # The part to take of each row of a `Ragged`, as `Segments.spans` reads them.
    cuts: NumPyArray | None = None
    _derived: dict[object, Any] | None = None

    def __init__(self, parts: tuple[Part, ...], known: Positions | None = None) -> None:
        first: Any = parts[0]
        self.parts, self.first = parts, first
        self.known: int | Positions | None = known  # what `wanted` gives, once it is worked out
        # A loader refuses an entry of a column that it cannot copy, where `index` passes it on.
        self.is_strict = known is not None
        self.is_basic = len(parts) == 1 and type(first) in (int, slice)
        self.copies = known is not None or (not self.is_basic and any(map(is_advanced, parts)))
        # Whether it takes whole rows and adds no dimension, as a vector and an integer do.
        self.is_whole = self.is_basic or known is not None
        if known is None and len(parts) == 1 and isinstance(first, Tensor):
            self.is_whole = first.ndim == (1 if self.copies else 0)

    def wanted(self, count: int, holder: str = "a Ragged") -> int | Positions:
        """What it takes of `count` rows, from 0 up. A range is of consecutive rows."""
        if not self.is_whole:
            raise Fault(
                f"{holder} gives whole rows only",
                "pass an integer, a slice, a vector of positions or a 1-d mask, "
                "and index the other dimensions of the result.",
            )
        if self.known is None:
            self.known = _within(self.first, count)
        return self.known

    def positions(self, count: int, holder: str = "a Ragged") -> Positions:
        wanted = self.wanted(count, holder)
        return range(wanted, wanted + 1) if isinstance(wanted, int) else wanted

    def derived(self, derive: Callable[["Index"], R]) -> R:
        """`derive(self)`, worked out once. All leaves of a view ask the same of one index."""
        if self._derived is None:
            self._derived = {}
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return self._derived[derive]  # type: ignore[no-any-return]

    def at(self, positions: Positions, cuts: NumPyArray | None = None) -> "Index":
        """The index of the rows that a view reads in place of these. They are in range."""
        index = rows_at(positions, self.copies, cuts)
        index.is_strict = self.is_strict
        return index

    def is_readable(self) -> bool:
        """Whether it is a vector that we can read, with no device to wait for and no tracer."""
        if isinstance(self.known, Tensor):
            return True
        is_plain = type(self.first) is Tensor and self.first.is_cpu and self.first.ndim == 1
        return self.is_whole and is_plain and not is_intercepted()

    def settled(self) -> "Index":
        """A copy of the index, which a write to the user's tensors cannot change."""
        return Index(tuple(map(_settle, self.parts)))

    def place_in(self, array: Array) -> tuple[Array, Any]:
        """The array or a view of it, and the key that selects from that."""
        if self.is_basic:
            return array, self.first
        if not has_values(array) and (rows := Index(self.parts[:1])).is_readable():
            rows.wanted(len(array))  # neither library checks an index into an empty array
        if isinstance(array, Tensor):
            return array, tuple([_reachable(part, array) for part in self.parts])
        if len(self.parts) > 1 and self.copies:
            return _as_torch_would(array, self.parts)
        return array, tuple(map(_for_numpy, self.parts))


def index_of(idx: object, count: int | None = None) -> Index:
    """Given the `count` of the rows, a range beyond them is refused before it takes any memory."""
    if not isinstance(idx, tuple):
        return Index((normalise(idx, count),))
    parts = [normalise(part, None if place else count) for place, part in enumerate(idx)]
    return Index(tuple(parts or [slice(None)]))


def rows_at(positions: Positions, copies: bool = True, cuts: NumPyArray | None = None) -> Index:
    """An index of positions that are known to be in range.

    Without `copies`, a range gives views.
    """
    if isinstance(positions, range) and positions.step != 1:
        positions = as_index_tensor(positions)
    first = slice(positions.start, positions.stop) if isinstance(positions, range) else positions
    index = Index((first,), positions)
    index.copies, index.cuts = copies, cuts
    return index


def chosen_rows(name: str, given: object, count: int) -> Positions:
    """The positions that an option chooses by a vector, a mask or a slice, in memory of our own."""
    if isinstance(given, slice):
        given = range(count)[given]
    # It stays a range unless it counts from the end, or reaches outside.
    if (
        isinstance(given, range)
        and given[1:]
        and given[0] in range(count)
        and given[-1] in range(count)
    ):
        return given
    vector = normalise(given, count)
    if not (isinstance(vector, Tensor) and vector.ndim == 1):
        raise BadArgument(TypeError, f"{name} must be a vector of rows, got {brief(given)}.")
    try:
        return as_positions(Index((vector,)).positions(count)).clone()
    except IndexError as error:
        raise Fault(f"bad {name}", f"{error}.") from error


def normalise(part: object, count: int | None = None) -> Part:
    if type(part) is Tensor and part.dtype is torch.int64:
        return part
    if isinstance(part, (bool, np.bool_)):
        raise BadArgument(TypeError, BOOL_INDEX)
    if isinstance(part, (int, np.integer)):
        return _as_int64(int(part))
    if isinstance(part, slice) and part.step is not None and part.step < 0:
        raise BadArgument(ValueError, "tensors take no negative step. Pass the positions instead.")
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    if isinstance(part, range):
        return _positions_of(part, count)
    if isinstance(part, (list, tuple)):
        part = _as_array(part)
    if is_foreign_array(type(part)):
        part = _of_another_library(part)
    if isinstance(part, np.ndarray):
        part = as_tensor(part)
    if not isinstance(part, Tensor) or part.is_floating_point() or part.is_complex():
        raise BadArgument(TypeError, f"expected integers, a slice or a mask, got {brief(part)}.")
    if part.dtype == torch.uint8:
        raise BadArgument(
            TypeError, "uint8 is a mask to torch but positions to NumPy. Use bool or int64."
        )
    if part.dtype == torch.uint64 and has_values(part) and (least := int(part.long().min())) < 0:
        _as_int64(least + 2**64)  # as int64, it would count from the end
    return part if part.dtype == torch.bool else part.long()


def _of_another_library(vector: object) -> NumPyArray:
    """The values of a series of pandas or polars, or its like. Its labels do not count."""
    array = np.array(vector)
    if array.dtype == object:  # older pandas gives its nullable dtypes so
        array = np.array(array.tolist())
    if array.dtype.kind not in "biu":
        detail = f"expected integers or a mask without gaps, got {brief(vector)}. Fill any gaps."
        raise BadArgument(TypeError, detail)
    return array


def _as_int64(position: int) -> int:
    if not -(2**63) <= position < 2**63:
        raise located(IndexError(f"index {position} is out of range for any array"), ())
    return position


def _positions_of(span: range, count: int | None) -> Tensor:
    try:
        if span and count is not None:
            _within(span[0], count)
            _within(span[-1], count)
    except IndexError as error:
        raise located(error, ())  # noqa: B904 (it sets the cause)
    return as_index_tensor(span)


def as_index_tensor(positions: Positions) -> Tensor:
    """`as_positions`, for a range that may be too long for that."""
    if isinstance(positions, range):
        check_size(8 * length_of(positions), f"the positions of {positions}", "Pass a slice.")
        return as_positions(positions or range(0))
    return positions


def _as_array(entries: Sequence[Any]) -> Array:
    if entries and isinstance(entries[0], np.integer):  # torch cannot read every sort of them
        return np.array(entries)
    if entries and type(entries) is list and type(entries[0]) is int:
        [vector], declined = kernels.collate([entries])
        if not declined:
            return cast(Tensor, vector)
        _as_int64(max([entry for entry in entries if type(entry) is int], key=abs))
    return torch.tensor(entries, dtype=None if len(entries) else torch.int64, device="cpu")


def _within(part: Any, count: int) -> int | Positions:
    if isinstance(part, slice):
        span = range(count)[part]
        return range(span.start, span.start + len(span)) if span.step == 1 else as_positions(span)
    if isinstance(part, int) or not part.ndim:
        if not -count <= int(part) < count:
            raise IndexError(f"index {int(part)} is out of range for {count} rows")
        return int(part) % count
    if part.dtype == torch.bool:
        if len(part) != count:
            raise IndexError(f"a mask of {len(part)} entries for {count} rows")
        return cast(Tensor, part.nonzero()[:, 0].cpu())
    positions: Tensor = part.cpu()
    ends = list(map(int, positions.aminmax())) if positions.numel() else []
    return positions if [_within(end, count) for end in ends] == ends else positions % count


def is_advanced(part: Part) -> bool:
    """Whether it is positions or a mask, which give a copy. A 0-d tensor counts as an integer."""
    return isinstance(part, Tensor) and (part.ndim > 0 or part.dtype == torch.bool)


def _settle(part: Part) -> Part:
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    return part.clone() if isinstance(part, Tensor) else part


def _reachable(part: Part, array: Tensor) -> Part:
    return part.to(array.device) if isinstance(part, Tensor) and not part.is_cpu else part


def _for_numpy(part: Part) -> object:
    # NumPy would take a tensor of one element for an integer.
    return numpy_copy(part) if isinstance(part, Tensor) else part


def _as_torch_would(array: NumPyArray, parts: tuple[Part, ...]) -> tuple[Array, object]:
    """Torch applies integers first. To NumPy they are positions, which can move to the front."""
    basic: list[Any] = []
    advanced: list[object] = []
    for part in parts:
        width = array.ndim - sum(map(_width, parts)) if part is Ellipsis else _width(part)
        if part is Ellipsis or is_advanced(part):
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
