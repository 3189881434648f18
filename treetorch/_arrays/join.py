"""Concatenating and stacking the arrays that several trees have at one leaf."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import Array, NumPyArray
from .._tree.errors import ARRAY_ERRORS, differs, kind_differs
from .basics import WRAPPING_KINDS, cast_exactly, is_numeric, refuse_masked
from .copying import own_entries
from .pad import Fill, pad_alike


def join_arrays(
    values: Any,
    dim: int,
    fill: Fill | None,
    *,
    stacks: bool,
    hint: str = "Pass pad=... to pad them.",
) -> Array:
    is_torch = isinstance(values[0], Tensor)
    if fill is not None or not is_torch:  # torch checks the kinds by itself, and faster
        _check_kinds(values)
    if fill is not None and is_numeric(values[0]):
        values = pad_alike(values, fill, None if stacks else dim)
    try:
        if is_torch:
            return torch.stack(values, dim) if stacks else torch.cat(values, dim)
        if values[0].dtype.kind in WRAPPING_KINDS:
            _check_common_unit(values)
        joined = np.stack(values, dim) if stacks else np.concatenate(values, dim)
    except ARRAY_ERRORS:
        _check_kinds(values)
        check_shapes(values, None if stacks else dim, hint)
        raise
    return own_entries(joined)


def end_to_end(arrays: Sequence[Array], hint: str, fill: Fill | None = None) -> Any:
    """Joined along dimension 0. Unlike torch, it does not pass over an empty vector."""
    if len({array.ndim for array in arrays}) > 1:
        check_shapes(arrays, 0, hint)
    return join_arrays(arrays, 0, fill, stacks=False, hint=hint)


def _check_common_unit(arrays: Sequence[NumPyArray]) -> None:
    dtype = np.result_type(*arrays)
    for array in arrays:
        cast_exactly(array, dtype)


def _check_kinds(values: Sequence[Array]) -> None:
    first = values[0]
    base = Tensor if isinstance(first, Tensor) else np.ndarray
    for position, value in enumerate(values):
        if not isinstance(value, base):
            raise kind_differs(position, value, first)
        if is_numeric(value) != is_numeric(first):  # NumPy would turn the numbers into text
            raise differs(position, f"dtype {value.dtype} against {first.dtype}. Cast them alike.")
    if base is np.ndarray:
        refuse_masked(values)


def check_shapes(arrays: Sequence[Array], free_dim: int | None, hint: str) -> None:
    """Blame the first array whose shape or device keeps it from joining the first."""
    first = arrays[0]
    for position, array in enumerate(arrays):
        shape, wanted = list(array.shape), list(first.shape)
        if free_dim is not None and len(shape) == len(wanted):
            shape[free_dim] = wanted[free_dim]
        if shape != wanted:
            way_out = hint if len(shape) == len(wanted) else "Their dimensions must be as many."
            raise differs(
                position, f"shape {tuple(array.shape)} against {tuple(first.shape)}. {way_out}"
            )
        if isinstance(array, Tensor) and array.device != first.device:
            raise differs(position, f"device {array.device} against {first.device}. Call tt.to.")
