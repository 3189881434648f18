"""The columns of each library's table, as Arrow arrays."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._rows.rows import Rows
from .._rows.selection import index_of
from .._tree.classes import NumPyArray, derives_from
from .._tree.column import Column
from .._tree.errors import BadArgument, Fault, brief
from .choosing import Chooser, Options
from .fields import Fields, errors_at
from .layouts import Gaps, Keys, Numbers, contains, take, without_structs
from .writing import array_of, finite

# Reads one column. Only the chosen ones are read, so another may be one that Arrow cannot hold.
Reader = Callable[[], Any]

# The objects of pandas that become tensors, `Ragged`s, dicts or text. Others stay as they are.
_CONVERTED = (numbers.Integral, float, np.floating, np.bool_, list, tuple, np.ndarray, dict)


class Source(NamedTuple):
    """The chosen columns of any table, with its structs taken apart."""

    columns: dict[Keys, Any]  # chunked arrays, or `Column`s of what Arrow cannot hold
    shown: NumPyArray | None  # the rows that the table shows, unless all in turn
    parses_json: bool

    def fields(self, options: Options) -> Fields:
        def has_gaps(keys: Keys, numbers: Numbers, which: Gaps) -> bool:
            column = self.columns[keys]
            if not numbers.gaps_in(column).among(which):
                return False
            return self.shown is None or numbers.gaps_in(self._only_shown(column)).among(which)

        return Chooser(self.columns, options, has_gaps, self.parses_json).fields()

    def copy(self, options: Options) -> Any:
        fields = self.fields(options)
        if self.shown is None:
            return fields.build(fields.read(self.columns))
        distinct, order = np.unique(self.shown, return_inverse=True)
        leaves = fields.read({keys: self._only_shown(x) for keys, x in self.columns.items()})
        return fields.build(Rows(leaves, fields.structure, len(distinct)).take(index_of(order)))

    def _only_shown(self, column: Any) -> Any:
        """The rows that the table shows, in their stored order.

        They are taken chunk by chunk, since one array of text ends at 2 GiB.
        """
        is_shown, chunks, start = np.zeros(len(column), bool), [], 0
        is_shown[self.shown] = True
        for chunk in column.chunks:
            chunks.append(take(chunk, np.flatnonzero(is_shown[start : start + len(chunk)])))
            start += len(chunk)
        return pa.chunked_array(chunks, column.type)


def source_of(table: Any, options: Options) -> Source:
    is_dataset = derives_from(type(table), "datasets", "Dataset")
    if is_dataset and not hasattr(table, "_indices"):
        table = table.flatten_indices(keep_in_memory=True)
    available, columns = _readers(table), dict[Keys, Any]()
    readers = dict(available)
    for name in options.names_to_read([name for name, _ in available]):
        with errors_at((name,)):
            column = readers[name]()
        column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        columns.update(without_structs((name,), column))
    # The public way to the rows that a dataset shows, above, slices its table once for each row.
    indices = getattr(table, "_indices", None) if is_dataset else None
    shown = None if indices is None else indices.column(0).to_numpy().astype(np.int64)
    return Source(columns, shown, parses_json=is_dataset)


def _readers(table: Any) -> list[tuple[Hashable, Reader]]:
    cls = type(table)
    if derives_from(cls, "pandas", "DataFrame"):
        return _readers_of_pandas(table)
    if derives_from(cls, "polars", "DataFrame"):
        return [(series.name, functools.partial(_of_polars, series)) for series in table]
    if derives_from(cls, "datasets", "Dataset"):
        return [(name, functools.partial(table.data.column, name)) for name in _shown(table)]
    if isinstance(table, pa.Table | pa.RecordBatch):
        names = enumerate(table.schema.names)
        return [(name, functools.partial(table.column, place)) for place, name in names]
    raise BadArgument(
        TypeError,
        "expected a DataFrame of pandas or polars, an Arrow table or batch, or a datasets.Dataset, "
        f"got {brief(table)}. For files, use tt.data.Parquet. For a stream of tables, call it on "
        "each and use tt.rebatch.",
    )


def _readers_of_pandas(frame: Any) -> list[tuple[Hashable, Reader]]:
    own, index = list(frame.items()), frame.index
    readers: list[tuple[Hashable, Reader]] = []
    names, twins = set(frame.columns), {}
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        if name is None and (values.dtype.kind in "iu" or (values.dtype == object and frame.empty)):
            continue
        if name is None:  # as `reset_index` names it
            name = "index" if index.nlevels == 1 and "index" not in names else f"level_{level}"
        if name in names:
            twins[name] = values
        else:
            readers.append((name, functools.partial(_of_pandas, values)))
    return readers + [(name, functools.partial(_of_pandas, x, twins.get(name))) for name, x in own]


def _of_pandas(series: Any, twin: Any = None) -> Any:
    """`twin` is the level of the index that has the same name."""
    if twin is not None and not twin.to_series(index=series.index).equals(series):
        raise Fault("a name clash", "the index has that name too, with other values. Rename one.")
    if series.dtype == object:
        objects = series.to_numpy(copy=True)
        objects[np.asarray(series.isna())] = None  # only whole entries: NaN in a list is a float
        return _of_objects(objects.tolist())
    if isinstance(series.dtype, np.dtype) and not series.dtype.isnative:
        series = series.astype(series.dtype.newbyteorder())
    try:
        return pa.array(series)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise Fault(
            "Arrow cannot hold it",
            f"{error}. Leave it out with columns=[...], and add it as tt.Column(frame[name]).",
        ) from error


def _of_objects(entries: list[Any]) -> Any:
    classes = set(map(type, entries)) - {type(None)}
    if all(issubclass(cls, (*_CONVERTED, str, bytes)) for cls in classes):
        with contextlib.suppress(Fault, pa.ArrowException):
            array = array_of(finite(entries), None)
            if not contains(array.type, pa.types.is_map):  # a dict would come back as pairs
                return array
    return Column(entries)


def _of_polars(series: Any) -> Any:
    # Arrow would get the addresses of the objects.
    is_object = derives_from(type(series.dtype), "polars", "Object")
    return Column(series) if is_object else series.to_arrow()


def _shown(dataset: Any) -> list[str]:
    shown = dataset.format
    if shown["type"] == "custom":
        raise BadArgument(
            ValueError,
            "the Dataset has a transform, which its stored rows lack. Apply it with map(), and "
            "take it off with with_format(None).",
        )
    return list(dataset.column_names if shown["output_all_columns"] else shown["columns"])
