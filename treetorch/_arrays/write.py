"""Checking a write to an array beforehand, so that it cannot fail halfway."""

import functools
import numbers
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import ARRAY_TYPES, Array, NumPyArray
from .._tree.errors import Fault, brief
from .._tree.torch_private import autograd_allows_writing
from .copying import own_entries
from .dtypes import cast, cast_exactly, out_of_range
from .indexing import indexable
from .interop import (
    WRAPPING_KINDS,
    as_tensor,
    extent,
    has_values,
    is_numeric,
    is_ordinary,
    numpy_copy,
    torch_dtype,
)

Write = Callable[[], None]


class Footprint:
    """The memory of the arrays that one call writes to."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        spans = [extent(x) for x in arrays if getattr(x, "layout", torch.strided) is torch.strided]
        self._spans = sorted((span.start, span.stop) for span in spans)
        self._furthest = list(accumulate([stop for _, stop in self._spans], max))

    def overlaps(self, array: Array) -> bool:
        span = extent(array)
        earlier = bisect_left(self._spans, (span.stop,))
        return earlier > 0 and self._furthest[earlier - 1] > span.start


def plan_write(target: Any, key: Any, value: Any, written: Footprint) -> Write:
    """`target[key] = value`, to be done once every other write is checked too."""
    _check_writable(target)
    is_numpy, parts = isinstance(target, np.ndarray), key if isinstance(key, tuple) else (key,)
    needs_grad = getattr(target, "requires_grad", False) or getattr(value, "requires_grad", False)
    is_recorded = needs_grad and not is_numpy and torch.is_grad_enabled()
    if is_recorded and not autograd_allows_writing(target):
        detail = "clone the array, or assign under torch.no_grad()."
        raise Fault("autograd forbids the write", detail)
    # With an ellipsis, NumPy gives an array even for one entry, which may have a shape of its own.
    parts = parts if not is_numpy or any(part is Ellipsis for part in parts) else (*parts, ...)
    shape = tuple((target[parts] if is_numpy else indexable(target)[key]).shape)
    if not is_numeric(target):
        value = _as_entries(value, target.dtype, len(shape))
    elif is_numpy:
        value = numpy_copy(_as_numbers(value, torch_dtype(target.dtype)))
    else:
        value = _as_numbers(value, target.dtype).to(target.device)
        value = value.clone() if written.overlaps(value) else value  # a write could change it
        target, value = (target, value) if needs_grad else (indexable(target), indexable(value))
    given = tuple(value.shape)
    pairs = zip(given[::-1], shape[::-1], strict=False)
    if given != shape and (len(given) > len(shape) or any(n not in (1, to) for n, to in pairs)):
        detail = f"{given} does not broadcast to {shape}. Reshape it."
        raise Fault("a value has the wrong shape", detail)
    return functools.partial(operator.setitem, target, parts if is_numpy else key, value)


def _check_writable(target: Array) -> None:
    if isinstance(target, np.ndarray):
        problem = "" if target.flags.writeable else "it is read-only. Copy it first."
    elif target.is_inference() and not torch.is_inference_mode_enabled():
        problem = "it was made in inference mode. Clone it first."
    elif target.layout is not torch.strided:
        problem = "it is sparse. Make it dense first."
    elif target.is_quantized:
        problem = "it is quantised. Dequantise it first."
    elif any(target.shape[axis] > 1 for axis, step in enumerate(target.stride()) if not step):
        problem = "it is expanded, so its rows share memory. Clone it first."
    else:
        problem = ""
    if problem:
        raise Fault("cannot write to the array", problem)


def _as_numbers(value: object, dtype: torch.dtype) -> Tensor:
    if type(value) is Tensor and value.dtype is dtype and is_ordinary(value):
        return value
    if isinstance(value, numbers.Number | np.bool_):
        value = np.asarray(value)
    is_special = isinstance(value, Tensor) and (value.is_nested or value.is_quantized)
    if not (isinstance(value, ARRAY_TYPES) and is_numeric(value)) or is_special:
        raise Fault("the values differ from the tree", f"{brief(value)} against an array.")
    tensor = as_tensor(value)
    tensor = tensor.to_dense() if tensor.layout is not torch.strided else tensor
    if has_values(tensor) and not torch.can_cast(tensor.dtype, dtype):
        raise Fault("a value does not fit", f"{tensor.dtype} into {dtype}. Cast it first.")
    result: Tensor = cast(tensor, dtype, "Use a wider dtype.")
    may_overflow = result is not tensor and (tensor.is_floating_point() or tensor.is_complex())
    if may_overflow and not tensor.is_meta and _has_overflowed(tensor, result):
        raise out_of_range(dtype)
    return result


def _has_overflowed(given: Tensor, result: Tensor) -> bool:
    given = given.float() if given.itemsize == 1 else given  # torch cannot compute in float8
    if result.itemsize > 1:
        return bool((result.isinf() & ~given.isinf()).any())
    # Most float8 dtypes have no infinity, and give NaN or their largest number instead.
    return bool(((given.abs() > torch.finfo(result.dtype).max) & (result.float() != given)).any())


def _as_entries(value: object, dtype: np.dtype[np.generic], ndim: int) -> NumPyArray:
    """A copy of `value` for a place of `ndim` dimensions in an array of objects, text or times."""
    if dtype.kind == "O":
        return own_entries(_as_objects(value, ndim))
    if dtype.kind in WRAPPING_KINDS and isinstance(value, (list, tuple)):
        for part in value:
            if getattr(part, "dtype", None) != dtype:
                _as_entries(part, dtype, ndim - 1)  # it must fit by itself
    array = numpy_copy(value) if isinstance(value, Tensor) else np.array(value)
    is_text = array.dtype.kind in "UT" and dtype.kind in "UT"
    if not (is_text or np.can_cast(array.dtype, dtype)):
        raise Fault("a value does not fit", f"{array.dtype} into {dtype}. Cast it first.")
    return cast_exactly(array, dtype)


def _as_objects(value: object, ndim: int) -> NumPyArray:
    """Whatever lies deeper than `ndim` is an entry, whole. `np.array` would seek a common type."""
    if ndim and isinstance(value, ARRAY_TYPES):
        return (numpy_copy(value) if isinstance(value, Tensor) else np.array(value)).astype(object)
    if ndim and isinstance(value, (list, tuple)):
        parts = [_as_objects(part, ndim - 1) for part in value]
        return np.stack(parts) if parts else np.empty(0, object)
    entry = np.empty((), object)
    entry[()] = value
    return entry
