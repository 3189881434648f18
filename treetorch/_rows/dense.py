"""The kinds of leaf that are one array."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels, pages
from .._arrays.copying import copy_array, own_entries
from .._arrays.indexing import Positions, along, as_positions, gather, take
from .._arrays.interop import is_numeric, refuse_strided_nested, torch_dtype
from .._arrays.join import check_dimension, join_arrays
from .._arrays.segments import places_of
from .._arrays.subclasses import rows_in_class_of
from .._arrays.write import Footprint, Write, plan_write
from .._padding.arrays import pad_alike, prepared
from .._padding.spec import Padding
from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.errors import Fault
from .._tree.structure import Group
from .._tree.torch_private import version_of
from .._tree.value_checks import TracedPlace
from .leaf import Leaf, Take
from .selection import Index, rows_at


class Dense(Leaf):
    """A tensor or a NumPy array."""

    def count(self) -> Any:
        array, dim = self.value, self.dim
        if getattr(array, "is_nested", False) or not -(ndim := array.ndim) <= dim < ndim:
            refuse_strided_nested([array])
            check_dimension(array, dim)
            if type(array.shape[dim]) is not int:
                raise Fault("a jagged tensor", f"its rows differ in dimension {dim}. Pad it first.")
        return array.shape[dim]

    def take(self, index: Index) -> Any:
        array, dim = self.value, self.dim and self.dim % self.value.ndim
        if type(array) is Tensor and type(index.known) is Tensor and not index.is_basic:
            return gather(array, index.known, dim)  # the usual case, without the extensions
        if index.copies and isinstance(array, np.memmap):
            array = np.asarray(array)  # a copy should not claim to be backed by a file
        if index.is_basic:
            taken = array[along(dim, index.first) if dim else index.first]
            taken = copy_array(taken) if index.copies else taken
        elif index.is_readable() and not getattr(array, "is_nested", False):
            taken = gather(array, as_positions(index.positions(array.shape[dim])), dim)
        else:
            taken = take(*(Index(along(dim, index.first)) if dim else index).place_in(array))
        taken = own_entries(taken) if index.copies else taken
        return rows_in_class_of(array, taken) if index.is_whole else taken

    def cut(self, sizes: list[int]) -> Sequence[object]:
        if not isinstance(self.value, Tensor):
            return super().cut(sizes)
        return self._in_own_class(self.value.split_with_sizes(sizes, self.dim))

    def each_row(self, count: int) -> Sequence[Any]:
        is_torch = isinstance(self.value, Tensor)
        return self._in_own_class(self.value.unbind()) if is_torch else list(self.value)

    def _in_own_class(self, views: Sequence[Tensor]) -> Sequence[Tensor]:
        is_plain = type(self.value) is Tensor
        return views if is_plain else [rows_in_class_of(self.value, view) for view in views]

    def in_windows(self, length: int) -> Any:
        count, *shape = self.value.shape
        return rows_in_class_of(self.value, self.value.reshape(count // length, length, *shape))

    def is_alike(self, value: object) -> bool:
        return isinstance(value, ARRAY_TYPES)

    def join(self, values: Group, padding: Padding | None, place: TracedPlace = None) -> Any:
        pad = padding and functools.partial(pad_alike, padding=padding, free_dim=self.dim)
        values = prepared(values, padding, self.dim) if padding else values
        return join_arrays(values, self.dim, pad, place=place)

    def stack(self, values: Group, padding: Padding | None, place: TracedPlace, hint: str) -> Any:
        pad = padding and functools.partial(pad_alike, padding=padding, free_dim=None)
        values = prepared(values, padding, None) if padding else values
        return join_arrays(values, self.dim, pad, stacks=True, hint=hint, place=place)

    def plan_write(self, index: Index, value: Any, written: Footprint) -> Write:
        return plan_write(*index.place_in(self.value), value, written)

    def arrays(self) -> tuple[Any, ...]:
        return (self.value,)

    def by_kernel(self, stored: object, wanted: Positions, cuts: NumPyArray | None) -> object:
        return kernels.gather([stored], as_positions(wanted))[0][0]

    def mapped_extents(self) -> list[range]:
        return pages.mapped_extents(self.value)

    def mapped_spans(self, index: Index) -> Iterator[pages.Spans]:
        if isinstance(wanted := index.positions(self.count()), Tensor):
            yield from pages.mapped_spans(self.value, wanted)

    def fixed_size(self, axis: int) -> int | None:
        return int(self.value.shape[axis + 1])

    def padder(self, padding: Padding, source: Leaf, among: Positions) -> Take | None:
        if padding.dim is None or not is_numeric(self.value):  # its rows have one shape already
            return None
        if self.value.ndim == 1 and not (padding.is_own and padding.dtype):
            return None
        own = torch_dtype(self.value.dtype)
        is_cast, blank = padding.dtype_for(own) != own, source.take(rows_at(range(0)))
        keeps_shape = self.join([blank], padding).shape == blank.shape
        if is_cast and keeps_shape and padding.truncate is None and type(blank) in ARRAY_TYPES:
            return lambda index: padding.cast(source.take(index))
        return lambda index: self.join([source.take(index)], padding)


class Sparse(Dense):
    """A COO tensor. Torch would search all of its values for the rows of each batch."""

    _sorted: tuple[object, Tensor] | None = None  # the version of the tensor, and that in order

    def take(self, index: Index) -> Any:
        array, dim = self.value, self.dim % self.value.ndim
        wanted = index.wanted(self.count(), "a sparse tensor")
        if isinstance(wanted, int):
            return array.select(dim, wanted)
        positions = as_positions(wanted).to(array.device)
        if array.requires_grad or dim >= array.sparse_dim():
            return array.index_select(dim, positions)
        if self._sorted is None or self._sorted[0] != version_of(array):
            self._sorted = version_of(array), (array.transpose(0, dim) if dim else array).coalesce()
        ordered = self._sorted[1]
        rows = ordered.indices()[0].contiguous()
        starts = torch.searchsorted(rows, positions)
        lengths = torch.searchsorted(rows, positions + 1) - starts
        places = places_of(starts, lengths)
        indices, shape = ordered.indices()[:, places], (len(positions), *ordered.shape[1:])
        indices[0] = torch.repeat_interleave(lengths)
        values = gather(ordered.values(), places)
        taken = torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)
        return taken.transpose(0, dim) if dim else taken

    def in_windows(self, length: int) -> Any:
        array = self.value.coalesce()
        (rows, *others), (count, *shape) = array.indices(), array.shape
        indices, shape = torch.stack([rows // length, rows % length, *others]), [length, *shape]
        return torch.sparse_coo_tensor(
            indices, array.values(), (count // length, *shape), check_invariants=False
        )

    cut = Leaf.cut
