"""Leaves whose rows stay in the buffers of an Arrow table until a batch asks for them."""

import functools
import pickle
import types
from collections.abc import Callable, Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .._arrays import kernels
from .._arrays.basics import Positions, as_vector
from .._arrays.mapped import for_pickling
from .._arrays.segments import Segments, offsets_in_numpy
from .._rows.kinds import leaf_of, require_rows
from .._rows.leaf import Leaf
from .._rows.ragged import ragged_of
from .._rows.rows import Rows
from .._rows.selection import Index, rows_at
from .._tree.classes import NumPyArray
from .._tree.column import Column
from .._views.decoded import DecodedLeaf
from .._views.shards import pooled
from .._views.subset import among
from .._views.view import Recipe, SelectedRows, Selection, ViewRows
from .fields import Arrays, Field, Options
from .layouts import Keys, as_bytes, bits_of, is_present, of_bytes, take
from .sources import Source

# Gives those rows of a column as a chunked array.
Take = Callable[[Index], Any]

_WIDE_TEXT = {
    **dict.fromkeys([pa.string(), pa.large_string()], pa.large_string()),
    **dict.fromkeys([pa.binary(), pa.large_binary()], pa.large_binary()),
}


def table_rows(source: Source, options: Options) -> Rows:
    fields, columns = source.fields(options), source.columns
    require_rows([Column()] * len(columns))
    count = len(next(iter(columns.values())))
    leaves = [_leaf_of(field, columns, count) for field in fields.fields]
    rows = Rows.of(leaves, fields.structure, count)
    selection = None
    if source.shown is not None:
        shown = functools.partial(among, torch.from_numpy(source.shown))
        selection = Selection(len(source.shown), count, shown, is_tabulated=True)
    recipe = Recipe("TableView", [], {"source": _Stored(source, options)}, {})
    if selection is None:
        view = ViewRows.by(recipe, leaves, fields.structure, count)
    else:
        view = SelectedRows.of_data(recipe, rows, selection)
    # The loaders then treat it as they treat the copy.
    view.is_rearranged, view.mapped_extents = False, rows.mapped_extents
    return view


def _leaf_of(field: Field, columns: Mapping[Keys, Any], count: int) -> Leaf:
    column = columns[field.sources[0]]
    if isinstance(column, Column):
        return leaf_of(column)
    if count and isinstance(field, Arrays) and not field.numbers.gaps_in(column).numbers:
        return _end_to_end([field.over(chunk, _writable) for chunk in column.chunks if len(chunk)])
    return _Converted(field, columns, count)


def _end_to_end(values: list[Any]) -> Leaf:
    return pooled([values], None)[0].leaves[0] if values[1:] else leaf_of(values[0])


def _writable(array: NumPyArray) -> NumPyArray:
    """The same memory. Torch has no read-only tensors, and a view gives only copies of it."""
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))


class _Converted(DecodedLeaf):
    """Arrow takes the rows of a batch, and the field converts them."""

    def __init__(self, field: Field, columns: Mapping[Keys, Any], count: int) -> None:
        own = {keys: columns[keys] for keys in field.sources}
        super().__init__(count, field.example({keys: x[:0] for keys, x in own.items()}))
        self._field, self._takes = field, {keys: _take_from(x) for keys, x in own.items()}

    def take(self, index: Index) -> Any:
        whole = index if index.cuts is None else index.at(index.positions(self._count))
        taken = self._field.read({k: x(whole) for k, x in self._takes.items()})
        if index.cuts is None:
            return taken
        return leaf_of(taken).take(rows_at(range(len(taken)), cuts=index.cuts))


def _take_from(column: Any) -> Take:
    """Arrow's own `take` would first join all the chunks."""
    kind, count = column.type, len(column)
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    if pa.types.is_dictionary(kind) and chunks[1:]:
        wide = pa.dictionary(pa.int32(), kind.value_type)
        is_flat = not kind.value_type.num_fields and kind.value_type in _WIDE_TEXT
        chunks = [column.cast(wide).combine_chunks()] if is_flat else chunks
    elif kind == pa.bool_() and chunks[1:]:
        chunks = [column.combine_chunks()]
    if not chunks:
        return lambda index: column
    if not chunks[1:]:
        return lambda index: pa.chunked_array([take(chunks[0], as_vector(index.positions(count)))])
    if kind in _WIDE_TEXT or (pa.types.is_primitive(kind) and kind != pa.null()):
        return _ByBuffers(chunks)
    starts = offsets_in_numpy(np.array(list(map(len, chunks))))[:-1]
    return lambda index: _row_by_row(chunks, starts, index.positions(count))


def _row_by_row(chunks: list[Any], starts: NumPyArray, positions: Positions) -> Any:
    rows = as_vector(positions)
    numbers = kernels.runs_of(rows, starts)
    pairs = zip(numbers.tolist(), (rows - starts[numbers]).tolist(), strict=True)
    return pa.chunked_array([chunks[n].slice(row, 1) for n, row in pairs], chunks[0].type)


class _ByBuffers:
    """Text, and values of one width, are rows of bytes. So the kernels take them from any chunk."""

    def __init__(self, chunks: list[Any]) -> None:
        self._kind = _WIDE_TEXT.get(chunks[0].type, chunks[0].type)
        self._bytes = _end_to_end(list(map(_rows_of_bytes, chunks)))
        has_gaps = any(chunk.null_count for chunk in chunks)
        self._is_present = np.concatenate(list(map(is_present, chunks))) if has_gaps else None

    def __call__(self, index: Index) -> Any:
        positions = index.positions(self._bytes.count())
        taken = Rows.of([self._bytes], None, self._bytes.count()).take(rows_at(positions))[0]
        buffers = [pa.py_buffer(array) for array in reversed(leaf_of(taken).arrays())]
        flags = None if self._is_present is None else self._is_present[as_vector(positions)]
        validity = None if flags is None else bits_of(flags)
        array = pa.Array.from_buffers(self._kind, len(positions), [validity, *buffers])
        return pa.chunked_array([array])


def _rows_of_bytes(chunk: Any) -> Any:
    _, *offsets, data = chunk.buffers()
    data, start, stop = (
        np.frombuffer(data or b"", np.uint8),
        chunk.offset,
        chunk.offset + len(chunk),
    )
    if not offsets:
        width = chunk.type.byte_width
        return data[start * width : stop * width].reshape(-1, width)
    dtype = np.int64 if chunk.type in _WIDE_TEXT.values() else np.int32
    bounds = np.frombuffer(offsets[0], dtype, stop + 1)[start:].astype(np.int64, copy=False)
    stored = Segments(data, bounds)
    return ragged_of(
        stored.span(0, len(chunk)) if bounds[0] else Segments(data[: bounds[-1]], bounds)
    )


class _Stored:
    """Pickles as a plain dict. A process that is being started maps the same files."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._options = source, options

    def __reduce__(self) -> tuple[Any, ...]:
        columns = {keys: _stored_column(x) for keys, x in self._source.columns.items()}
        return dict, ({**self._source._asdict(), "columns": columns, "options": [*self._options]},)


def _stored_column(column: Any) -> object:
    if isinstance(column, Column):
        return column
    if get_spawning_popen() is None:
        return as_bytes(column)
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(column, 5, buffer_callback=buffers.append)
    return outline, [for_pickling(np.frombuffer(buffer.raw(), np.uint8)) for buffer in buffers]


def restored_table_rows(stored: dict[str, Any]) -> Rows:
    def restored(column: Any) -> Any:
        if isinstance(column, tuple):
            return pickle.loads(column[0], buffers=column[1])
        return of_bytes(column) if isinstance(column, bytes) else column

    own = stored["options"]["source"]
    columns = {keys: restored(column) for keys, column in own["columns"].items()}
    return table_rows(Source(columns, own["shown"], own["parses_json"]), Options(*own["options"]))
