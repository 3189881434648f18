"""Reading the rows of many batches from one leaf at once, and cutting them into batches."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import along, has_numpy_view, is_ordinary, selects_fast, take
from .._rows.index import cut
from .._rows.kinds import ARRAY, COLUMN, Kind, column_like
from .._tree.builds import flatten, unflatten
from .._tree.classes import ARRAY_TYPES, SCALAR_TYPES, Array

Span = slice | Tensor

# NumPy gathers narrow rows faster than one thread of torch, and waking more threads for a small
# gather costs more than it saves. For the very smallest, going to NumPy and back does too.
_MAX_NUMPY_ROW_BYTES = 512
_NUMPY_GATHER_BYTES = range(1 << 12, 1 << 21)


class Reader:
    """Hands every batch the same constant. Subclasses read arrays and columns."""

    row_bytes = 0
    reads_ahead = True

    def __init__(self, leaf: Any, dim: int, *, copy: bool) -> None:
        self.leaf = leaf
        self.copy = copy
        self.dim = dim

    def read(self, rows: Span) -> object:
        return self.leaf

    def cut(self, chunk: Any, sizes: list[int]) -> Sequence[object]:
        return [chunk] * len(sizes)


class _ArrayReader(Reader):
    def __init__(self, leaf: Array, dim: int, *, copy: bool) -> None:
        super().__init__(leaf, dim % leaf.ndim, copy=copy)
        others = [size for axis, size in enumerate(leaf.shape) if axis != self.dim]
        self.row_bytes = math.prod(others) * leaf.itemsize
        self.reads_ahead = self.dim == 0 or not copy  # so that each copy is contiguous

    def cut(self, chunk: Array, sizes: list[int]) -> Sequence[object]:
        return [chunk] if len(sizes) == 1 else cut(chunk, sizes, self.dim)


class _TensorReader(_ArrayReader):
    def __init__(self, leaf: Tensor, dim: int, *, copy: bool) -> None:
        super().__init__(leaf, dim, copy=copy)
        # Batches that came from one gather would share a graph, which the first backward frees.
        self.reads_ahead = self.reads_ahead and is_ordinary(leaf)
        self.is_sparse = leaf.layout is not torch.strided
        self.selects = self.is_sparse or selects_fast(leaf)
        is_narrow = self.row_bytes <= _MAX_NUMPY_ROW_BYTES
        self.suits_numpy = is_narrow and selects_fast(leaf) and has_numpy_view(leaf)

    def read(self, rows: Span) -> object:
        leaf = self.leaf
        if isinstance(rows, slice):
            if not self.is_sparse:
                view = leaf.narrow(self.dim, rows.start, rows.stop - rows.start)
                return view.clone() if self.copy else view
            rows = torch.arange(rows.start, rows.stop, device=leaf.device)
        if self.suits_numpy and len(rows) * self.row_bytes in _NUMPY_GATHER_BYTES:
            # The rows are in range, so nothing is clipped.
            return torch.from_numpy(np.from_dlpack(leaf).take(rows.numpy(), self.dim, mode="clip"))
        if not leaf.is_cpu:
            rows = rows.to(leaf.device)
        if self.selects:
            return leaf.index_select(self.dim, rows)
        return take(leaf, along(self.dim, rows))

    def cut(self, chunk: Any, sizes: list[int]) -> Sequence[object]:
        if len(sizes) == 1 or not self.copy:
            return super().cut(chunk, sizes)
        # Views share a version counter: writing into one would break the backward of another.
        return chunk.unsafe_split_with_sizes(sizes)  # type: ignore[no-any-return]


class _NumpyReader(_ArrayReader):
    def read(self, rows: Span) -> object:
        # A copy of a memory map is backed by no file, and should not claim to be.
        leaf = np.asarray(self.leaf) if isinstance(self.leaf, np.memmap) else self.leaf
        if isinstance(rows, slice):
            view = leaf[along(self.dim, rows)]
            return view.copy() if self.copy else view
        if leaf.flags.c_contiguous and leaf.flags.aligned:  # or `take` would copy all of it
            return leaf.take(rows.numpy(), self.dim)
        return leaf[along(self.dim, rows.numpy())]


class _ColumnReader(Reader):
    row_bytes = 8

    def __init__(self, leaf: list[object], dim: int, *, copy: bool) -> None:
        super().__init__(leaf, dim, copy=copy)
        # Entries of unknown size are copied a batch at a time.
        self.reads_ahead = SCALAR_TYPES.issuperset(map(type, leaf))

    def read(self, rows: Span) -> object:
        column = self.leaf
        values = column[rows] if isinstance(rows, slice) else [column[i] for i in rows.tolist()]
        if self.copy and not SCALAR_TYPES.issuperset(map(type, values)):
            values = [_copy_entry(value) for value in values]
        return column_like(column, values)

    def cut(self, chunk: list[object], sizes: list[int]) -> Sequence[object]:
        return cut(chunk, sizes, 0)


def _copy_entry(value: object) -> object:
    if type(value) is list and SCALAR_TYPES.issuperset(map(type, value)):
        return value.copy()
    leaves, structure = flatten(value)
    return unflatten(structure, [_copy(x) if isinstance(x, ARRAY_TYPES) else x for x in leaves])


def _copy(array: Array) -> Array:
    return array.clone() if isinstance(array, Tensor) else array.copy()


def reader_for(leaf: Any, kind: Kind, dim: int, *, copy: bool) -> Reader:
    if kind == ARRAY:
        return (_TensorReader if isinstance(leaf, Tensor) else _NumpyReader)(leaf, dim, copy=copy)
    return (_ColumnReader if kind == COLUMN else Reader)(leaf, dim, copy=copy)
