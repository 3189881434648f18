"""`Parquet`: which files it takes, and which rows it gives."""

import copy
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import batches_of, tree_error
from parquet_files import ROWS, decoding, table_of, write_folder
from torch.utils.data import DataLoader
from twins import assert_identical

import treetorch as tt
from treetorch.data import Parquet

WHOLE = tt.from_table(table_of(range(ROWS)))


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "data")


def written(folder, *tables, **options):
    for number, table in enumerate(tables):
        pq.write_table(pa.table(table), folder / f"{number}.parquet", **options)
    return folder


def all_of(view):
    return tt.index(view, slice(None))


def test_it_opens_from_the_footers_alone(folder):
    with decoding() as decoded:
        view = Parquet(folder)
        loader = tt.BatchLoader(view, 8, shuffle=True, pad=tt.Pad(0, length=7))
        assert (len(view), tt.num_rows(view), len(loader)) == (ROWS, ROWS, 63)
    assert not decoded


@pytest.mark.parametrize(
    "pad", [None, 0, {"ids": tt.Pad(-1, mask="seen", truncate=3, side="left")}]
)
@pytest.mark.parametrize("threads", [0, 2])
def test_its_batches_are_those_of_the_copy(folder, pad, threads):
    view = Parquet(folder, shuffle_buffer=50)
    found = tt.iter_batches(view, 32, pad=pad, threads=threads)
    assert_identical(list(found), list(tt.iter_batches(WHOLE, 32, pad=pad)))
    for batch in tt.iter_batches(view, 32, pad=pad, shuffle=True, threads=threads):
        assert_identical([batch], list(tt.iter_batches(WHOLE, 32, pad=pad, indices=batch["n"])))


@pytest.mark.parametrize(
    "idx",
    [7, -1, slice(125, 140), slice(0), [499, 0, 131, 0], slice(None, None, 9), WHOLE["n"] % 3 == 0],
)
@pytest.mark.parametrize("buffer", [1, 1000])
def test_index(folder, idx, buffer):
    view = Parquet(folder, shuffle_buffer=buffer)
    for _ in range(2):
        taken = tt.index(view, idx)
        tt.tree.assert_close(taken, tt.index(WHOLE, idx))
        taken["n"].zero_()


def test_what_stands_for_files(folder):
    (folder / "_temporary").mkdir()
    for name in "_SUCCESS", "README.md", ".0.parquet", "_temporary/9.parquet":
        (folder / name).write_text("no table")
    first = folder / "0.parquet"
    sizes = [len(Parquet(x)) for x in (folder, str(first), [first, folder], folder.glob("[34].*"))]
    assert sizes == [ROWS, 130, 130 + ROWS, 363]
    for nothing in [], 5, [first, None]:
        with pytest.raises(TypeError, match="Parquet: expected files or folders"):
            Parquet(nothing)
    with pytest.raises(FileNotFoundError):
        Parquet(folder / "gone.parquet")
    (folder / "empty").mkdir()
    with pytest.raises(ValueError, match="has no file that ends in .parquet"):
        Parquet(folder / "empty")


def test_a_folder_that_cannot_be_read_is_not_passed_over(folder, monkeypatch):
    def listdir(path, listdir=os.listdir):
        if path.endswith("locked"):
            raise PermissionError(path)
        return listdir(path)

    (folder / "locked").mkdir()
    monkeypatch.setattr(os, "listdir", listdir)
    with pytest.raises(PermissionError, match="locked"):
        Parquet(folder)


def test_the_folders_of_a_partitioned_table_give_columns(tmp_path):
    table = pa.table({"x": [1, 2, 3], "year": [2024, 2023, 2024], "city": ["a b", None, "c/d"]})
    pq.write_to_dataset(table, tmp_path, ["year", "city"])
    rows = tt.to_table(all_of(Parquet(tmp_path))).sort_by("x")
    assert rows.to_pylist() == table.to_pylist()
    assert all_of(Parquet(tmp_path, "year"))["year"].tolist() == [2023, 2024, 2024]
    pq.write_to_dataset(
        pa.table({"x": [4], "year": pa.nulls(1, pa.int64()), "city": ["e"]}),
        tmp_path,
        ["year", "city"],
    )
    assert all_of(Parquet(tmp_path))["year"] == [2023, 2024, 2024, None]


def test_files_of_different_writers_agree(tmp_path):
    rows = {"text": ["a", "b"], "ids": [[1], [2, 3]], "s": [{"p": 1, "q": "x"}] * 2}
    pd.DataFrame(rows, index=[7, 3]).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame(rows).astype({"text": "category"}).to_parquet(tmp_path / "2.parquet")
    pl.DataFrame({**rows, "s": [{"q": "x", "p": 1}] * 2}).write_parquet(tmp_path / "3.parquet")
    pd.DataFrame().to_parquet(tmp_path / "4.parquet")
    found = all_of(Parquet(written(tmp_path, rows)))
    tt.tree.assert_close(found, tt.cat([tt.from_table(pa.table(rows))] * 4))


def test_only_empty_files(tmp_path):
    view = Parquet(written(tmp_path, table_of([])))
    assert_identical(all_of(view), tt.from_table(table_of([])))
    tree_error(lambda: tt.BatchLoader(view, 2), "no rows")


@pytest.mark.parametrize("statistics", [True, False])
def test_a_gap_in_one_file_makes_a_column_in_every_batch(tmp_path, statistics):
    whole = {"n": [1], "ids": [[1]], "s": [{"a": True}], "x": [0.5], "empty": [[1]], "t": ["a"]}
    gaps = pa.table({**{name: [None] for name in whole}, "empty": [[]]})
    for last in gaps, gaps.cast(pa.table(whole).schema):
        view = Parquet(written(tmp_path, whole, last, write_statistics=statistics))
        expected = tt.from_table(
            pa.concat_tables([pa.table(whole), last], promote_options="permissive")
        )
        assert type(expected["n"]) is tt.Column and type(expected["empty"]) is tt.Ragged
        assert repr(list(tt.iter_batches(view, 1))) == repr(list(tt.iter_batches(expected, 1)))


def test_a_column_is_read_only_where_the_footers_leave_a_doubt(tmp_path):
    table = {"n": [0, 1, 2], "gap": [None, 1, 1], "ids": [[1], [], [2]]}
    written(tmp_path, table, row_group_size=1)
    with decoding() as decoded:
        Parquet(tmp_path, missing={"ids": 0})
        assert not decoded
        Parquet(tmp_path)
    assert decoded == {(1, "ids"): 1}


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"a": [0.5], "b": [[1]]}, "differ in a type at ['a']"),
        ({"a": pa.array([1], pa.int32()), "b": [[1]]}, "differ in a type at ['a']"),
        ({"a": [1], "b": [["x"]]}, "differ in a type at ['b']"),
        ({"a": [1]}, "differ in their columns at ['b']"),
        ({"a": [1], "b": [[1]], "c": [1]}, "differ in their columns at ['c']"),
    ],
)
def test_files_that_disagree(tmp_path, other, cause):
    written(tmp_path, {"a": [1], "b": [[1]]}, other)
    tree_error(lambda: Parquet(tmp_path), cause, "0.parquet", "1.parquet")


def test_a_chosen_column_that_a_file_lacks(tmp_path):
    written(tmp_path, {"a": [1], "b": [1]}, {"a": [2], "c": ["x"]})
    assert all_of(Parquet(tmp_path, ["a"]))["a"].tolist() == [1, 2]
    with pytest.raises(ValueError, match="1.parquet', no column is 'b'"):
        Parquet(tmp_path, ["b"])


def test_a_name_with_a_dot(tmp_path):
    written(tmp_path, {"a.b": [1], "a": [{"b": 2, "c": 3}]})
    assert all_of(Parquet(tmp_path, "a.b")) == {"a.b": 1}


@pytest.mark.parametrize("kept", [0, 3, 1000, -1])
def test_a_file_that_is_cut_short(folder, kept):
    file = folder / "3.parquet"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(ValueError, match="3.parquet' is cut short"):
        Parquet(folder)


def test_a_damaged_row_group(folder):
    file = folder / "3.parquet"
    file.write_bytes(b"PAR1" + b"\xff" * 200 + file.read_bytes()[204:])
    view = Parquet(folder)
    with pytest.raises(ValueError, match="BatchLoader: .*3.parquet' is cut short, damaged"):
        list(tt.BatchLoader(view, 8))


def reverse_rows(file):
    pq.write_table(pq.read_table(file)[::-1], file, row_group_size=20)


def test_a_file_that_changes_after_it_was_opened(folder):
    view = Parquet(folder)
    stored = pickle.dumps(view)
    os.utime(folder / "2.parquet", (0, 0))
    assert tt.index(view, 130)["n"] == 130
    reverse_rows(folder / "4.parquet")
    for use in (lambda: all_of(view)), (lambda: pickle.loads(stored)):
        with pytest.raises(Exception, match="4.parquet' has changed"):
            use()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: reverse_rows(folder / "2.parquet"), "'2.parquet' has changed"),
        (lambda folder: (folder / "3.parquet").unlink(), "'3.parquet' is gone"),
        (lambda folder: shutil.copy(folder / "0.parquet", folder / "5.pq"), "'5.pq' is new"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda view: view, lambda view: tt.data.Packs(view, 16)])
def test_a_file_that_changed_since_a_state_was_saved(folder, change, cause, wrap):
    state = tt.BatchLoader(wrap(Parquet(folder)), 8).state_dict()
    moved = shutil.copytree(folder, folder.with_name("moved"))
    tt.BatchLoader(wrap(Parquet(moved)), 8).load_state_dict(state)
    change(moved)
    with pytest.raises(ValueError, match=cause):
        tt.BatchLoader(wrap(Parquet(moved)), 8).load_state_dict(state)


def test_a_state_of_another_buffer_is_refused(folder):
    state = tt.BatchLoader(Parquet(folder), 8).state_dict()
    with pytest.raises(ValueError, match="shuffle_buffer=100000.*shuffle_buffer=5"):
        tt.BatchLoader(Parquet(folder, shuffle_buffer=5), 8).load_state_dict(state)


def test_what_would_decode_at_random_is_refused(folder):
    view, scattered = Parquet(folder, shuffle_buffer=50), np.random.default_rng(0).permutation(ROWS)
    for call in (
        lambda: tt.BatchLoader(view, 8, weights=torch.ones(ROWS)),
        lambda: tt.BatchLoader(tt.data.Subset(view, slice(9)), 8, group_by="ids"),
        lambda: tt.data.Mix([view, WHOLE], [1, 1]),
        lambda: tt.iter_batches(view, 8, indices=scattered),
        lambda: tt.BatchLoader(tt.data.Subset(view, scattered), 8),
        lambda: tt.data.Packs(tt.data.Subset(view, scattered), 8),
    ):
        with pytest.raises(
            ValueError, match="would decode the row groups of Parquet files at random"
        ):
            call()
    fits = tt.data.Subset(Parquet(folder), scattered)
    assert tt.cat(tt.BatchLoader(fits, 8))["n"].tolist() == scattered.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers(folder, start):
    dataset = tt.data.TreeDataset(Parquet(folder, shuffle_buffer=50))
    dataset[0]
    loader = DataLoader(
        dataset, 64, collate_fn=tt.collate, num_workers=1, multiprocessing_context=start
    )
    tt.tree.assert_close(tt.cat(batches_of(loader)), WHOLE)


def test_a_copy_of_a_loader_goes_on(folder, monkeypatch):
    monkeypatch.chdir(folder)
    loader = tt.BatchLoader(
        Parquet(".", stack={"m": ["n", "x"]}, shuffle_buffer=50), 64, shuffle=True
    )
    monkeypatch.chdir(folder.parent)
    assert_identical(list(copy.deepcopy(loader)), list(loader))
