"""`from_table(copy=False)`: the batches of the copy, from Arrow's own memory."""

import copy
import datetime
import pickle
import sys
import tracemalloc
from unittest import mock

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import batches_of, needs_kernels, seeded, tree_error
from parquet_files import table_of
from torch.utils.data import DataLoader
from twins import assert_identical

import treetorch as tt
from treetorch._tables import borrowing, fields
from treetorch._views import chained
from treetorch.data import Packs, Shards, Subset, Windows

COUNT = 60
TABLE = table_of(range(COUNT))
for name, column in {
    "flag": [n % 3 == 0 for n in range(COUNT)],
    "gap": [n if n % 4 else None for n in range(COUNT)],
    "weight": [n / 4 if n % 5 else None for n in range(COUNT)],
    "day": [datetime.date(2020, 1, 1 + n % 9) if n % 6 else None for n in range(COUNT)],
    "note": pa.array(["é" * n if n % 7 else None for n in range(COUNT)], pa.large_string()),
    "city": pa.array(["ab"[n % 2] for n in range(COUNT)]).dictionary_encode(),
    "meta": [{"tags": ["a"] * (n % 3), "size": n} for n in range(COUNT)],
}.items():
    TABLE = TABLE.append_column(name, pa.array(column))
TABLES = {
    "one chunk": TABLE,
    "chunks": pa.concat_tables([TABLE[:7], TABLE[7:7], TABLE[7:40], TABLE[40:]]),
    "shuffled Dataset": datasets.Dataset(TABLE).shuffle(seed=0),
}
VIEWS = {
    "itself": lambda data: data,
    "subset": lambda data: Subset(data, [5, 5, 59, 0, 33]),
    "windows": lambda data: Windows(data, 3),
    "shards": lambda data: Shards([data, Subset(data, slice(4))]),
    "packs": lambda data: Packs(data, 16),
}


def shown(batches):
    """NaN is not equal to itself."""
    return repr(list(batches))


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("wrap", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("options", [{}, {"missing": 0, "stack": {"m": ["x", "gap", "flag"]}}])
def test_its_batches_equal_those_of_the_copy(table, wrap, options):
    view, copied = (wrap(tt.from_table(table, copy=x, **options)) for x in (False, True))
    for more in {}, {"shuffle": True}, {"shuffle": True, "pad": 0}:
        epochs = [
            tt.iter_batches(data, 7, generator=seeded() if more else None, **more)
            for data in (view, pickle.loads(pickle.dumps(view)), copied)
        ]
        assert shown(epochs[0]) == shown(epochs[1]) == shown(epochs[2])


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(
    "options",
    [
        {"group_by": "ids", "pad": tt.Pad(mask="seen")},
        {"group_by": "text"},
        {"weights": range(COUNT)},
    ],
)
def test_it_resumes_a_loader_of_the_copy(table, options):
    names = ["ids", "text", "gap"]
    copied, view = (
        tt.BatchLoader(tt.from_table(table, names, copy=x), 4, shuffle=True, **options)
        for x in (True, False)
    )
    batches = iter(copied)
    next(batches), next(batches)
    view.load_state_dict(copied.state_dict())
    assert_identical(list(view), list(batches))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_of_it(clone):
    view = tt.from_table(TABLES["shuffled Dataset"], copy=False)
    assert_identical(tt.index(clone(view), [3, 1]), tt.index(view, [3, 1]))


def test_several_batches_are_converted_at_once_unless_they_are_large(monkeypatch):
    def conversions():
        view = tt.from_table(TABLE, ["n", "text"], copy=False)
        with mock.patch.object(fields, "entries_of", wraps=fields.entries_of) as converts:
            batches = list(tt.iter_batches(view, 10))
        assert_identical(batches, list(tt.iter_batches(tt.from_table(TABLE, ["n", "text"]), 10)))
        return converts.call_count

    assert conversions() == 1
    monkeypatch.setattr(borrowing, "_BYTES_AT_ONCE", 10)
    assert conversions() == 6


def test_a_batch_is_a_copy_and_the_view_is_no_tree():
    values = np.arange(4)
    view = tt.from_table(pa.table({"x": values}), copy=False)
    for idx in 0, slice(None), [1]:
        tt.index(view, idx)["x"].fill_(9)
    next(tt.iter_batches(view, 4))["x"].fill_(9)
    assert values.tolist() == [0, 1, 2, 3] and repr(view) == "<TableView of 4 rows>"
    tree_error(lambda: tt.to(view, "cpu"), "is no tree")


def mapped_table(file, rows=200_000):
    values = np.arange(rows * 8)
    ids = pa.LargeListArray.from_arrays(np.arange(rows + 1) * 8, values)
    text = pa.array(values[:rows] + 10**17).cast(pa.large_string())
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 8), "ids": ids, "text": text})
    with pa.ipc.new_file(file, table.schema) as writer:
        for batch in table.to_batches(500):
            writer.write_batch(batch)
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()


def test_numbers_and_text_stay_in_the_file(tmp_path):
    table, before = mapped_table(tmp_path / "t.arrow"), pa.total_allocated_bytes()
    tracemalloc.start()
    view = tt.from_table(table, copy=False)
    taken = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert taken < table.nbytes / 6 and tt.index(view, -1)["text"] == str(10**17 + 199_999)


@needs_kernels
def test_the_kernels_take_numbers_and_text_from_any_chunk(monkeypatch):
    view = tt.from_table(TABLES["chunks"], ["n", "ids", "note", "day"], copy=False)
    monkeypatch.delattr(borrowing, "_row_by_row")
    monkeypatch.delattr(chained.ChainedLeaf, "take")
    monkeypatch.delattr(chained.ShardedLeaf, "_shard_by_shard")
    rows = [59, 0, 8, 7]
    assert_identical(
        tt.index(view, rows), tt.from_table(TABLE.take(rows), ["n", "ids", "note", "day"])
    )


def is_mapped(samples):
    with open("/proc/self/maps") as maps:
        return tt.collate(samples), maps.read().count("t.arrow")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_spawned_worker_maps_the_same_file_once(tmp_path):
    dataset = tt.data.TreeDataset(tt.from_table(mapped_table(tmp_path / "t.arrow"), copy=False))
    options = {"collate_fn": is_mapped, "num_workers": 1, "multiprocessing_context": "spawn"}
    [(batch, maps)] = batches_of(DataLoader(dataset, batch_sampler=[[199_999, 3]], **options))
    assert maps == 1 and torch.equal(batch["x"], dataset[[199_999, 3]]["x"])
    assert batch["text"] == dataset[[199_999, 3]]["text"]
