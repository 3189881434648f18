"""The columns of each library's table, as Arrow arrays."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from .._tree.classes import NumPyArray, derives_from
from .._tree.column import Column
from .._tree.errors import BadArgument, Fault, brief

# Reads one column. Only the chosen ones are read, so another may be one that Arrow cannot hold.
Reader = Callable[[], Any]


def readers_for(table: Any, columns: Iterable[Hashable] | None) -> dict[Hashable, Reader]:
    available = _readers(table)
    counts = Counter(name for name, _ in available)
    names = list(counts if columns is None else [columns] if isinstance(columns, str) else columns)
    for name in names:
        if name not in counts:
            raise BadArgument(ValueError, f"no column is {name!r}. There are {list(counts)[:20]}.")
        if counts[name] > 1:
            raise Fault("a name clash", f"{counts[name]} columns have it. Rename them.", [name])
    readers = dict(available)
    return {name: readers[name] for name in names}


def _readers(table: Any) -> list[tuple[Hashable, Reader]]:
    cls = type(table)
    if derives_from(cls, "pandas", "DataFrame"):
        # An index that was made of a column and kept beside it is that column.
        levels = [
            (name, table.index.get_level_values(level))
            for level, name in enumerate(table.index.names)
            if name is not None and name not in list(table.columns)
        ]
        return [(name, functools.partial(_of_pandas, x)) for name, x in [*levels, *table.items()]]
    if derives_from(cls, "polars", "DataFrame"):
        return [(series.name, functools.partial(_of_polars, series)) for series in table]
    if derives_from(cls, "datasets", "Dataset"):
        return [(name, functools.partial(_of_dataset, table, name)) for name in _shown(table)]
    if isinstance(table, pa.Table | pa.RecordBatch):
        names = enumerate(table.schema.names)
        return [(name, functools.partial(table.column, place)) for place, name in names]
    raise BadArgument(
        TypeError,
        "expected a DataFrame of pandas or polars, an Arrow table or batch, or a datasets.Dataset, "
        f"got {brief(table)}. For a stream of tables, call it on each and use tt.rebatch.",
    )


def _of_pandas(series: Any) -> Any:
    try:
        if series.dtype != object:
            return pa.array(series)
        # Only a whole entry is missing. A NaN inside a list is a float.
        return pa.array(series.to_numpy(), mask=np.asarray(series.isna()), from_pandas=False)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise Fault(
            "Arrow cannot hold it",
            f"{error}. Leave it out with columns=[...], and add it as tt.Column(frame[name]).",
        ) from error


def _of_polars(series: Any) -> Any:
    # Arrow would get the addresses of the objects.
    return Column(series) if series.dtype.is_object() else series.to_arrow()


def _shown(dataset: Any) -> list[str]:
    shown = dataset.format
    if shown["type"] == "custom":
        raise BadArgument(
            ValueError,
            "the Dataset has a transform, which its stored rows lack. Apply it with map(), and "
            "take it off with with_format(None).",
        )
    return list(dataset.column_names if shown["output_all_columns"] else shown["columns"])


def _of_dataset(dataset: Any, name: str) -> Any:
    column, stored = dataset.data.column(name), _stored_rows(dataset)
    if stored is None:
        return column
    is_shown = np.zeros(len(column), bool)
    is_shown[stored] = True
    return column.filter(is_shown)


def row_order(table: object) -> NumPyArray | None:
    """Where the rows that a table shows are among those that its readers give, unless in turn."""
    stored = _stored_rows(table) if derives_from(type(table), "datasets", "Dataset") else None
    return None if stored is None else np.unique(stored, return_inverse=True)[1]


def _stored_rows(dataset: Any) -> Any:
    # The public way slices the table once for each row. Arrow's `take` fails beyond 2 GiB.
    return None if dataset._indices is None else dataset._indices.column(0).to_numpy()
