"""Small things about tensors and NumPy arrays."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from .._tree.classes import ARRAY_TYPES, Array, NumPyArray, derives_from
from .._tree.errors import Fault

K = TypeVar("K")

# Positions of rows, from 0 up. A range is of consecutive ones.
Positions = torch.Tensor | range

# Times, and records that may hold them. NumPy joins them in the finest unit, where one may wrap.
WRAPPING_KINDS = "MmV"

# Torch lacks some ways to index these dtypes, so their bytes are moved as those of another.
_STAND_INS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_STAND_INS.update({getattr(torch, name): torch.int8 for name in dir(torch) if "float8" in name})


def is_numeric(array: Array) -> bool:
    return isinstance(array, torch.Tensor) or array.dtype.kind in "biufc"


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is just strided memory, with no graph or subclass to respect."""
    return (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
    )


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
    """For our own positions. It may share their memory, which can then no longer grow."""
    if isinstance(positions, torch.Tensor):
        return positions.numpy()
    if isinstance(positions, np.ndarray):
        return positions
    # NumPy finds the length in floating point, which is exact only for a whole number of steps.
    stop = positions.start + len(positions) * positions.step
    return np.arange(positions.start, stop, positions.step, dtype=np.int64)


def sorting_order(numbers: NumPyArray, most: int) -> NumPyArray:
    """A stable one, of numbers from 0 to `most`. NumPy sorts narrow ones in linear time."""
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


def as_tensor(array: Array) -> torch.Tensor:
    """Shares the memory of a NumPy array wherever torch can do so safely."""
    if isinstance(array, torch.Tensor):
        return array
    refuse_masked([array])
    # Torch crashes on items that are not aligned to their size, which NumPy allows.
    steps = (*array.strides, 0 if is_dynamo_compiling() else array.ctypes.data)
    is_viewable = all(step >= 0 and step % array.itemsize == 0 for step in steps)
    if not (is_viewable and array.flags.writeable and array.dtype.isnative):
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    # Torch takes only one of NumPy's two names for that dtype.
    return torch.from_numpy(array.view(np.uint64) if array.dtype.char == "Q" else array)


def numpy_copy(tensor: torch.Tensor) -> NumPyArray:
    """For a user's tensor, which `numpy()` would keep from ever being resized again."""
    return with_own_values(tensor).detach().to("cpu", copy=True).numpy(force=True)


def numbers_on_host(tensor: torch.Tensor) -> NumPyArray:
    """`numpy_copy`, with floats as float64. MPS has no such dtype, so the host casts them."""
    return numpy_copy(tensor.cpu().double() if tensor.is_floating_point() else tensor)


def with_own_values(tensor: Any) -> torch.Tensor:
    """For code that reads its memory. The tensors of `torch.distributed` only wrap another one."""
    if type(tensor) is not torch.Tensor and derives_from(type(tensor), "torch", "DTensor"):
        raise Fault(
            "a DTensor",
            "its values are spread over the ranks. Call its full_tensor() on every rank for all of "
            "them, or its to_local() for this rank's.",
        )
    is_pending = type(tensor).__name__ == "AsyncCollectiveTensor"
    return tensor.wait() if is_pending else tensor  # type: ignore[no-any-return]


def extent(array: Array) -> range:
    """The addresses from the lowest byte of a strided array to its highest."""
    if isinstance(array, torch.Tensor):
        if array.is_contiguous():
            return range(array.data_ptr(), array.data_ptr() + array.nbytes)
        first, strides = array.data_ptr(), [step * array.itemsize for step in array.stride()]
    else:
        first, strides = array.ctypes.data, list(array.strides)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    low = first + sum(reach for reach in reaches if reach < 0)
    return range(low, low + sum(map(abs, reaches)) + array.itemsize if all(array.shape) else low)


@functools.cache
def torch_dtype(dtype: torch.dtype | np.dtype[np.generic]) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else as_tensor(np.empty(0, dtype)).dtype


def has_values(array: Array) -> bool:
    return bool((array.numel() if isinstance(array, torch.Tensor) else array.size) > 0)


def is_number_sequence(value: object) -> bool:
    """An array of numbers that has a length."""
    return isinstance(value, ARRAY_TYPES) and is_numeric(value) and value.ndim > 0


def refuse_masked(arrays: Sequence[object]) -> None:
    if any(isinstance(array, np.ma.MaskedArray) for array in arrays):
        raise Fault("a masked array", "its mask would be lost. Keep data and mask as two fields.")


def refuse_strided_nested(arrays: Sequence[object]) -> None:
    for array in arrays:
        if isinstance(array, torch.Tensor) and array.is_nested and array.layout is torch.strided:
            raise Fault("a strided nested tensor", "it has no shape. Pass tt.Column(x.unbind()).")


def along(dim: int, key: K) -> tuple[slice | K, ...]:
    """The index that applies `key` to dimension `dim`, which is not negative."""
    return (*[slice(None)] * dim, key)
