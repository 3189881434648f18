"""Padding arrays. `pad_alike` is the plain form, and the rest are quicker ways to its result."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.dtypes import in_common_dtype
from .._arrays.indexing import Positions, indexable
from .._arrays.interop import (
    as_tensor,
    is_number_sequence,
    is_numeric,
    refuse_strided_nested,
    torch_dtype,
)
from .._arrays.join import are_tensors_of_one_dtype, check_dimension, with_blanks
from .._arrays.memory import MEMORY
from .._arrays.numbers import is_number_list, join_number_lists, numbers_to_tensor, sample_tensors
from .._arrays.segments import Segments, cuts_of, refuse_jagged, take_segments
from .._arrays.subclasses import in_class_of, rows_in_class_of
from .._tree.classes import NumPyArray
from .._tree.errors import ARRAY_ERRORS, Fault, differs
from .._tree.structure import Group
from .spec import Padding

# Above this many elements a sample, copying twice costs more than a Python loop.
_MAX_SCATTERED = 2048
_ndim_and_device = operator.attrgetter("ndim", "device")


class Padded(NamedTuple):
    batch: Tensor
    sizes: Sequence[Any]  # the length of each sample, or its shape if a later dimension was padded


def corner(shape: Sequence[int], padded: Sequence[int], side: str) -> tuple[slice, ...]:
    """Where an array of `shape` lies within its padding."""
    pairs = zip(shape, padded, strict=False)
    return tuple(slice(0, n) if side == "right" else slice(full - n, full) for n, full in pairs)


def prepared(arrays: Group, padding: Padding, free_dim: int | None) -> Group:
    """Arrays that are to be joined, truncated and in the dtype that `padding` asks for."""
    if padding.truncate is None and padding.dtype is None:
        return arrays

    def prepare(array: Any) -> Any:
        if not is_numeric(array) or getattr(array, "is_nested", False):
            return array
        ndim, result = array.ndim - (free_dim is not None), array
        if ndim > 0 and array.shape != (0,):
            key = list(padding.kept(ndim))
            if free_dim is not None:
                key.insert(free_dim % array.ndim, slice(None))
            result = array[tuple(key)]
        if padding.dtype is not None and (ndim > 0 or padding.is_own):
            result = padding.cast(result)
        return rows_in_class_of(array, result)

    return list(map(prepare, arrays))


def _truncated(sample: Any, padding: Padding) -> Any:
    if is_number_sequence(sample):
        return prepared([sample], padding._replace(dtype=None), None)[0]
    if type(sample) is not list or not sample:
        return sample
    return _cut_lists(sample, padding.kept(1 if padding.pads_only_length else _depth(sample)))


def _depth(lists: object) -> int:
    return 1 + max(map(_depth, lists), default=0) if type(lists) is list else 0


def _cut_lists(lists: Any, key: tuple[slice, ...]) -> Any:
    if type(lists) is not list:
        return lists
    return [_cut_lists(inner, key[1:]) for inner in lists[key[0]]] if key[1:] else lists[key[0]]


def pad_alike(arrays: Sequence[Any], padding: Padding, free_dim: int | None) -> Sequence[Any]:
    """Arrays of one dtype, padded to agree in every dimension but `free_dim`."""
    first, shapes = arrays[0], _shapes_of(arrays)
    if free_dim is not None and shapes[0] != (0,):
        check_dimension(first, free_dim)
    axes = [a for a in range(first.ndim) if free_dim is None or a != free_dim % first.ndim]
    if not axes and padding.dim is not None:  # a `Pad` leaves alone one number a row
        return arrays
    sizes, _ = padding.shape_for([[shape[axis] for axis in axes] for shape in shapes])
    common = dict(zip(axes, sizes, strict=True))
    padded = [tuple([common.get(axis, n) for axis, n in enumerate(shape)]) for shape in shapes]
    is_torch, total = isinstance(first, Tensor), sum([math.prod(shape) for shape in padded])
    dtype = first.dtype if is_torch else torch_dtype(first.dtype)
    fill = padding.fill_for(dtype, padded != shapes, [total], first)
    results = list(arrays)
    for position, (array, shape) in enumerate(zip(arrays, padded, strict=True)):
        if shape != shapes[position]:
            full = array.new_full(shape, fill) if is_torch else np.full(shape, fill, array.dtype)
            full[corner(array.shape, shape, padding.side)] = array
            results[position] = full
    return results


def _shapes_of(arrays: Sequence[Any]) -> list[tuple[int, ...]]:
    refuse_strided_nested(arrays)
    refuse_jagged(arrays)
    shapes = [tuple(array.shape) for array in arrays]
    for position, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]):
            detail = f"shape {shape} against {shapes[0]}. Give them the same number of dimensions."
            raise differs(position, detail)
    return shapes


def pad_samples(samples: Group, padding: Padding) -> Padded:
    """Pad the samples into one tensor. They are arrays with a dimension, or lists of numbers."""
    if padding.truncate is not None:
        samples = [_truncated(sample, padding) for sample in samples]
    padded = _by_kernel(samples, padding) if padding.pads_only_length else None
    if padded is not None:
        return padded
    batch, sizes = _pad_plainly(samples, padding)
    return Padded(in_class_of(samples, batch), sizes)


def _pad_plainly(samples: Group, padding: Padding) -> Padded:
    if are_tensors_of_one_dtype(samples) and not samples[0].is_nested:
        try:
            return _stack(_in_one_dtype(samples, padding), padding)
        except ARRAY_ERRORS:  # below, they meet the error again or turn out to be empty
            pass
    if not padding.pads_only_length:
        samples = [_evened(sample, padding) for sample in samples]
    elif set(map(type, samples)) == {list} and (joined := join_number_lists(samples)) is not None:
        is_float = not joined.numel() and isinstance(padding.fill, float)
        [joined] = _in_one_dtype([joined.double() if is_float else joined], padding)
        return _scatter(joined, list(map(len, samples)), padding)
    return _stack(_in_one_dtype(with_blanks(sample_tensors(samples, True)), padding), padding)


def _in_one_dtype(tensors: Sequence[Tensor], padding: Padding) -> Sequence[Tensor]:
    return in_common_dtype(tensors) if padding.dtype is None else list(map(padding.cast, tensors))


def _evened(sample: Any, padding: Padding, depth: int = 1) -> object:
    """Lists in a list that differ in length, as the answers to one question do, are padded too."""
    if type(sample) is not list or is_number_list(sample) or not is_number_list(sample, even=False):
        return sample
    if padding.mask is not None:
        raise Fault(
            "a sample has lists of different length",
            "Pad(mask=...) takes one size a sample in each dimension. Give the samples their "
            "masks, and pad those with False.",
        )
    rows = with_blanks(sample_tensors([_evened(row, padding, depth + 1) for row in sample], True))
    # This refuses them if they differ in a dimension that the `Pad` does not name.
    padding.shape_for([(0,) * depth + shape for shape in _shapes_of(rows)])
    return _stack(_in_one_dtype(rows, padding), padding.bare).batch


def _by_kernel(samples: Group, padding: Padding) -> Padded | None:
    sequences = kernels.measure(samples)
    if sequences is None or padding.dtype not in (None, sequences.dtype):
        return None
    first, shortest, width = samples[0], min(sequences.lengths), max(sequences.lengths)
    if shortest < width or sequences.ndim == 1 or type(first) is list or padding.dim is not None:
        width = padding.size_for(sequences.lengths)
    shape = (len(samples), width, *getattr(first, "shape", ())[1:])
    fill = padding.fill_for(sequences.dtype, shortest < width, shape, first)
    batch = sequences.padded(width, fill, padding.side == "left")
    return None if batch is None else Padded(batch, sequences.lengths)


def _stack(tensors: Sequence[Tensor], padding: Padding) -> Padded:
    first = tensors[0]
    is_short = first.ndim == 1 and first.numel() <= _MAX_SCATTERED and padding.pads_only_length
    if is_short and len(set(map(_ndim_and_device, tensors))) == 1:
        return _scatter(torch.cat(list(tensors)), list(map(Tensor.numel, tensors)), padding)
    shapes = _shapes_of(tensors)
    (width, *rest), axes = padding.shape_for(shapes)
    lengths = [shape[0] for shape in shapes]
    if any(axes) or min(lengths) == width:
        batch = torch.stack([x.to(first.device) for x in pad_alike(tensors, padding, None)])
        return Padded(batch, shapes if any(axes) else lengths)
    # Long sequences are bound by memory, so each byte is written once.
    fill = padding.fill_for(first.dtype, True, (len(tensors), width, *rest), first)
    blank = first.new_full((width - min(lengths), *rest), fill)
    pieces: list[Tensor] = []
    for tensor, length in zip(tensors, lengths, strict=True):
        pair = tensor.to(blank), blank[: width - length]
        pieces += pair if padding.side == "right" else pair[::-1]
    return Padded(torch.cat(pieces).reshape(len(tensors), width, *rest), lengths)


def _scatter(joined: Tensor, lengths: list[int], padding: Padding) -> Padded:
    """Spread consecutive sequences of those lengths over the rows of a padded batch."""
    width = padding.size_for(lengths)
    shape = (len(lengths), width, *joined.shape[1:])
    fill = padding.fill_for(joined.dtype, min(lengths) < width, shape, joined)
    if min(lengths) == width:
        return Padded(joined.reshape(shape), lengths)
    batch, columns = joined.new_full(shape, fill), torch.arange(width, device="cpu")
    columns = columns if padding.side == "right" else columns.flip(0)
    indexable(batch)[columns < numbers_to_tensor(lengths)[:, None]] = indexable(joined)
    return Padded(batch, lengths)


class SegmentPadder:
    """Pads rows that lie end to end in arrays like `values`."""

    def __init__(self, values: Any, padding: Padding) -> None:
        own = torch_dtype(values.dtype)
        self.padding, self.dtype = padding, padding.dtype_for(own)
        self.is_cast = self.dtype != own
        first, *later = padding.kept(values.ndim)
        self.cuts = None if first == slice(None) else cuts_of(first)
        self._later_cuts = (slice(None), *later)
        sizes = [len(range(size)[part]) for size, part in zip(values.shape[1:], later, strict=True)]
        self.empty_shape, _ = padding.shape_for([(0, *sizes)])
        row_bytes = math.prod(self.empty_shape[1:]) * self.dtype.itemsize
        self.most_rows = MEMORY // max(row_bytes * padding.rounded(1), 1)
        self.for_kernel: kernels.SegmentPadding | None = None
        try:
            fill = padding.fill_for(self.dtype, True)
        except ARRAY_ERRORS:  # the plain form raises it for a batch that does need the fill
            return
        if padding.pads_only_length:
            item = torch.full((1,), fill, dtype=self.dtype, device="cpu").view(torch.uint8)
            width = -1 if padding.length is None else padding.rounded(0)
            self.for_kernel = bytes(item.tolist()), padding.multiple, width, padding.side == "left"

    def by_kernel(self, stored: object, wanted: Positions) -> Tensor | None:
        """Pad those rows straight from where they are stored. None if they need a cast first."""
        return None if self.is_cast or stored is None else self._try(stored, wanted, self.cuts)

    def pack_by_kernel(
        self, stored: object, documents: NumPyArray, cuts: NumPyArray, counts: NumPyArray
    ) -> Tensor | None:
        """Like `by_kernel`, where each row of the result is a pack of `counts` pieces."""
        if self.is_cast or stored is None or len(counts) > self.most_rows:
            return None
        return kernels.gather_segments(stored, documents, self.for_kernel, cuts, counts)  # type: ignore[no-any-return]

    def _try(self, stored: object, wanted: Positions, cuts: NumPyArray | None) -> Tensor | None:
        count = len(wanted) if isinstance(wanted, range) else wanted.numel()
        if self.for_kernel is None or count > self.most_rows:
            return None
        return kernels.gather_segments(stored, wanted, self.for_kernel, cuts)  # type: ignore[no-any-return]

    def pad(self, segments: Segments) -> Tensor:
        """All rows of `segments`, in memory of their own."""
        if self.cuts is not None:
            segments = take_segments(segments, range(segments.rows), self.cuts)
        return self.pad_truncated(segments)

    def pad_truncated(self, segments: Segments) -> Tensor:
        """`pad`, for rows that were taken with its `cuts`."""
        values = segments.values
        if not self.padding.pads_only_length:
            values = values[self._later_cuts]
        segments = Segments(self.padding.cast(values) if self.is_cast else values, segments.offsets)
        batch = self._try(segments, range(segments.rows), None)
        if batch is not None:
            return batch
        self.padding.fill_for(self.dtype, False)
        values = as_tensor(segments.values)
        if not segments.rows:
            return values.new_empty(0, *self.empty_shape)
        if self.padding.pads_only_length:
            batch = _scatter(values, segments.lengths().tolist(), self.padding).batch
            # Rows that need no fill come back as a view of the values.
            return batch.clone() if batch.numel() == values.numel() else batch
        return _stack(Segments(values, segments.offsets).unbind(), self.padding).batch
