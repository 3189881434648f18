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
from .._arrays.indexing import Positions, as_vector
from .._arrays.mapped import for_pickling
from .._arrays.segments import Segments, offsets_in_numpy
from .._rows.kinds import leaf_of, require_rows
from .._rows.leaf import Leaf
from .._rows.ragged import ragged_of
from .._rows.rows import Rows
from .._rows.selection import Index, rows_at
from .._tree.classes import NumPyArray
from .._tree.column import Column
from .._views.chained import end_to_end
from .._views.decoded import DecodedLeaf
from .._views.subset import among
from .._views.view import Recipe, SelectedRows, Selection, ViewRows
from .choosing import Options
from .fields import Arrays, Field
from .layouts import Keys, as_bytes, bits_of, is_present, of_bytes, take
from .sources import Source

# Gives those rows of a column as an Arrow array, or a chunked one.
Take = Callable[[Positions], Any]
# Gives one leaf for the arrays, or the `Ragged`s, of a column's chunks.
Join = Callable[[list[Any]], Leaf]

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 2**11, 2**22  # more would not stay in the cache
_WIDE_TEXT = {
    **dict.fromkeys([pa.string().id, pa.large_string().id], pa.large_string()),
    **dict.fromkeys([pa.binary().id, pa.large_binary().id], pa.large_binary()),
}


class TableRows(ViewRows):
    """A call of pyarrow costs as much as hundreds of rows, so each serves several batches."""

    def loaded(self, positions: Positions) -> tuple[Rows, Positions]:
        if (count := len(positions)) > self.rows_at_once:
            return self, positions
        return self.like(self.take(rows_at(positions)), count), range(count)


def table_rows(source: Source, options: Options) -> Rows:
    fields, columns = source.fields(options), source.columns
    require_rows([Column()] * len(columns))
    count, sharded = len(next(iter(columns.values()))), end_to_end()

    def join(values: list[Any]) -> Leaf:
        parts = list(map(leaf_of, values))
        return sharded(parts) if parts[1:] else parts[0]

    leaves = [_leaf_of(field, columns, join) for field in fields.fields]
    recipe = Recipe("TableView", [], functools.partial(_stored, source, options), {})
    rows: Any = TableRows.by(recipe, leaves, fields.structure, count)
    rows.mapped_extents = [array for leaf in leaves for array in leaf.mapped_extents()]
    if any(isinstance(leaf, _Converted) for leaf in leaves):
        size = sum(x.get_total_buffer_size() for x in columns.values() if not isinstance(x, Column))
        rows.rows_at_once = min(_BYTES_AT_ONCE * count // max(size, 1), _ROWS_AT_ONCE)
    view = rows
    if source.shown is not None:
        shown = functools.partial(among, torch.from_numpy(source.shown))
        view = SelectedRows.of_data(recipe, rows, Selection(len(source.shown), count, shown, True))
    # The loaders then treat it as they treat the copy.
    view.is_rearranged, view.mapped_extents = False, rows.mapped_extents
    return view  # type: ignore[no-any-return]


def _leaf_of(field: Field, columns: Mapping[Keys, Any], join: Join) -> Leaf:
    column = columns[field.sources[0]]
    if isinstance(column, Column):
        return leaf_of(column)
    if len(column) and isinstance(field, Arrays) and not field.numbers.gaps_in(column).numbers:
        return join([field.over(chunk, _writable) for chunk in column.chunks if len(chunk)])
    return _Converted(field, {keys: columns[keys] for keys in field.sources}, join)


def _writable(array: NumPyArray) -> NumPyArray:
    """A writable view of the array.

    Torch has no read-only tensors, and we give only copies of it.
    """
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))


class _Converted(DecodedLeaf):
    """The rows of a batch are taken as Arrow arrays, and the field converts those."""

    def __init__(self, field: Field, columns: Mapping[Keys, Any], join: Join) -> None:
        count = len(columns[field.sources[0]])
        super().__init__(count, field.example({keys: x[:0] for keys, x in columns.items()}))
        self._field, self._takes = field, {k: _take_from(x, join) for k, x in columns.items()}

    def take(self, index: Index) -> Any:
        positions = index.positions(self._count)
        taken = self._field.read({keys: take(positions) for keys, take in self._takes.items()})
        if index.cuts is None:
            return taken
        return leaf_of(taken).take(rows_at(range(len(taken)), cuts=index.cuts))


def _take_from(column: Any, join: Join) -> Take:
    """Arrow's own `take` would first join all the chunks."""
    kind, chunks = column.type, [chunk for chunk in column.chunks if len(chunk)]
    if not chunks:
        return lambda positions: column
    if kind.id in _WIDE_TEXT or (
        pa.types.is_primitive(kind) and kind not in (pa.null(), pa.bool_())
    ):
        return _ByBuffers(chunks, join)
    # Bits and the codes of categories take little memory.
    if chunks[1:] and pa.types.is_dictionary(kind) and kind.value_type.id in _WIDE_TEXT:
        chunks = [column.cast(pa.dictionary(pa.int32(), kind.value_type)).combine_chunks()]
    elif chunks[1:] and kind == pa.bool_():
        chunks = [column.combine_chunks()]
    if not chunks[1:]:
        return lambda positions: take(chunks[0], as_vector(positions))
    starts = offsets_in_numpy(np.array(list(map(len, chunks))))[:-1]
    return functools.partial(_row_by_row, chunks, starts)


def _row_by_row(chunks: list[Any], starts: NumPyArray, positions: Positions) -> Any:
    rows = as_vector(positions)
    numbers = kernels.runs_of(rows, starts)
    pairs = zip(numbers.tolist(), (rows - starts[numbers]).tolist(), strict=True)
    return pa.chunked_array([chunks[n].slice(row, 1) for n, row in pairs], chunks[0].type)


class _ByBuffers:
    """Text, and values of one width, are rows of bytes. So the kernels take them from any chunk."""

    def __init__(self, chunks: list[Any], join: Join) -> None:
        self._kind = _WIDE_TEXT.get(chunks[0].type.id, chunks[0].type)
        self._bytes = join(list(map(_rows_of_bytes, chunks)))
        has_gaps = any(chunk.null_count for chunk in chunks)
        self._is_present = np.concatenate(list(map(is_present, chunks))) if has_gaps else None

    def __call__(self, positions: Positions) -> Any:
        arrays, flags = leaf_of(self._bytes.take(rows_at(positions))).arrays(), self._is_present
        validity = None if flags is None else bits_of(flags[as_vector(positions)])
        buffers = [validity, *map(pa.py_buffer, reversed(arrays))]
        return pa.Array.from_buffers(self._kind, len(positions), buffers)


def _rows_of_bytes(chunk: Any) -> Any:
    _, *offsets, buffer = chunk.buffers()
    data, first, count = np.frombuffer(buffer or b"", np.uint8), chunk.offset, len(chunk)
    if not offsets:
        width = chunk.type.byte_width
        return data[first * width : (first + count) * width].reshape(count, width)
    dtype = np.int64 if chunk.type in _WIDE_TEXT.values() else np.int32
    bounds = np.frombuffer(offsets[0], dtype, first + count + 1)[first:]
    # Those of a slice do not start at 0. The values before them do no harm to taking rows.
    return ragged_of(Segments(data[: bounds[-1]], bounds.astype(np.int64, copy=False)))


def _stored(source: Source, options: Options) -> dict[str, Any]:
    columns = {keys: _stored_column(column) for keys, column in source.columns.items()}
    return {**source._asdict(), "columns": columns, "options": [*options]}


def _stored_column(column: Any) -> object:
    """A process that is being started maps the same files. A pickle that is kept has the data."""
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

    own = stored["options"]
    columns = {keys: restored(column) for keys, column in own["columns"].items()}
    return table_rows(Source(columns, own["shown"], own["parses_json"]), Options(*own["options"]))
