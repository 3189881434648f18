"""Making a value fit the array that it is written into, or saying why it does not."""

import numbers

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import WRAPPING_KINDS, as_tensor, has_values, is_numeric
from .._arrays.dtypes import cast, cast_exactly, out_of_range
from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.errors import Fault, brief


def as_numbers(value: object, dtype: torch.dtype) -> Tensor:
    if type(value) is Tensor and value.dtype is dtype:
        return value
    if isinstance(value, numbers.Number | np.bool_):
        value = np.asarray(value)
    if not (isinstance(value, ARRAY_TYPES) and is_numeric(value)):
        raise Fault("the values differ from the tree", f"{brief(value)} against an array.")
    tensor = as_tensor(value)
    if has_values(tensor) and not torch.can_cast(tensor.dtype, dtype):
        raise Fault("a value does not fit", f"{tensor.dtype} into {dtype}. Cast it first.")
    result: Tensor = cast(tensor, dtype, "Use a wider dtype.")
    may_overflow = result is not tensor and (tensor.is_floating_point() or tensor.is_complex())
    if may_overflow and not tensor.is_meta and (result.isinf() & ~tensor.isinf()).any():
        raise out_of_range(dtype)
    return result


def as_entries(value: object, dtype: np.dtype[np.generic], ndim: int) -> NumPyArray:
    """A copy of `value` for a place of `ndim` dimensions in an array of objects, text or times."""
    if dtype.kind == "O":
        return _as_objects(value, ndim)
    if dtype.kind in WRAPPING_KINDS and isinstance(value, (list, tuple)):
        for part in value:
            if getattr(part, "dtype", None) != dtype:
                as_entries(part, dtype, ndim - 1)  # it must fit by itself
    array = np.array(value)
    is_text = array.dtype.kind in "UT" and dtype.kind in "UT"
    if not (is_text or np.can_cast(array.dtype, dtype)):
        raise Fault("a value does not fit", f"{array.dtype} into {dtype}. Cast it first.")
    return cast_exactly(array, dtype)


def _as_objects(value: object, ndim: int) -> NumPyArray:
    """Whatever lies deeper than `ndim` is an entry, whole. `np.array` would seek a common type."""
    if ndim and isinstance(value, ARRAY_TYPES):
        return np.array(value).astype(object)
    if ndim and isinstance(value, (list, tuple)):
        parts = [_as_objects(part, ndim - 1) for part in value]
        return np.stack(parts) if parts else np.empty(0, object)
    entry = np.empty((), object)
    entry[()] = value
    return entry
