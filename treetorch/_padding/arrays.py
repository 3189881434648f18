"""Padding arrays. `pad_alike` is the plain form, and the rest are quicker ways to its result."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import Positions, as_tensor, indexable, refuse_strided_nested, torch_dtype
from .._arrays.dtypes import cast, in_common_dtype
from .._arrays.join import are_tensors_of_one_dtype, check_dimension, with_blanks
from .._arrays.memory import MEMORY
from .._arrays.numbers import is_number_list, join_number_lists, numbers_to_tensor, sample_tensors
from .._arrays.segments import Segments, refuse_jagged
from .._arrays.subclasses import in_class_of
from .._tree.errors import ARRAY_ERRORS, differs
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
    """One tensor of arrays with a dimension, or of lists of numbers."""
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
    if padding.dtype is None:
        return in_common_dtype(tensors)
    return [cast(x, padding.dtype, "Other rows have that dtype. Cast them alike.") for x in tensors]


def _evened(sample: Any, padding: Padding, depth: int = 1) -> object:
    """Lists in a list that differ in length, as the answers to one question do, are padded too."""
    if type(sample) is not list or is_number_list(sample) or not is_number_list(sample, even=False):
        return sample
    rows = with_blanks(sample_tensors([_evened(row, padding, depth + 1) for row in sample], True))
    # This refuses them if they differ in a dimension that the `Pad` does not name.
    padding.shape_for([(0,) * depth + shape for shape in _shapes_of(rows)])
    bare = padding._replace(dim=None, multiple=1, length=None)
    return _stack(_in_one_dtype(rows, padding), bare).batch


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
        self.padding, self.dtype = padding, torch_dtype(values.dtype)
        self.empty_shape, _ = padding.shape_for([(0, *values.shape[1:])])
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
        count = len(wanted) if isinstance(wanted, range) else wanted.numel()
        is_possible = self.for_kernel is not None and stored is not None and count <= self.most_rows
        return kernels.gather_segments(stored, wanted, self.for_kernel) if is_possible else None

    def pad(self, segments: Segments) -> Tensor:
        """All rows of `segments`, in memory of their own."""
        batch = self.by_kernel(segments, range(segments.rows))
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
