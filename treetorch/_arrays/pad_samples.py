"""Stacking samples of different shapes into one padded tensor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .basics import common_dtype, has_numpy_view, indexable
from .pad import Fill, corner, largest_shape

# Above this many elements a sample, copying twice costs more than a Python loop.
_MAX_SCATTERED = 2048


class Padded(NamedTuple):
    """A batch, and the lengths `[B]` or the shapes `[B, ndim]` of its samples."""

    batch: Tensor
    lengths: Tensor


class Padding(NamedTuple):
    side: str
    multiple: int

    def round_up(self, size: int) -> int:
        return -(-size // self.multiple) * self.multiple

    def stack(self, tensors: Sequence[Tensor], fill: Fill) -> Padded:
        """Pad every dimension that differs. A vector counts as a sequence even if none does."""
        if tensors[0].ndim == 1 and tensors[0].numel() <= _MAX_SCATTERED:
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
        lengths = np.array(sizes, dtype=np.int64)
        width = self.round_up(max(sizes))
        shape = (len(sizes), width, *joined.shape[1:])
        if min(sizes) == width:
            if fill.is_named:
                fill.as_dtype(joined.dtype)
            return Padded(joined.reshape(shape), torch.from_numpy(lengths))
        batch = joined.new_full(shape, fill.as_dtype(joined.dtype))
        columns = np.arange(width)
        is_real = (columns if self.side == "right" else columns[::-1]) < lengths[:, None]
        if has_numpy_view(joined):
            batch.numpy()[is_real] = joined.numpy()  # copies whole runs, where torch goes singly
        else:
            indexable(batch)[torch.from_numpy(is_real)] = indexable(joined)
        return Padded(batch, torch.from_numpy(lengths))

    def _copy_each(self, tensors: Sequence[Tensor], fill: Fill) -> Padded:
        shape = largest_shape(tensors)
        shapes = torch.tensor([tensor.shape for tensor in tensors], device="cpu")
        varies = (shapes != shapes[0]).any(0).tolist() if len(shape) > 1 else [True]
        shape = [self.round_up(n) if v else n for n, v in zip(shape, varies, strict=True)]
        lengths = shapes if any(varies[1:]) else shapes[:, 0].contiguous()
        dtype = common_dtype(tensors)
        if all(list(tensor.shape) == shape for tensor in tensors):
            if fill.is_named:
                fill.as_dtype(dtype)
            return Padded(torch.stack(list(tensors)), lengths)
        batch = tensors[0].new_full((len(tensors), *shape), fill.as_dtype(dtype), dtype=dtype)
        for row, tensor in enumerate(tensors):
            batch[row][corner(tensor.shape, shape, self.side)] = tensor
        return Padded(batch, lengths)
