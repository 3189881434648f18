"""From Arrow columns to leaves."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from .._arrays.basics import as_tensor
from .._arrays.memory import aligned_zeros
from .._arrays.segments import Segments, offsets_of
from .._rows.index import index
from .._rows.ragged import ragged_of
from .._tree.column import Column
from .._tree.errors import ARRAY_ERRORS, Fault, located, unnamed
from .sources import Reader, readers_for, row_order

_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)


def read_table(table: object, columns: Iterable[Hashable] | None) -> dict[Any, Any]:
    fields, order = _fields(readers_for(table, columns)), row_order(table)
    return fields if order is None or not fields else unnamed(index)(fields, order)


def _fields(readers: Mapping[Hashable, Reader]) -> dict[Hashable, object]:
    fields = {}
    for name, read in readers.items():
        try:
            fields[name] = _leaf(read())
        except (*ARRAY_ERRORS, pa.ArrowException) as error:
            raise located(error, [name])  # noqa: B904 (it sets the cause)
    return fields


def _leaf(column: Any) -> object:
    if isinstance(column, Column):
        return column
    column = _decoded(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]))
    kind = column.type
    if _row_shape(kind) is not None:
        return _tensor(column)
    if isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType):
        is_empty = pa.types.is_null(kind.value_type) and not len(pc.list_flatten(column))
        if is_empty or _row_shape(kind.value_type) is not None:
            _refuse_missing(column, "list", "[]")
            values = pc.list_flatten(column)
            values = values.cast(pa.int64()) if is_empty else values
            lengths = _tensor(pc.list_value_length(column).cast(pa.int64()))
            return ragged_of(Segments(_tensor(_decoded(values)), offsets_of(lengths)))
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        return _fields(readers_for(pa.table(column.flatten(), names), None)) if names else {}
    if getattr(kind, "extension_name", "").startswith("pandas."):  # or a period is its ordinal
        present = iter(column.drop_null().to_pandas())
        return Column(next(present) if x else None for x in column.is_valid().to_pylist())
    return Column(column.to_pylist())


def _decoded(column: Any) -> Any:
    """The values of a categorical or run-length column."""
    if pa.types.is_run_end_encoded(column.type):
        return pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type):
        chunks = [chunk.dictionary_decode() for chunk in column.chunks]
        return pa.chunked_array(chunks, column.type.value_type)
    return column


def _row_shape(kind: Any) -> tuple[int, ...] | None:
    """If every row of that type is numbers of one shape."""
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return ()
    if pa.types.is_fixed_size_list(kind):
        inner = _row_shape(kind.value_type)
        return None if inner is None else (kind.list_size, *inner)
    # The tensor types of Arrow and of datasets.
    shape: Any = getattr(kind, "shape", (None,))
    if None in shape or getattr(kind, "permutation", None) not in (None, [*range(len(shape))]):
        return None
    return tuple(shape) if _row_shape(_innermost(kind)) == () else None


def _innermost(kind: Any) -> Any:
    kind = getattr(kind, "storage_type", kind)
    return _innermost(kind.value_type) if hasattr(kind, "value_type") else kind


def _tensor(column: Any) -> Tensor:
    shape, kind = _row_shape(column.type) or (), _innermost(column.type)
    dtype = pa.array([], kind).to_numpy(zero_copy_only=False).dtype
    memory = aligned_zeros(len(column) * math.prod(shape) * dtype.itemsize)
    array, start = memory.view(dtype).reshape(len(column), *shape), 0
    # Many short chunks are quicker joined by Arrow.
    is_scattered = len(column) < 64 * column.num_chunks and column.nbytes < 1 << 31
    for chunk in [column.combine_chunks()] if is_scattered else column.chunks:
        _fill(array[start : start + len(chunk)], chunk)
        start += len(chunk)
    return as_tensor(array)


def _fill(rows: Any, chunk: Any) -> None:
    chunk = getattr(chunk, "storage", chunk)
    if rows.dtype.kind != "f":
        _refuse_missing(chunk, "value", "a value of your choice")
    if not hasattr(chunk.type, "value_type"):
        rows[...] = chunk.to_numpy(zero_copy_only=False).reshape(rows.shape)
    elif not chunk.null_count:
        _fill(rows, chunk.flatten())
    else:
        slots = rows.reshape(len(chunk), -1)
        present = np.empty((len(chunk) - chunk.null_count, slots.shape[1]), rows.dtype)
        _fill(present, chunk.flatten())
        slots[...] = math.nan
        slots[chunk.is_valid().to_numpy(zero_copy_only=False)] = present


def _refuse_missing(column: Any, noun: str, filling: str) -> None:
    if column.null_count:
        raise Fault(
            f"a missing {noun}",
            f"a tensor of {column.type} has no way to show it. Fill the gaps with {filling}, "
            "leave out those rows, or leave the column out with columns=[...].",
        )
