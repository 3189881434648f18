"""Taking rows of different length straight into a padded tensor."""

import math

import torch
from torch import Tensor

from . import kernels
from .basics import Positions, as_tensor, torch_dtype
from .memory import MEMORY
from .pad import Fill
from .pad_samples import Padding
from .pad_spec import Pad, dims_of, padded_shape, padded_size
from .segments import Segments, take_segments
from .sharded import Sharded


class SegmentPadder:
    """For rows like those of `model`. A fill that does not suit them is refused at once."""

    def __init__(self, model: Segments, fill: Fill) -> None:
        pad = fill.declared or Pad(fill.value)
        self.fill = fill._replace(is_named=True, declared=pad)
        self.empty_shape = padded_shape(pad, [(0, *model.values.shape[1:])])
        dtype = torch_dtype(model.values.dtype)
        value = torch.full((1,), fill.as_dtype(dtype), dtype=dtype, device="cpu")
        self.for_kernel: kernels.SegmentPadding | None = None
        row_bytes = math.prod(self.empty_shape[1:]) * dtype.itemsize
        self.most_rows = MEMORY // max(row_bytes * (self.empty_shape[0] or pad.multiple_of or 1), 1)
        # The plain form has the errors for a fill that must not be written, and for a vast batch.
        if dims_of(pad) == (0,) and fill.objection is None:
            width = -1 if pad.length is None else padded_size(pad, [0])
            item = bytes(value.view(torch.uint8).tolist())
            self.for_kernel = item, pad.multiple_of or 1, width, pad.side == "left"

    def take(self, source: Segments | Sharded, wanted: Positions) -> Tensor:
        count = len(wanted) if isinstance(wanted, range) else wanted.numel()
        if self.for_kernel is not None and count <= self.most_rows:
            batch: Tensor | None = kernels.gather_segments(source, wanted, self.for_kernel)
            if batch is not None:
                return batch
        taken = take_segments(source, wanted)
        values, padding = as_tensor(taken.values), Padding("right", 1).for_fill(self.fill)
        if not taken.rows:
            return values.new_empty(0, *self.empty_shape)
        if padding.takes_sequences():
            return padding.scatter(values, taken.lengths().tolist(), self.fill).batch
        return padding.stack(Segments(values, taken.offsets).unbind(), self.fill).batch
