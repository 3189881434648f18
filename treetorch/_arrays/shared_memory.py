"""Placing a worker's batch in shared memory.

A DataLoader worker hands over a file descriptor for each storage, which is slow and scarce. So
small leaves lie in one buffer. A large leaf has its own, or they would keep it alive.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_storage

from .._tree.column import Column
from .._tree.torch_private import new_shared_storage
from .interop import is_ordinary
from .memory import ALIGNMENT

_LARGE_BYTES = 1 << 16

# A list, and the position of a tensor in it.
_Place = tuple[list[Any], int]


def is_shareable(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_cpu and is_ordinary(value)


def shared_if_large(shape: Sequence[int], dtype: torch.dtype) -> Tensor | None:
    """Memory to write a large leaf straight into. A small one is cheap to copy later."""
    nbytes = math.prod(shape) * dtype.itemsize
    return None if nbytes < _LARGE_BYTES else _over(new_shared_storage(nbytes), shape, dtype)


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
    """Replace the tensors by copies in one buffer."""
    tensors = [holder[position] for holder, position in places]
    *starts, size = accumulate([x.nbytes + -x.nbytes % ALIGNMENT for x in tensors], initial=0)
    buffer = new_shared_storage(size or ALIGNMENT) if places else None
    for (holder, position), tensor, start in zip(places, tensors, starts, strict=True):
        piece = _piece_of(buffer, start, start + tensor.nbytes)
        holder[position] = _over(piece, tensor.shape, tensor.dtype).copy_(tensor)


def _piece_of(buffer: Any, start: int, stop: int) -> torch.UntypedStorage:
    """A storage that ends where its tensor does, so that `resize_` cannot reach the next one."""
    piece = buffer[start:stop]
    # Torch does not know that the piece is shared, and would send a copy of each by itself.
    vars(piece).update(is_shared=buffer.is_shared, place_in_buffer=(buffer, start, stop))
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    return piece  # type: ignore[no-any-return]


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    place = getattr(storage, "place_in_buffer", None)
    if place is None or storage.data_ptr() != place[0].data_ptr() + place[1]:
        return reduce_storage(storage)  # type: ignore[no-untyped-call]
    return _piece_of, place


def _over(storage: torch.UntypedStorage, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    empty: Any = torch.empty(0, dtype=dtype, device="cpu")
    tensor: Tensor = empty.set_(storage, 0, shape)
    return tensor
