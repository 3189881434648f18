"""Placing a worker's batch in shared memory, one buffer a dtype.

A DataLoader worker hands over a file descriptor for each storage, which is slow and scarce.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._tree.column import Column
from .._tree.torch_private import new_shared_storage
from .basics import is_ordinary

_ALIGNMENT = 64


class Pending(NamedTuple):
    """A tensor that `write` will put into memory that is not allocated yet."""

    shape: Sequence[int]
    dtype: torch.dtype
    write: Callable[[Tensor], object]


def is_shareable(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_cpu and is_ordinary(value)


def share(values: Sequence[object]) -> list[object]:
    """`values` with each `Pending` and tensor, also those in a `Column`, in shared memory."""
    holders: list[list[Any]] = [list(values)]
    for position, value in enumerate(values):
        if isinstance(value, Column) and any(map(is_shareable, value)):
            holders.append(Column(value))
            holders[0][position] = holders[-1]
    sizes: dict[torch.dtype, int] = {}
    places = []
    for holder in holders:
        for position, value in enumerate(holder):
            if isinstance(value, Pending) or is_shareable(value):
                offset = sizes.get(value.dtype, 0)
                nbytes = math.prod(value.shape) * value.dtype.itemsize
                sizes[value.dtype] = offset + -(-nbytes // _ALIGNMENT) * _ALIGNMENT
                places.append((holder, position, offset))
    # `torch.save` refuses a storage that is seen as two dtypes.
    buffers = {dtype: new_shared_storage(max(size, _ALIGNMENT)) for dtype, size in sizes.items()}
    for holder, position, offset in places:
        value = holder[position]
        out: Any = torch.empty(0, dtype=value.dtype, device="cpu")
        out.set_(buffers[value.dtype], offset // value.dtype.itemsize, tuple(value.shape))
        if isinstance(value, Pending):
            value.write(out)
        else:
            out.copy_(value)
        holder[position] = out
    return holders[0]
