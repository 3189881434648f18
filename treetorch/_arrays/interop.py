"""Asking tensors and NumPy arrays the same questions, and turning the one into the other."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from .._tree.classes import ARRAY_TYPES, Array, NumPyArray, derives_from
from .._tree.errors import Fault

# Times, and records that may hold them. NumPy joins them in the finest unit, where one may wrap.
WRAPPING_KINDS = "MmV"


def is_numeric(array: Array) -> bool:
    return isinstance(array, torch.Tensor) or array.dtype.kind in "biufc"


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is just strided memory, with no graph or subclass to respect."""
    return (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
    )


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
    """A user's tensor as a NumPy array.

    It is a copy, since `numpy()` would keep the tensor from ever being resized again.
    """
    return with_own_values(tensor).detach().to("cpu", copy=True).numpy(force=True)


def numbers_on_host(tensor: torch.Tensor) -> NumPyArray:
    """`numpy_copy`, with floats as float64. MPS has no such dtype, so the host casts them."""
    return numpy_copy(tensor.cpu().double() if tensor.is_floating_point() else tensor)


def with_own_values(tensor: Any) -> torch.Tensor:
    """A tensor whose memory can be read. Those of `torch.distributed` only wrap another one."""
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
