"""Concatenating and stacking the arrays that several trees have at one leaf."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import ARRAY_TYPES, Array
from .._tree.errors import ARRAY_ERRORS, Fault, differs, kind_differs
from .._tree.value_checks import TracedPlace
from .copying import own_entries
from .dtypes import cast_exactly, in_common_dtype
from .interop import WRAPPING_KINDS, has_values, is_numeric, refuse_masked, refuse_strided_nested
from .subclasses import in_class_of, rows_in_class_of


def join_arrays(
    values: Any,
    dim: int,
    pad: Callable[[Sequence[Any]], Sequence[Any]] | None = None,
    *,
    stacks: bool = False,
    hint: str = "Pass pad=... to pad them.",
    place: TracedPlace = None,
) -> Any:
    """`pad` is given arrays of numbers once they have one dtype."""
    given = values
    if pad is not None or not are_tensors_of_one_dtype(values):
        values = with_blanks(values, keeps_shapes=dim != 0 and not stacks)
        _check_kinds(values)
        if is_numeric(values[0]):
            values = in_common_dtype(values, place)
            values = values if pad is None else pad(values)
    try:
        if isinstance(values[0], Tensor):
            joined: Any = torch.stack(values, dim) if stacks else torch.cat(values, dim)
        else:
            if values[0].dtype.kind in WRAPPING_KINDS:
                _check_common_unit(values)
            joined = np.stack(values, dim) if stacks else np.concatenate(values, dim)
    except ARRAY_ERRORS:
        _check_kinds(values)
        check_shapes(values, None if stacks else dim, hint)
        raise
    return own_entries(in_class_of(given, joined))


def are_tensors_of_one_dtype(values: Sequence[Any]) -> bool:
    try:
        return isinstance(values[0], Tensor) and len({value.dtype for value in values}) == 1
    except AttributeError:
        return False


def with_blanks(values: Sequence[Any], *, keeps_shapes: bool = False) -> Sequence[Any]:
    """An array without values has no say, so it becomes like the first that has some.

    An empty vector, such as `torch.tensor([])`, does not tell its other dimensions either.
    """
    blanks = [n for n, x in enumerate(values) if isinstance(x, ARRAY_TYPES) and not has_values(x)]
    told = [x for x in values if isinstance(x, ARRAY_TYPES) and has_values(x)] if blanks else []
    if not told or getattr(told[0], "is_nested", False):
        return values
    model, alike = told[0], list(values)
    for position in blanks:
        blank = values[position]
        shape = blank.shape if keeps_shapes or blank.ndim > 1 else (0, *model.shape[1:])
        if not isinstance(model, Tensor):
            alike[position] = np.empty(shape, model.dtype)
        elif isinstance(blank, Tensor) and blank.requires_grad:  # it must stay in its graph
            alike[position] = blank.reshape(shape)
        else:
            alike[position] = rows_in_class_of(model, model.new_empty(shape))
    return alike


def _check_common_unit(arrays: Sequence[Any]) -> None:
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


def check_dimension(array: Array, dim: int) -> None:
    if not -array.ndim <= dim < array.ndim:
        raise Fault(
            f"a {array.ndim}-d array",
            f"it has no dimension {dim} to take rows from. Give it one, "
            "or make it a constant: a Python number or a tt.static field.",
        )


def check_shapes(arrays: Sequence[Array], free_dim: int | None, hint: str) -> None:
    """Blame the first array whose shape or device keeps it from joining the first."""
    first = arrays[0]
    refuse_strided_nested(arrays)
    for position, array in enumerate(arrays):
        shape, wanted = list(array.shape), list(first.shape)
        if free_dim is not None and len(shape) == len(wanted):
            check_dimension(first, free_dim)
            shape[free_dim] = wanted[free_dim]
        if shape != wanted:
            way_out = hint if len(shape) == len(wanted) else "Their dimensions must be as many."
            raise differs(
                position, f"shape {tuple(array.shape)} against {tuple(first.shape)}. {way_out}"
            )
        if isinstance(array, Tensor) and isinstance(first, Tensor) and array.device != first.device:
            raise differs(position, f"device {array.device} against {first.device}. Call tt.to.")
