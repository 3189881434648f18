"""`cat` and `stack`."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._engine.classes import ARRAY_TYPES
from .._engine.column import Column, CopiedColumn
from .._engine.errors import ARRAY_ERRORS, Fault, differs, kind_differs, reports_paths
from .._engine.flatten import flatten_many
from .._engine.nodes.base import RESHAPE
from .._engine.treedef import TreeDef, each_leaf, unflatten
from .arguments import choice, inputs, integer
from .arrays import is_numeric, refuse_masked
from .leaves import (
    ARRAY,
    COLUMN,
    is_column,
    kind_of,
    may_be_column,
    no_array,
    one_constant,
    refuse_hidden_arrays,
    view_along,
    wrong_column_length,
)
from .numbers import is_number_type, numbers_to_tensor
from .pad import Fill, Pad, fills_for, pad_alike

T = TypeVar("T")


@reports_paths
def cat(
    trees: Iterable[T],
    /,
    dim: int = 0,
    *,
    pad: Pad = None,
    scalars: Literal["stack"] | None = None,
) -> T:
    """Join the rows of trees of one structure, such as the outputs of a model for each batch.

    Arrays are concatenated, columns are chained, and constants must be equal.

    Args:
        trees: At least one tree.
        dim: The dimension that holds the rows.
        pad: A fill value, or a mapping from field name or path to one. The other dimensions are
            padded on the right where they differ.
        scalars: With `"stack"`, each 0-d array and number becomes a vector, one entry an input.

    Examples:
        >>> outputs = [{"y": torch.ones(2), "loss": 0.5}, {"y": torch.zeros(1), "loss": 1.5}]
        >>> tt.cat(outputs, scalars="stack")
        {'y': tensor([1., 1., 0.]), 'loss': tensor([0.5000, 1.5000], dtype=torch.float64)}
    """
    dim = integer("cat", "dim", dim)
    choice("cat", "scalars", scalars, (None, "stack"))
    columns, treedef = flatten_many(inputs("cat", trees), _are_columns, view_along(dim))
    leaves = cat_leaves(treedef, columns, dim, pad, stacks_scalars=scalars is not None)
    return unflatten(treedef, leaves)  # type: ignore[no-any-return]


@reports_paths
def stack(trees: Iterable[T], /, dim: int = 0, *, pad: Pad = None) -> T:
    """Stack the arrays of trees of one structure along a new dimension. The rest must be equal.

    This is for parameters, ensembles and time steps. Samples go to `collate`.

    Examples:
        >>> tt.stack([{"w": torch.zeros(2), "act": "relu"}] * 3)["w"].shape
        torch.Size([3, 2])
    """
    dim = integer("stack", "dim", dim)
    columns, treedef = flatten_many(inputs("stack", trees), _are_copied_columns, RESHAPE)

    def stack_leaf(values: Sequence[Any], fill: Fill | None) -> Any:
        if isinstance(values[0], ARRAY_TYPES):
            return _join_arrays(values, dim, fill, stacks=True)
        if isinstance(values[0], CopiedColumn):
            if dim != 0:
                raise Fault("per-row values have one dimension", "stack them along dim=0.")
            return Column(values)
        refuse_hidden_arrays(values[0])
        return one_constant(values, "Use tt.collate to gather the values of samples.")

    leaves = each_leaf(treedef, stack_leaf, columns, fills_for(pad, treedef))
    _require_array(leaves)
    return unflatten(treedef, leaves)  # type: ignore[no-any-return]


def cat_leaves(
    treedef: TreeDef,
    columns: list[Sequence[Any]],
    dim: int,
    pad: Pad,
    *,
    stacks_scalars: bool = False,
) -> list[Any]:
    """Join what the inputs have at each leaf."""

    def cat_leaf(values: Sequence[Any], fill: Fill | None) -> Any:
        first = values[0]
        kind = kind_of(first)
        if kind == COLUMN:
            return _chain(values)
        if kind == ARRAY and first.ndim:
            return _join_arrays(values, dim, fill, stacks=False)
        if stacks_scalars and (kind == ARRAY or is_number_type(type(first))):
            return _stack_scalars(values)
        hint = 'Pass scalars="stack" to cat to get one entry an input.'
        if kind == ARRAY:
            raise Fault("a 0-d array", f"it has no rows to join. {hint}")
        is_number = is_number_type(type(first))
        return one_constant(values, hint if is_number else "Put per-row values in a list.")

    leaves = each_leaf(treedef, cat_leaf, columns, fills_for(pad, treedef))
    _require_array(leaves)
    if any(isinstance(leaf, list) for leaf in leaves):
        arrays = [c for c in columns if isinstance(c[0], ARRAY_TYPES) and c[0].ndim]
        each_leaf(treedef, lambda values: _check_lengths(values, arrays, dim), columns)
    return leaves


def _are_columns(values: Sequence[Any]) -> bool:
    if type(values[0]) is list and not values[0]:  # an input without rows does not tell
        return any(is_column(value) for value in values)
    return is_column(values[0])


def _are_copied_columns(values: Sequence[Any]) -> bool:
    return isinstance(values[0], CopiedColumn)


def _require_array(leaves: list[Any]) -> None:
    for leaf in leaves:
        if isinstance(leaf, ARRAY_TYPES):
            return
    raise no_array()


def _chain(values: Sequence[Any]) -> list[Any]:
    chained: list[Any] = []
    for position, value in enumerate(values):
        if not may_be_column(value):
            raise kind_differs(position, value, values[0])
        chained += value
    return Column(chained) if any(isinstance(value, Column) for value in values) else chained


def _check_lengths(values: Sequence[Any], arrays: list[Sequence[Any]], dim: int) -> None:
    # all_gather cannot tell an empty list from a column, so a list that is empty in all may stay.
    if not (arrays and kind_of(values[0]) == COLUMN and any(values)):
        return
    for position, column in enumerate(values):
        if not any(same_leaf[position].shape[dim] == len(column) for same_leaf in arrays):
            rows = arrays[0][position].shape[dim]
            raise wrong_column_length(len(column), rows, f" in input {position}")


def _stack_scalars(values: Sequence[Any]) -> Any:
    if isinstance(values[0], ARRAY_TYPES):
        return _join_arrays(values, 0, None, stacks=True)
    for position, value in enumerate(values):
        if not is_number_type(type(value)):
            raise kind_differs(position, value, values[0])
    return numbers_to_tensor(values, {type(value) for value in values})


def _join_arrays(values: Any, dim: int, fill: Fill | None, *, stacks: bool) -> Any:
    is_torch = isinstance(values[0], Tensor)
    if fill is not None or not is_torch:  # torch checks the kinds by itself, and faster
        _check_kinds(values)
    if fill is not None and is_numeric(values[0]):
        values = pad_alike(values, fill, None if stacks else dim)
    try:
        if is_torch:
            return torch.stack(values, dim) if stacks else torch.cat(values, dim)
        return np.stack(values, dim) if stacks else np.concatenate(values, dim)
    except ARRAY_ERRORS:
        _check_kinds(values)
        check_shapes(values, None if stacks else dim, "Pass pad=... to pad them.")
        raise


def _check_kinds(values: Sequence[Any]) -> None:
    first = values[0]
    base = Tensor if isinstance(first, Tensor) else np.ndarray
    for position, value in enumerate(values):
        if not isinstance(value, base):
            raise kind_differs(position, value, first)
        if is_numeric(value) != is_numeric(first):  # NumPy would turn the numbers into text
            raise differs(position, f"dtype {value.dtype} against {first.dtype}. Cast them alike.")
    if base is np.ndarray:
        refuse_masked(values)


def check_shapes(arrays: Sequence[Any], free_dim: int | None, hint: str) -> None:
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
