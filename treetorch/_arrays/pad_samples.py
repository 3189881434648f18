"""Stacking samples of different shapes into one padded tensor."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._tree.structure import Group
from . import kernels
from .basics import indexable
from .numbers import numbers_to_tensor
from .pad import Fill, corner, largest_shape
from .pad_spec import Pad, axes_of, dims_of, padded_shape, padded_size

# Above this many elements a sample, copying twice costs more than a Python loop.
_MAX_SCATTERED = 2048


class Padded(NamedTuple):
    """A batch, and the lengths or the shapes of its samples."""

    batch: Tensor
    sizes: list[int] | Tensor

    def lengths(self) -> Tensor:
        """`[B]`, or `[B, ndim]`."""
        return numbers_to_tensor(self.sizes) if isinstance(self.sizes, list) else self.sizes


class Padding(NamedTuple):
    side: str
    multiple: int
    declared: Pad | None = None

    def for_fill(self, fill: Fill) -> "Padding":
        return self if fill.declared is None else Padding(fill.declared.side, 1, fill.declared)

    def takes_sequences(self) -> bool:
        """Whether samples that differ only in their first dimension are padded only in that."""
        return self.declared is None or dims_of(self.declared) == (0,)

    def width(self, sizes: Sequence[int]) -> int:
        if self.declared is not None:
            return padded_size(self.declared, sizes)
        return -(-max(sizes) // self.multiple) * self.multiple

    def by_kernel(self, samples: Group, fill: Fill) -> Padded | None:
        """What `stack` gives for arrays and `scatter` for lists, or None if the kernel declines."""
        sequences = kernels.measure(samples) if self.takes_sequences() else None
        if sequences is None:
            return None
        shortest, width = min(sequences.lengths), max(sequences.lengths)
        if shortest < width or sequences.ndim == 1 or type(samples[0]) is list or self.declared:
            width = self.width(sequences.lengths)
        if shortest < width:
            shape = (len(samples), width, *getattr(samples[0], "shape", ())[1:])
            value = fill.to_write(sequences.dtype, shape, samples[0])
        else:
            value = fill.as_dtype(sequences.dtype) if fill.is_named else 0
        batch = sequences.padded(width, value, self.side == "left")
        return None if batch is None else Padded(batch, sequences.lengths)

    def stack(self, tensors: Sequence[Tensor], fill: Fill) -> Padded:
        """Pad what is declared, or else every dimension that differs, and that of a vector.

        The tensors have one dtype.
        """
        first = tensors[0]
        if first.ndim == 1 and first.numel() <= _MAX_SCATTERED and self.takes_sequences():
            try:
                joined = torch.cat(list(tensors))
            except RuntimeError:  # not all are vectors, which the general path reports
                pass
            else:
                if joined.ndim == 1:
                    return self.scatter(joined, list(map(Tensor.numel, tensors)), fill)
        return self._copy_each(tensors, fill)

    def scatter(self, joined: Tensor, sizes: list[int], fill: Fill) -> Padded:
        """Spread consecutive sequences of the given `sizes` over the rows of a padded batch."""
        width = self.width(sizes)
        shape = (len(sizes), width, *joined.shape[1:])
        if min(sizes) == width:
            if fill.is_named:
                fill.as_dtype(joined.dtype)
            return Padded(joined.reshape(shape), sizes)
        batch = joined.new_full(shape, fill.to_write(joined.dtype, shape, joined))
        lengths, columns = numbers_to_tensor(sizes), torch.arange(width, device="cpu")
        is_real = (columns if self.side == "right" else columns.flip(0)) < lengths[:, None]
        indexable(batch)[is_real] = indexable(joined)
        return Padded(batch, lengths)

    def _copy_each(self, tensors: Sequence[Tensor], fill: Fill) -> Padded:
        shape = largest_shape(tensors)
        shapes = [tensor.shape for tensor in tensors]
        if self.declared is None:
            by_dim = list(zip(*shapes, strict=True))
            varies = [len(shape) == 1 or min(sizes) < max(sizes) for sizes in by_dim]
            shape = [self.width([n]) if v else n for n, v in zip(shape, varies, strict=True)]
        else:
            axes, shape = axes_of(self.declared, len(shape)), padded_shape(self.declared, shapes)
            varies = [axis in axes for axis in range(len(shape))]
        sizes = [own[0] for own in shapes]
        lengths = torch.tensor(shapes, device="cpu") if any(varies[1:]) else sizes
        dtype = tensors[0].dtype
        if all(list(tensor.shape) == shape for tensor in tensors):
            if fill.is_named:
                fill.as_dtype(dtype)
            return Padded(torch.stack(list(tensors)), lengths)
        value = fill.to_write(dtype, (len(tensors), *shape), tensors[0])
        if any(varies[1:]):
            batch = tensors[0].new_full((len(tensors), *shape), value)
            for row, tensor in enumerate(tensors):
                batch[row][corner(tensor.shape, shape, self.side)] = tensor
            return Padded(batch, lengths)
        # Long sequences are bound by memory, so each byte is written once.
        blank = tensors[0].new_full((shape[0] - min(sizes), *shape[1:]), value)
        pieces: list[Tensor] = []
        for tensor, length in zip(tensors, sizes, strict=True):
            pair = tensor.to(blank), blank[: shape[0] - length]
            pieces += pair if self.side == "right" else pair[::-1]
        return Padded(torch.cat(pieces).reshape(len(tensors), *shape), lengths)
