"""The kinds of leaf that hold one Python value a row."""

import functools
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.copying import own_entries
from .._arrays.indexing import Positions
from .._arrays.interop import has_values, is_number_sequence, torch_dtype
from .._arrays.numbers import is_number_list, is_number_type, join_number_lists, numbers_to_tensor
from .._arrays.write import Footprint, Write
from .._padding.arrays import pad_samples
from .._padding.spec import Padding, mark_padded
from .._tree.builds import are_scalars
from .._tree.classes import ARRAY_TYPES, Array, NumPyArray
from .._tree.column import Column, CopiedColumn
from .._tree.errors import Fault, brief
from .._tree.hidden import HiddenArrays
from .._tree.structure import Group
from .._tree.tracing import inherited
from .._tree.value_checks import TracedPlace
from .dense import Dense
from .leaf import Everywhere, Leaf, Take, check_rows_to_pad
from .ragged import Ragged
from .selection import Index, Part, is_advanced, rows_at


class _Entries(Leaf):
    """A leaf of Python values.

    If they are sequences of numbers, they have lengths and are padded.
    """

    def entries(self, index: Index) -> NumPyArray:
        """Those rows as they are, in a vector of objects."""
        rows = _numbers_of(index.positions(len(self.value)))
        return np.fromiter(self._at(rows), object, len(rows))

    def lengths(self, dim: int, index: Index) -> NumPyArray:
        rows = _numbers_of(index.positions(len(self.value)))
        return np.fromiter(map(_length, self._at(rows), repeat(dim), rows), np.int64, len(rows))

    def _at(self, rows: Sequence[int]) -> Iterable[Any]:
        if isinstance(self.value, list):
            return _entries_at(self.value, rows)
        return map(self.value.__getitem__, rows)

    def fixed_size(self, axis: int) -> int | None:
        return None  # also for `Objects`, which would inherit that of `Dense`

    def shapes(self, source: Leaf) -> set[tuple[int, ...]]:
        return set(map(_shape, source.per_row(_Entries.entries, rows_at(range(source.count())))))

    def padder(self, padding: Padding, source: Leaf, among: Positions) -> Take | None:
        blank = _blank_of(source.per_row(_Entries.entries, rows_at(among)).tolist(), padding)
        if blank is None:
            return None
        padding, count = padding._replace(dtype=padding.dtype_for(blank.dtype)), source.count()
        check_rows_to_pad(source, among, padding, padding.first_dim, padding.dtype)

        def take_padded(index: Index) -> object:
            taken = list(source.take(rows_at(index.positions(count), copies=False)))
            if not taken:
                return padding.cast(blank)[None][:0]
            if all(map(_is_blank, taken)):  # an empty list does not tell its other dimensions
                taken = [blank if np.ndim(x) == 1 else x for x in taken]
            return pad_samples(taken, padding).batch

        return take_padded


def _entries_at(column: list[Any], rows: Iterable[int]) -> Iterable[Any]:
    # The method of `list` is several times as fast as that of `Column`.
    return map(inherited(list, "__getitem__", column), rows)


def _numbers_of(positions: Positions) -> Sequence[int]:
    return positions if isinstance(positions, range) else positions.tolist()


class Objects(_Entries, Dense):
    """A NumPy vector of objects."""


class Listed(_Entries):
    """A `Column`, or a list without arrays. A `Column` of `Column`s has a second dimension."""

    precedence = 2

    def __init__(self, value: Any, dim: int = 0) -> None:
        super().__init__(value, dim)
        # Its own dimension that holds the rows. A flat column has them whatever `dim` is.
        self.axis = dim if dim and any(isinstance(x, Column) for x in value) else 0

    def count(self) -> Any:
        return _size(self.value, self.axis)

    def take(self, index: Index) -> Any:
        parts = _in_python(index.parts, self.value)
        taken = _pick(self.value, [*[slice(None)] * self.axis, *parts])
        return own_entries(taken, strict=index.is_strict) if index.copies else taken

    def is_alike(self, value: object) -> bool:
        return isinstance(value, Column) or (type(value) is list and not holds_arrays(value))

    def join(self, values: Group, padding: Padding | None, place: TracedPlace = None) -> Any:
        return mark_padded(own_entries(chained(values, self.axis)), self.value, padding)

    def stack(self, values: Group, padding: Padding | None, place: TracedPlace, hint: str) -> Any:
        stacked = super().stack(list(map(Column, values)), padding, place, hint)
        return mark_padded(stacked, self.value, padding)

    def plan_write(self, index: Index, value: Any, written: Footprint) -> Write:
        column = self.value
        if isinstance(column, CopiedColumn):
            raise Fault(
                "cannot write to per-row state",
                "its owner keeps it privately. Assign into a plain dict of the tensors instead.",
            )
        if not index.is_whole:
            raise Fault("a column has one dimension", "assign whole rows, with a flat index.")
        wanted = index.wanted(len(column))
        rows = _numbers_of(index.positions(len(column)))
        if type(value) is Everywhere:
            value = [value.number] * len(rows)
        elif isinstance(wanted, int):
            value = [value]
        if not isinstance(value, list) or len(value) != len(rows):
            raise Fault("a column needs one value a row", f"{brief(value)} for {len(rows)} rows.")
        if type(column) is list and holds_arrays(value):
            raise Fault(
                "a plain list cannot hold arrays as its rows",
                "with them it would be a node, and no column. Make it a tt.Column.",
            )
        entries = own_entries(list(value))  # the caller may reuse its arrays

        def write() -> None:
            for row, entry in zip(rows, entries, strict=True):
                is_inner = isinstance(column[row], Column) and type(entry) is list
                column[row] = Column(entry) if is_inner else entry

        return write


def holds_arrays(entries: list[object]) -> bool:
    return not are_scalars(entries) and HiddenArrays().finds(list(entries))


def chained(columns: Sequence[list[Any]], axis: int = 0) -> list[object]:
    if axis:
        return Column([chained(inner, axis - 1) for inner in zip(*columns, strict=True)])
    entries: list[object] = []
    for column in columns:
        entries += column
    return Column(entries) if any(isinstance(x, Column) for x in columns) else entries


def _size(column: list[Any], axis: int) -> int:
    if not axis:
        return len(column)
    sizes = {_size(x, axis - 1) if axis > 0 and isinstance(x, Column) else -1 for x in column}
    if len(sizes) != 1 or -1 in sizes:
        raise Fault(
            "a Column of Columns lacks the dimension of the rows",
            "count dim from the front, and make its Columns equally long and deep. If each is the "
            "entry of one row, make them lists.",
        )
    return sizes.pop()


def _in_python(parts: Sequence[Part], column: list[object]) -> list[Any]:
    """The parts as integers, slices, and lists of positions that are all nested alike."""
    if len(parts) == 1 and type(parts[0]) is Tensor and parts[0].dtype is torch.int64:
        return [parts[0].tolist()]
    spread: list[Any] = []
    for part in parts:
        if not (isinstance(part, Tensor) and part.dtype == torch.bool):
            spread.append(part)
        elif part.ndim and (spread or len(part) == len(column)):
            spread += part.nonzero().unbind(1)
        elif part.ndim:
            raise IndexError(f"a mask of {len(part)} entries for {len(column)} rows")
        else:
            spread.append(None)  # a 0-d mask adds a dimension, as None does
    shape = np.broadcast_shapes(*[part.shape for part in spread if is_advanced(part)])
    first: Any = parts[0]
    if is_advanced(first) and first.ndim and not (column and isinstance(column[0], Column)):
        # The result must have an entry for each row that is taken, and not for each element of it.
        is_wide_mask = first.dtype == torch.bool and first.ndim > 1
        if is_wide_mask or spread[0].shape != shape:
            raise _unclear_rows()
    spread = [part.expand(shape) if is_advanced(part) else part for part in spread]
    return [part.tolist() if isinstance(part, Tensor) else part for part in spread]


def _pick(column: list[Any], parts: list[Any]) -> Any:
    """Index nested columns as an array would be.

    The parts that are left at an entry are ignored.
    """
    first, *rest = parts
    like = Column if isinstance(column, Column) else list
    if type(first) is list and not rest and not (first and type(first[0]) is list):
        return like(_entries_at(column, first))
    if type(first) is list:
        each = [[p[n] if type(p) is list else p for p in parts] for n in range(len(first))]
        return like([_pick(column, inner) for inner in each])
    # Several lists of positions after a slice may move to the front of an array's result.
    may_move = type(first) is slice and sum(type(part) is list for part in rest) > 1
    if first is None or first is Ellipsis or may_move:
        raise _unclear_rows()
    if not rest or rest == [Ellipsis]:
        return column[first]
    entries = column[first] if type(first) is slice else [column[first]]
    picked = [_pick(x, rest) if isinstance(x, Column) else x for x in entries]
    return like(picked) if type(first) is slice else picked[0]


def _unclear_rows() -> Fault:
    return Fault(
        "a column has one dimension",
        "this index does not say plainly which rows it takes. Start it with an integer, a "
        "slice, positions or a 1-d mask, and index the other dimensions in a second call.",
    )


def _is_blank(entry: Any) -> bool:
    is_array = isinstance(entry, ARRAY_TYPES)
    return not has_values(entry) if is_array else type(entry) is list and not entry


def _blank_of(entries: list[Any], padding: Padding) -> Tensor | None:
    """An empty row in the dtype that holds them all, or None if they are no sequences of numbers.

    The first entry with values tells whether they are, for all batches.
    """
    told = (x for x in entries if x is not None and not _is_blank(x))
    first: Any = next(chain(told, filter(is_number_sequence, entries), entries), None)
    if type(first) is list and is_number_list(first, even=padding.pads_only_length):
        first = pad_samples([first], padding._replace(length=None, dtype=None)).batch[0]
    if not is_number_sequence(first):
        return None
    measured = kernels.measure(entries)
    dtype = _common_dtype(entries, first) if measured is None else measured.dtype
    return torch.empty(0, *first.shape[1:], dtype=dtype, device=getattr(first, "device", "cpu"))


def _common_dtype(entries: list[Any], first: Array) -> torch.dtype:
    dtypes = set()
    for row, entry in enumerate(entries):
        if type(entry) is not list and not is_number_sequence(entry):
            raise Fault(
                f"row {row} is not a sequence of numbers",
                f"{brief(entry)}. Make a gap [], or exempt the field with pad={{name: None}}.",
            )
        if type(entry) is not list and has_values(entry):
            dtypes.add(entry.dtype)
    numbers: Iterable[Any] = entries
    for _ in range(first.ndim):
        numbers = chain.from_iterable(x for x in numbers if type(x) in (list, tuple))
    if classes := list(filter(is_number_type, set(map(type, numbers)))):
        dtypes.add(numbers_to_tensor([cls(0) for cls in classes]).dtype)
    return functools.reduce(torch.promote_types, map(torch_dtype, dtypes or [first.dtype]))


def _shape(entry: Any) -> tuple[int, ...]:
    """The shape of an array, or of evenly nested lists of numbers. Anything else has a length."""
    if isinstance(entry, ARRAY_TYPES):
        return tuple(entry.shape)
    if type(entry) is list and entry and type(entry[0]) is list:
        tensor = join_number_lists([entry])
        return (len(entry),) if tensor is None else tuple(tensor.shape)
    return (len(entry),)


def _length(entry: Any, dim: int, row: int) -> int:
    if dim == 0 and isinstance(entry, Sequence | Ragged):
        return len(entry)
    if dim > 0 and type(entry) is list:
        return max((_length(inner, dim - 1, row) for inner in entry), default=0)
    if _is_blank(entry) and np.ndim(entry) == 1:
        return 0
    shape = np.shape(entry) if isinstance(entry, (list, *ARRAY_TYPES)) else ()
    if not -len(shape) <= dim < len(shape):
        raise Fault(f"row {row} has no length", f"{brief(entry)} lacks dimension {dim}.")
    return int(shape[dim])
