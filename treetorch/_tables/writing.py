"""From leaves to Arrow columns."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from .._arrays.basics import is_number_sequence, numpy_copy, refuse_masked
from .._arrays.segments import segments_of_rows
from .._rows.leaf import Leaf
from .._rows.ragged import Ragged
from .._rows.rows import as_rows
from .._tree.builds import are_scalars, flatten
from .._tree.classes import ARRAY_TYPES, Array, NumPyArray
from .._tree.errors import Fault
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Structure, children_of, each_leaf, keys_of


def write_table(tree: object) -> Any:
    rows = as_rows(tree, purpose=RESHAPE)

    def column_of(leaf: Leaf) -> Any:
        try:
            if arrays := leaf.arrays():
                return _of_array(*arrays)
            return _of_entries(leaf.value) if leaf.has_rows else pa.repeat(leaf.value, rows.count)
        except pa.ArrowException as error:
            raise Fault("Arrow cannot hold it", f"{error}. Convert it, or leave it out.") from error

    columns = iter(each_leaf(rows.structure, column_of, rows.leaves))
    if rows.structure is None:
        return pa.table({"value": next(columns)})
    return pa.table(_children(rows.structure, columns, rows.count))


def _children(structure: Structure, columns: Iterator[Any], count: int) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, child in zip(keys_of(structure), children_of(structure), strict=True):
        try:
            if str(key) in named:
                raise Fault("a name clash", f"another key is {str(key)!r} too. Rename one.")
            named[str(key)] = _column(child, columns, count)
        except Fault as fault:
            fault.prepend([key])
            raise
    return named


def _column(structure: Structure, columns: Iterator[Any], count: int) -> Any:
    if structure is None:
        return next(columns)
    table = pa.table(_children(structure, columns, count))
    if not table.num_columns:
        return pa.nulls(count)
    chunks = [batch.to_struct_array() for batch in table.to_batches()]
    return pa.chunked_array(chunks, pa.struct(table.schema))


def _on_host(array: Array) -> NumPyArray:
    """A copy, since Arrow takes its memory to be constant."""
    refuse_masked([array])
    if isinstance(array, Tensor):
        is_foreign = array.is_floating_point() and array.itemsize < 4 and array.dtype != torch.half
        return numpy_copy((array.float() if is_foreign else array).contiguous())
    return np.array(
        array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C"
    )


def _of_array(array: Array, offsets: Array | None = None) -> Any:
    host = _on_host(array)
    flat = host.reshape(-1)
    column = _of_entries(flat.tolist()) if host.dtype == object else pa.array(flat)
    for axis in reversed(range(1, host.ndim)):
        kind = pa.list_(column.type, host.shape[axis])
        column = pa.Array.from_buffers(
            kind, math.prod(host.shape[:axis]), [None], children=[column]
        )
    return column if offsets is None else pa.LargeListArray.from_arrays(_on_host(offsets), column)


def _of_entries(entries: list[Any]) -> Any:
    """Arrays that differ in their first dimension only keep their dtype."""
    if all(map(is_number_sequence, entries)) and len({x.shape[1:] for x in entries}) == 1:
        return _of_array(*segments_of_rows(entries))
    return pa.array(entries if are_scalars(entries) else list(map(_in_python, entries)))


def _in_python(entry: Any) -> object:
    """Of the lists and dicts that Arrow reads."""
    if isinstance(entry, ARRAY_TYPES):
        return _on_host(entry).tolist()
    if isinstance(entry, Ragged):
        return list(map(_in_python, entry))
    children, structure = flatten(entry, lambda value: value is not entry, RESHAPE)
    if structure is None or entry is None:
        return entry
    keys, values = list(keys_of(structure)), list(map(_in_python, children))
    is_sequence = keys == list(range(len(keys))) and not isinstance(entry, Mapping)
    return values if is_sequence else dict(zip(map(str, keys), values, strict=True))
