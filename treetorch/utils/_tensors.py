"""Making and comparing single tensors."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import as_tensor, is_numeric, length_of, torch_dtype
from .._arrays.dtypes import fits
from .._arrays.memory import check_size
from .._arrays.numbers import check_nesting
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import BadArgument, brief, verb


@verb
def lengths_to_mask(*lengths: object, **kwargs: Any) -> Tensor:
    """A bool tensor `[B, max_1, ..., max_k]` that is true inside each row's box.

    Args:
        lengths: For each of k dimensions, a list or tensor of B lengths, or one number for all.
        kwargs: `device`, which by default is that of the lengths.

    Examples:
        >>> tt.utils.lengths_to_mask([1, 2])
        tensor([[ True, False], [ True,  True]])
    """
    device = kwargs.pop("device", None)
    if kwargs.pop("dtype", torch.bool) != torch.bool or kwargs or not lengths:
        raise BadArgument(TypeError, "pass at least one set of lengths, and only device=.")
    if device is None:
        device = next((x.device for x in lengths if isinstance(x, Tensor)), None)
    sizes = [_whole_lengths(x) for x in lengths]
    counts = {x.numel() for x in sizes if x.ndim} or {1}
    if len(counts) > 1:
        raise BadArgument(ValueError, f"the sets of lengths differ in size: {sorted(counts)}.")
    rows, widths = counts.pop(), [int(size.max()) if size.numel() else 0 for size in sizes]
    mask = torch.ones(rows, dtype=torch.bool, device=device)
    if mask.is_cpu:
        check_size(max(rows * math.prod(widths), 8 * max(widths)), "the mask", "Check the lengths.")
    for size, width in zip(sizes, widths, strict=True):
        positions = torch.arange(width, device=device)
        mask = mask[..., None] & (positions < size.to(positions.device).view(-1, *[1] * mask.ndim))
    return mask


def _whole_lengths(lengths: object) -> Tensor:
    sizes = as_tensor(lengths) if isinstance(lengths, ARRAY_TYPES) else torch.as_tensor(lengths)
    whole = sizes.long()
    if sizes.squeeze().ndim > 1 or not bool(((whole == sizes) & (whole >= 0)).all()):
        raise BadArgument(
            ValueError, f"expected a vector of whole lengths from 0 up, got {brief(lengths)}."
        )
    return whole.reshape(-1) if whole.ndim else whole


@verb
def torch_equals_ignore_index(
    tensor: Tensor, tensor_other: Tensor, ignore_index: float | None = None
) -> bool:
    """Equality, leaving out the positions where `tensor` holds `ignore_index`.

    Examples:
        >>> tt.utils.torch_equals_ignore_index(torch.tensor([1, -100]), torch.tensor([1, 2]), -100)
        True
    """
    if not (isinstance(tensor, Tensor) and isinstance(tensor_other, Tensor)):
        raise BadArgument(TypeError, "expected two tensors.")
    if tensor.shape != tensor_other.shape:
        return False
    equal = tensor == tensor_other
    # To a uint8 tensor, -100 would be 156.
    if ignore_index is not None and fits(ignore_index, tensor.dtype):
        equal |= tensor == ignore_index
    return bool(equal.all())


@verb
def to_tensor(v: object, dtype: torch.dtype, device: torch.device | str | None = None) -> Tensor:
    """`v` as a tensor of `dtype`, with no integer rounded, and no value truncated or wrapped.

    A tensor or NumPy array must have `dtype` already, and is not copied needlessly. Python numbers
    and iterables are converted.

    Examples:
        >>> tt.utils.to_tensor(range(3), torch.float32)
        tensor([0., 1., 2.])
    """
    if not isinstance(dtype, torch.dtype):
        raise BadArgument(TypeError, f"dtype must be a torch.dtype, got {dtype!r}.")
    if isinstance(v, ARRAY_TYPES):
        if not is_numeric(v) or torch_dtype(v.dtype) != dtype:
            raise BadArgument(ValueError, f"the array has {v.dtype}, not {dtype}. Cast it first.")
        return as_tensor(v).to(device)
    check_nesting(v)
    return torch.tensor(_checked_numbers(v, dtype), dtype=dtype, device=device)


def _checked_numbers(value: object, dtype: torch.dtype) -> object:
    if isinstance(value, (*ARRAY_TYPES, np.generic)):
        value = value.tolist()
    if isinstance(value, int | float | complex):
        if not fits(value, dtype):
            raise BadArgument(ValueError, f"{dtype} cannot hold {value!r}.")
        return value if dtype.is_floating_point or dtype.is_complex else int(value.real)
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise BadArgument(TypeError, f"expected numbers, got {brief(value)}.")
    if isinstance(value, range):
        check_size(length_of(value) * dtype.itemsize, f"the numbers of {value}", "Convert fewer.")
    return [_checked_numbers(item, dtype) for item in value]
