"""Placing a worker's batch in shared memory.

A DataLoader worker hands over a file descriptor for each storage, which is slow and scarce. So
small leaves share one buffer a dtype. A large leaf has its own, or they would keep it alive.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._tree.column import Column
from .._tree.torch_private import new_shared_storage
from .basics import is_ordinary

_ALIGNMENT = 64
_LARGE_BYTES = 1 << 16

# A list, and the position of a tensor in it.
_Place = tuple[list[Any], int]


def is_shareable(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_cpu and is_ordinary(value)


def shared_if_large(shape: Sequence[int], dtype: torch.dtype) -> Tensor | None:
    """Memory to write a large leaf straight into. A small one is cheap to copy later."""
    nbytes = math.prod(shape) * dtype.itemsize
    return None if nbytes < _LARGE_BYTES else _over(new_shared_storage(nbytes), 0, shape, dtype)


def share(leaves: Sequence[Any]) -> list[object]:
    """The new tensors among `leaves`, and copies of those in a `Column`, in shared memory."""
    shared = list(leaves)
    small: list[_Place] = []
    for position, leaf in enumerate(leaves):
        if is_shareable(leaf):
            if leaf.nbytes < _LARGE_BYTES:
                small.append((shared, position))
            else:
                leaf.share_memory_()
        elif isinstance(leaf, Column) and any(map(is_shareable, leaf)):
            column = shared[position] = Column(leaf)
            places: list[_Place] = [(column, i) for i, x in enumerate(column) if is_shareable(x)]
            if sum(column[i].nbytes for _, i in places) < _LARGE_BYTES:
                small += places
            else:
                _pack(places)
    _pack(small)
    return shared


def _pack(places: list[_Place]) -> None:
    """Replace the tensors by copies, in one buffer a dtype: `torch.save` refuses a mixed one."""
    sizes: dict[torch.dtype, int] = {}
    offsets = []
    for holder, position in places:
        tensor = holder[position]
        offsets.append(sizes.get(tensor.dtype, 0))
        sizes[tensor.dtype] = offsets[-1] + -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
    buffers = {dtype: new_shared_storage(max(size, _ALIGNMENT)) for dtype, size in sizes.items()}
    for (holder, position), offset in zip(places, offsets, strict=True):
        tensor = holder[position]
        copy = _over(buffers[tensor.dtype], offset, tensor.shape, tensor.dtype)
        holder[position] = copy.copy_(tensor)


def _over(
    buffer: torch.UntypedStorage, offset: int, shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    empty: Any = torch.empty(0, dtype=dtype, device="cpu")
    tensor: Tensor = empty.set_(buffer, offset // dtype.itemsize, shape)
    return tensor
