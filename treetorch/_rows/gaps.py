"""A field that is a `Column` in one input and an array in another, as where only one has a gap."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays.interop import is_numeric, is_ordinary, numpy_copy
from .._arrays.numbers import PYTHON_DTYPES
from .._tree.column import Column
from .._tree.errors import Fault
from .column import holds_arrays
from .kinds import leaf_of


def column_maker(columns: Sequence[object]) -> Callable[[Any], Column[Any]]:
    """What turns an array or a `Ragged` into a `Column` whose entries are like those of these.

    Beside Python values, its rows become what `from_table` would have made of them. A column
    that is no list is not at hand, and counts as one of Python values.
    """
    lists = [column for column in columns if isinstance(column, list)]
    has_arrays = any(map(holds_arrays, lists))
    has_values = len(lists) < len(columns) or any(x is not None for own in lists for x in own)
    has_floats = any(isinstance(x, float | np.floating) for own in lists for x in own)

    def as_column(rows: Any) -> Column[Any]:
        leaf = leaf_of(rows)
        values, *offsets = leaf.arrays()
        is_vector = values.ndim == 1 and not offsets
        if has_arrays or not (_is_data(values) and (has_values or is_vector)):
            return Column(leaf.each_row(0))
        if is_vector:  # pandas reads a column without any value as NaN, whatever it was meant for
            return Column([x if has_floats or x == x else None for x in rows.tolist()])
        return Column([_as_lists(numpy_copy(torch.as_tensor(row))) for row in leaf.each_row(0)])

    return as_column


def _is_data(values: Any) -> bool:
    if not isinstance(values, Tensor):
        return type(values) is np.ndarray and is_numeric(values)
    return is_ordinary(values) and values.is_cpu and values.dtype != torch.bfloat16


def _as_lists(array: Any) -> list[Any]:
    if array.dtype in PYTHON_DTYPES:
        return array.tolist()  # type: ignore[no-any-return]
    return list(array) if array.ndim == 1 else list(map(_as_lists, array))


def column_after_arrays() -> Fault:
    return Fault(
        "a Column in input 1, after arrays in input 0",
        "a piece of a table gives a Column where its integers have a gap, and floats where all its "
        "text is missing. Fill the gaps with from_table(missing=), or have the reader keep to one "
        "type, as with dtype= in pandas.",
    )
