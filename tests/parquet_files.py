"""Folders of Parquet files, and a count of what is decoded of them."""

import collections
import contextlib
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SIZES, GROUP = (130, 0, 7, 310, 53), 20  # the rows of each file, and of a row group
ROWS = sum(SIZES)


def table_of(rows):
    """Each row has its number in every field."""
    rows = list(rows)
    return pa.table(
        {
            "n": pa.array(rows, pa.int64()),
            "x": pa.array(np.array(rows) / 2, pa.float32()),
            "text": pa.array([f"row {n}" for n in rows], pa.string()),
            "ids": pa.array([[n] * (1 + n % 7) for n in rows], pa.list_(pa.int32())),
        }
    )


def write_folder(folder, sizes=SIZES, group=GROUP):
    """Every other file has its columns in another order."""
    Path(folder).mkdir(exist_ok=True)
    for number, stop in enumerate(np.cumsum(sizes)):
        table = table_of(range(stop - sizes[number], stop))
        table = table.select(table.column_names[:: -1 if number % 2 else 1])
        pq.write_table(table, Path(folder) / f"{number}.parquet", row_group_size=group)
    return folder


@contextlib.contextmanager
def decoding():
    """Counts how often pyarrow is asked for each row group, by its first row and its columns."""
    counts, read = collections.Counter(), pq.ParquetFile.read_row_group

    def counted(file, number, columns):
        first = read(file, number, ["n"])["n"][0].as_py()
        counts[(first, *columns)] += 1
        return read(file, number, columns)

    with mock.patch.object(pq.ParquetFile, "read_row_group", counted):
        yield counts
