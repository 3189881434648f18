"""Positions of rows, and taking the rows at them from one tensor or NumPy array."""

import hashlib
from typing import Any, TypeVar

import numpy as np
import torch

from .._tree.classes import Array, NumPyArray
from .interop import is_ordinary, numpy_copy

K = TypeVar("K")

# Positions of rows, from 0 up. A range is of consecutive ones.
Positions = torch.Tensor | range

# Torch lacks some ways to index these dtypes, so their bytes are moved as those of another.
_STAND_INS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_STAND_INS.update({getattr(torch, name): torch.int8 for name in dir(torch) if "float8" in name})


def indexable(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, in a dtype that takes every kind of index."""
    is_viewed = tensor.dtype in _STAND_INS and not tensor.requires_grad
    return tensor.view(_STAND_INS[tensor.dtype]) if is_viewed else tensor


def take(array: Array, key: Any) -> object:
    """`array[key]`, for every dtype."""
    if isinstance(array, torch.Tensor) and (stand_in := indexable(array)) is not array:
        return stand_in[key].view(array.dtype)
    return array[key]


def gather(array: Array, positions: torch.Tensor, dim: int = 0) -> Any:
    """A copy of the rows at `positions`, which are not negative. The kernel's plain form."""
    if isinstance(array, np.ndarray):
        if type(array) is np.memmap:
            array = np.asarray(array)  # a copy should not claim to be backed by a file
        if array.flags.c_contiguous and array.flags.aligned:  # or `take` would copy all of it
            return array.take(numpy_copy(positions), dim)
        return array[along(dim, numpy_copy(positions))]
    if not (array.is_cpu and positions.is_cpu):
        positions = positions.to(array.device)
    # `index_select` is several times faster than `[]`, but may copy all of a strided source.
    is_quick = is_ordinary(array) and array.is_contiguous() and array.dtype not in _STAND_INS
    if is_quick or array.layout is not torch.strided:
        return array.index_select(dim, positions)
    return take(array, along(dim, positions))


def as_positions(positions: Positions) -> torch.Tensor:
    if not isinstance(positions, range):
        return positions
    start, step = positions.start, positions.step
    return torch.arange(start, start + len(positions) * step, step, device="cpu")


def as_vector(positions: Positions | NumPyArray) -> NumPyArray:
    """Our own positions as a NumPy vector.

    It may share the memory of a tensor, which can then no longer grow.
    """
    if isinstance(positions, torch.Tensor):
        return positions.numpy()
    if isinstance(positions, np.ndarray):
        return positions
    # NumPy finds the length in floating point, which is exact only for a whole number of steps.
    stop = positions.start + len(positions) * positions.step
    return np.arange(positions.start, stop, positions.step, dtype=np.int64)


def sorting_order(numbers: NumPyArray, most: int) -> NumPyArray:
    """The stable `argsort` of numbers from 0 to `most`. NumPy sorts narrow ones in linear time."""
    return numbers.astype(np.min_scalar_type(most)).argsort(kind="stable")


def digest(*vectors: NumPyArray) -> str:
    """A short name for their values, the same on every machine. States store it."""
    hashed = hashlib.sha256()
    for vector in vectors:
        hashed.update(np.ascontiguousarray(vector, vector.dtype.newbyteorder("<")).data)
    return hashed.hexdigest()[:16]


def length_of(span: range) -> int:
    """`len`, which fails for a range of more than 2**63 numbers."""
    return (span[-1] - span[0]) // span.step + 1 if span else 0


def along(dim: int, key: K) -> tuple[slice | K, ...]:
    """The index that applies `key` to dimension `dim`, which is not negative."""
    return (*[slice(None)] * dim, key)
