"""Small things about tensors and NumPy arrays."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from .._tree.classes import Array
from .._tree.errors import Fault

K = TypeVar("K")

# Which kernels for indexing these unsigned dtypes have depends on the release of torch.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
# Given ml_dtypes, NumPy can also view bfloat16 and float8, but torch cannot take those back.
_NUMPY_DTYPES = frozenset(
    {torch.bool, torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128}
    | {torch.int8, torch.int16, torch.int32, torch.int64}
    | {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
)


def is_numeric(array: Array) -> bool:
    return isinstance(array, torch.Tensor) or array.dtype.kind in "biufc"


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is just strided memory, with no graph or subclass to respect."""
    return (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
    )


def selects_fast(tensor: torch.Tensor) -> bool:
    """`index_select` is several times faster than `[]`, but may copy all of a strided source."""
    return is_ordinary(tensor) and tensor.is_contiguous() and tensor.dtype not in _SIGNED


def indexable(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, in a dtype that takes every kind of index."""
    return tensor.view(_SIGNED[tensor.dtype]) if tensor.dtype in _SIGNED else tensor


def take(array: Array, key: Any) -> object:
    """`array[key]`, for every dtype."""
    if isinstance(array, torch.Tensor) and array.dtype in _SIGNED:
        return indexable(array)[key].view(array.dtype)
    return array[key]


def has_numpy_view(tensor: torch.Tensor) -> bool:
    """Whether it can go to NumPy and back without a copy."""
    if tensor.dtype not in _NUMPY_DTYPES:
        return False
    if not (tensor.is_cpu and is_ordinary(tensor)) or tensor.is_neg():
        return False
    try:
        np.from_dlpack(tensor)  # unlike `numpy()`, this leaves the tensor resizable
    except (BufferError, RuntimeError, TypeError, ValueError):  # conjugated, or in a transform
        return False
    return True


def as_tensor(array: Array) -> torch.Tensor:
    """Shares the memory of a NumPy array wherever torch can do so safely."""
    if isinstance(array, torch.Tensor):
        return array
    refuse_masked([array])
    is_viewable = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if not (is_viewable and array.flags.writeable and array.dtype.isnative):
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


@functools.cache
def torch_dtype(dtype: torch.dtype | np.dtype[np.generic]) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else as_tensor(np.empty(0, dtype)).dtype


def common_dtype(tensors: Sequence[torch.Tensor]) -> torch.dtype:
    return functools.reduce(torch.promote_types, {tensor.dtype for tensor in tensors})


def refuse_masked(arrays: Sequence[object]) -> None:
    if any(isinstance(array, np.ma.MaskedArray) for array in arrays):
        raise Fault("a masked array", "its mask would be lost. Keep data and mask as two fields.")


def fits(number: complex, dtype: torch.dtype) -> bool:
    """Whether `dtype` holds `number` without wrapping, truncating or overflowing."""
    if dtype.is_complex:
        return True
    if isinstance(number, complex):
        return False
    if dtype.is_floating_point:
        return not torch.finfo(dtype).max < abs(number) < float("inf")
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return bool(low <= number <= high and number == int(number))


def along(dim: int, key: K) -> tuple[slice | K, ...]:
    """The index that applies `key` to dimension `dim`, which is not negative."""
    return (*[slice(None)] * dim, key)
