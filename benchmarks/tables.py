"""Tables in memory, and Parquet files."""

import functools
import tempfile
from pathlib import Path

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

import treetorch as tt

from .harness import Case

BATCH = 256
FEATURES = [f"x{n}" for n in range(16)]


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory()


def reviews(rows, first=0):
    """A number, a label, 16 floats, a category, and a text of about 80 characters in each row."""
    rng = np.random.default_rng(first)
    words = pa.array([f"{n:x}" for n in rng.integers(2**24, size=50_000)])
    lengths = rng.integers(4, 20, rows)
    drawn = words.take(rng.integers(len(words), size=lengths.sum()))
    return pa.table(
        {
            "row": np.arange(first, first + rows),
            "label": rng.integers(10, size=rows),
            **{name: rng.random(rows, np.float32) for name in FEATURES},
            "shop": words.take(rng.integers(100, size=rows)),
            "text": pc.binary_join(
                pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), drawn), " "
            ),
        }
    )


def documents(rows, first=0):
    """A number and about 200 tokens in each row."""
    rng = np.random.default_rng(first)
    lengths = rng.integers(20, 380, rows)
    tokens = rng.integers(1, 50_000, lengths.sum(), np.int32)
    ids = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), tokens)
    return pa.table({"row": np.arange(first, first + rows), "ids": ids})


def matrix(rows, width):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({f"x{n}": rng.random(rows, np.float32) for n in range(width)})
    pandas = frame.to_pandas()
    return Case(
        f"`stack=` of {width} float32 columns of polars, {rows:,} rows",
        lambda: tt.from_table(frame, stack={"x": frame.columns})["x"],
        {
            "polars' to_numpy, by rows": lambda: frame.to_numpy(order="c"),
            "NumPy's stack": lambda: np.stack([column.to_numpy() for column in frame], 1),
        },
        others={
            "polars' to_numpy, by columns": frame.to_numpy,
            "pandas' to_numpy, by columns": lambda: pandas.to_numpy(copy=True),
        },
    )


def epoch_of(data, **options):
    return iter(tt.BatchLoader(data, BATCH, shuffle=True, seed=0, **options))


def in_order(batches):
    """Of an epoch in any order: each field by row number. Of padded rows, only their sums."""
    fields = {}
    for batch in batches:
        for name, leaf in batch.items():
            leaf = np.array(leaf, object) if type(leaf[0]) is str else np.asarray(leaf)
            fields.setdefault(name, []).append(leaf.sum(1) if name == "ids" else leaf)
    order = np.concatenate(fields["row"]).argsort()
    fields = {name: np.concatenate(leaves)[order] for name, leaves in fields.items()}
    return {name: "".join(x) if x.dtype == object else x for name, x in fields.items()}


def by_hand(table):
    """It converts all rows first, as the copy does."""
    arrays = {name: table[name].to_numpy() for name in table.column_names if name != "ids"}
    if has_ids := "ids" in table.column_names:
        ids = table["ids"].combine_chunks()
        tokens, offsets = ids.values.to_numpy(), ids.offsets.to_numpy()

    def epoch():
        order = torch.randperm(len(table)).numpy()
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            taken = {name: array.take(rows) for name, array in arrays.items()}
            if has_ids:
                starts, lengths = offsets[rows], offsets[rows + 1] - offsets[rows]
                taken["ids"] = padded = np.zeros((len(rows), lengths.max()), tokens.dtype)
                for row, first, length in zip(
                    padded, starts.tolist(), lengths.tolist(), strict=True
                ):
                    row[:length] = tokens[first : first + length]
            yield {
                k: x.tolist() if x.dtype == object else torch.from_numpy(x)
                for k, x in taken.items()
            }

    return epoch


def view(what, table, **options):
    copy, borrowed = tt.from_table(table), tt.from_table(table, copy=False)
    return Case(
        f"shuffled epoch of `copy=False`, {what}, batch {BATCH}",
        lambda: epoch_of(borrowed, **options),
        {"the copy": lambda: epoch_of(copy, **options), "NumPy's take by hand": by_hand(table)},
        summary=in_order,
        most_rounds=11,
    )


def in_chunks(table, rows):
    return pa.Table.from_batches(table.to_batches(rows))


def parquet(what, make, rows, group, **options):
    folder = Path(scratch().name) / f"{make.__name__} {rows} {group}"
    files = [str(folder / f"{number}.parquet") for number in range(4)]

    @functools.cache
    def written():
        folder.mkdir(exist_ok=True)
        for number, file in enumerate(files):
            pq.write_table(make(rows // 4, number * rows // 4), file, row_group_size=group)
        return files

    def stream(form):
        opened = datasets.IterableDataset.from_parquet(written(), cache_dir=scratch().name)
        return opened.shuffle(seed=0, buffer_size=100_000).with_format(form).iter(BATCH)

    def of_arrow():
        return (next(by_hand(batch)()) for batch in stream("arrow"))

    # Its tensors of uneven lists come unpadded, so for those only the Arrow format is comparable.
    streams = {"a stream of datasets, as Arrow tables": of_arrow}
    if not options:
        streams["a stream of datasets, as tensors"] = lambda: stream("torch")
    return Case(
        f"shuffled epoch of `Parquet`, {what} in row groups of {group:,}, batch {BATCH}",
        lambda: epoch_of(tt.data.Parquet(written()), **options),
        {
            "the whole table first": lambda: epoch_of(
                tt.from_table(pq.read_table(written())), **options
            ),
            "the whole table first, by hand": lambda: by_hand(pq.read_table(written()))(),
        },
        others=streams,
        summary=in_order,
        most_rounds=3,
    )


def cases():
    yield matrix(100_000, 300)
    yield matrix(2_000_000, 8)
    text = reviews(400_000)
    yield view("400,000 reviews", text)
    yield view("400,000 reviews in chunks of 1,000", in_chunks(text, 1000))
    yield view("400,000 reviews without their texts", text.drop_columns(["shop", "text"]))
    yield view("400,000 texts alone", text.select(["row", "text"]))
    yield view(
        "100,000 padded documents in chunks of 1,000", in_chunks(documents(100_000), 1000), pad=0
    )
    yield parquet("400,000 reviews", reviews, 400_000, 10_000)
    yield parquet("400,000 padded documents", documents, 400_000, 1000, pad=0)
