"""Gaps, `missing` and `stack`, through the copy, the view and Parquet alike."""

import io
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from helpers import assert_equal, tree_error

import treetorch as tt
from treetorch._arrays import kernels, matrix

T = torch.tensor
CSV = "n,flag,x,text\n1,true,0.5,a\n,,,\n3,false,1.5,c\n"


@pytest.fixture(params=["copy", "view", "Parquet"])
def read(request, tmp_path):
    """All rows of a table, of which each is a chunk or a row group."""

    def read(columns, *names, **options):
        table = pa.table(columns)
        if request.param == "Parquet":
            pq.write_table(table, tmp_path / "t.parquet", row_group_size=1)
            return tt.index(tt.data.Parquet(tmp_path, *names, **options), slice(None))
        table = pa.concat_tables([table[n : n + 1] for n in range(len(table))])
        tree = tt.from_table(table, *names, copy=request.param == "copy", **options)
        return tt.index(tree, slice(None))

    return read


def plain(leaf):
    return [x.tolist() if torch.is_tensor(x) else x for x in leaf]


@pytest.mark.parametrize(
    "table",
    [
        pd.read_csv(io.StringIO(CSV), dtype_backend="numpy_nullable"),
        pd.read_csv(io.StringIO(CSV), dtype_backend="pyarrow"),
        pl.read_csv(CSV.encode()),
        pyarrow.csv.read_csv(io.BytesIO(CSV.encode())),
    ],
    ids=["pandas", "pandas with Arrow", "polars", "Arrow"],
)
def test_a_csv_with_gaps(table):
    tree = tt.from_table(table)
    assert repr([tree["n"], tree["flag"]]) == "[Column([1, None, 3]), Column([True, None, False])]"
    assert tree["x"].isnan().tolist() == [False, True, False]
    filled = tt.from_table(table, ["n", "flag"], missing={"n": -1, "flag": False})
    assert_equal(filled, {"n": T([1, -1, 3]), "flag": T([True, False, False])})


def test_a_csv_with_gaps_in_plain_pandas():
    frame = pd.read_csv(io.StringIO(CSV))
    assert tt.from_table(frame)["flag"] == [True, None, False]
    filled = tt.from_table(frame, missing=0)
    assert (filled["n"].tolist(), filled["flag"].tolist()) == ([1, 0, 3], [True, False, False])


@pytest.mark.parametrize(
    ("column", "filled"),
    [
        (pa.array([1, None], pa.int8()), [1, 0]),
        (pa.array([2**64 - 1, None], pa.uint64()), [2**64 - 1, 0]),
        (pa.array([True, None]), [True, False]),
        (pa.array([[1, None], []]), [[1, 0], []]),
        (pa.array([[1.5], None], pa.list_(pa.float32())), [[1.5], []]),
        (pa.array([[1], [None]], pa.list_(pa.int8(), 1)), [[1], [0]]),
        (pa.array([1, None]).dictionary_encode(), [1, 0]),
    ],
    ids=lambda x: str(getattr(x, "type", "")),
)
def test_gaps_give_a_column_unless_they_are_filled(read, column, filled):
    found = read({"x": column})["x"]
    assert (type(found), found) == (tt.Column, column.to_pylist())
    for missing in 0, {"x": 0}:
        found = read({"x": column}, missing=missing)["x"]
        assert type(found) in (torch.Tensor, tt.Ragged) and plain(found) == filled


def test_what_missing_names(read):
    columns = {
        "a": [1, None],
        "x": [None, 0.5],
        "ids": [None, [1, None]],
        "words": [["w"], None],
        "s": [{"a": 5, "b": 6}, None],
        "nothing": pa.nulls(2),
    }
    tree = read(columns, missing={"a": -1, "s": 0, "ids": [], "words": [], "nothing": 7})
    assert (tree["ids"], tree["words"]) == ([[], [1, None]], [["w"], []])
    assert_equal(tree["s"], {"a": T([5, -1]), "b": T([6, 0])})
    assert_equal([tree["a"], tree["nothing"]], [T([1, -1]), T([7, 7])])
    assert math.isnan(tree["x"][0])
    tree = read(columns, missing={"x": 2, ("s", "b"): 3})
    assert (tree["x"].tolist(), tree["s"]["a"], tree["s"]["b"].tolist()) == (
        [2, 0.5],
        [5, None],
        [6, 3],
    )


@pytest.mark.parametrize(
    ("column", "missing", "cause"),
    [
        (pa.array([1, None], pa.uint8()), -1, "does not fit"),
        (pa.array([1, 2], pa.uint8()), {"x": -1}, "does not fit"),
        ([1, None], 0.5, "does not fit"),
        ([1, None], math.nan, "does not fit"),
        ([1, None], True, "does not fit"),
        ([True, None], -1, "does not fit"),
        ([1, None], {"x": []}, "missing fills lists"),
        (["a", None], {"x": 0}, "missing fills numbers"),
    ],
)
def test_a_fill_that_does_not_suit(read, column, missing, cause):
    tree_error(lambda: read({"x": column}, missing=missing), cause, path=("x",))


def test_one_number_need_not_suit_the_columns_without_gaps(read):
    tree = read({"flag": [True, False], "n": [None, 1], "text": ["a", None]}, missing=-1)
    assert (tree["flag"].tolist(), tree["n"].tolist(), tree["text"]) == (
        [1, 0],
        [-1, 1],
        ["a", None],
    )


def test_bad_options(read):
    columns = {"a": [1], "b": [2], "text": ["t"], "ids": [[1]], "s": [{"a": 1}]}
    tree_error(lambda: read(columns, missing={"c": 0}), "missing names 'c'")
    for name in "text", "ids", "s":
        tree_error(lambda: read(columns, stack={"x": ["a", name]}), "one number", path=(name,))  # noqa: B023
    tree_error(lambda: read(columns, stack={"a": ["b"]}), "name clash", path=("a",))
    for options in {"missing": "none"}, {"missing": {"a": [0]}}, {"stack": ["a"]}:
        with pytest.raises(TypeError, match="must"):
            read(columns, **options)
    for stack in {"x": []}, {"x": ["c"]}:
        with pytest.raises(ValueError, match="at least one|no column is 'c'"):
            read(columns, stack=stack)


def test_stack(read):
    floats = pa.array([0.5, None], pa.float32())
    columns = {"y": [0, 1], "age": [30, None], "tall": [True, False], "weight": floats, "z": [1, 2]}
    tree = read(columns, stack={"x": ["weight", "age", "tall"], "z": ["z", "tall"]})
    assert list(tree) == ["y", "x", "z"] and tree["x"].is_contiguous()
    assert_equal(tree["x"].nan_to_num(-9), T([[0.5, 30, 1], [-9, -9, 0]]))
    assert_equal(tree["z"], T([[1, 1], [2, 0]]))
    for names in ["y"], ["y", "x"], ["y", "age"]:
        tree = read(columns, names, stack={"x": ["age", "z"]}, missing={"x": -1})
        assert_equal(tree, {"y": T([0, 1]), "x": T([[30, 1], [-1, 2]])})
    tree_error(lambda: read(columns, stack={"x": ["age", "z"]}), "missing=", path=("age",))


def test_a_column_may_stand_twice_in_a_matrix(read):
    assert read({"a": [1], "b": [2]}, stack={"x": ["a", "b", "a"]})["x"].tolist() == [[1, 2, 1]]


class Metres(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "tests.metres")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def test_an_extension_type_of_a_user(read):
    table = pa.table({"x": Metres().wrap_array(pa.array([1, None]))})
    assert read(table)["x"] == [1, None]
    assert tt.to_table(read(table), schema=table.schema).equals(table)


def test_stack_rounds_no_integer(read):
    columns = {"id": [2**24 + 1], "x": pa.array([0.5], pa.float32()), "wide": [0.5]}
    tree_error(lambda: read(columns, stack={"m": ["id", "x"]}), "the column 'id'", path=("m",))
    assert read(columns, stack={"m": ["id", "wide"]})["m"].tolist() == [[2**24 + 1, 0.5]]


@pytest.mark.parametrize("dtype", ["f4", "i8", "u1"])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (7, 4), (1031, 9), (70, 1100)])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_matrix_of_chunks_that_end_anywhere(monkeypatch, dtype, shape, threads):
    rng, ran, interleave = np.random.default_rng(0), [], kernels.interleave
    monkeypatch.setattr(matrix, "_BYTES_AT_ONCE", 2**14)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(kernels, "interleave", lambda *x: ran.append(interleave(*x)) or ran[-1])
    expected = rng.integers(100, size=shape).astype(dtype)
    chunks = [np.split(x, np.sort(rng.integers(shape[0] + 1, size=2))) for x in expected.T]
    table = pa.table({str(n): pa.chunked_array(own) for n, own in enumerate(chunks)})
    assert_equal(tt.from_table(table, stack={"x": table.column_names})["x"], T(expected))
    assert set(ran) == ({tt.COMPILED and dtype != "u1"} if shape[0] else set())


WITH_GAPS = pa.table(
    {
        "n": [1, 2, None, 4, 5],
        "flag": [True, False, True, None, True],
        "ids": pa.array([[1], [], None, [4, 4], [5]], pa.list_(pa.int32())),
    }
)


@pytest.mark.parametrize("copy", [True, False])
def test_a_gap_in_one_shard_makes_a_column_in_every_batch(copy):
    shards = [tt.from_table(WITH_GAPS[a:b], copy=copy) for a, b in [(0, 2), (2, 4), (4, 5), (0, 0)]]
    expected = repr(list(tt.iter_batches(tt.from_table(WITH_GAPS), 2)))
    assert repr(list(tt.iter_batches(tt.data.Shards(shards), 2))) == expected
    assert (
        repr(list(tt.iter_batches(pickle.loads(pickle.dumps(tt.data.Shards(shards))), 2)))
        == expected
    )
    if copy:
        assert repr(list(tt.iter_batches(tt.cat(shards), 2))) == expected


def test_arrays_beside_a_column_of_arrays_stay_arrays():
    boxes = torch.ones(1, 4, requires_grad=True)
    for column in tt.Column([None]), tt.Column([torch.ones(2)]):
        assert tt.cat([column, boxes])[1].requires_grad
        assert torch.is_tensor(tt.cat([column, boxes.detach()])[1])


def test_a_nan_beside_a_column_is_a_gap_unless_that_has_floats():
    assert tt.cat([tt.Column(["a"]), T([math.nan])]) == ["a", None]
    assert math.isnan(tt.cat([tt.Column([0.5]), T([math.nan])])[1])


def test_a_chunk_of_a_csv_whose_text_is_all_missing():
    def batches(lines):
        chunks = pd.read_csv(io.StringIO("\n".join(["n,text", *lines])), chunksize=2)
        with chunks:
            return [batch["text"] for batch in tt.rebatch(map(tt.from_table, chunks), 3)]

    assert batches(["0,a", "1,b", "2,", "3,", "4,e"]) == [["a", "b", None], [None, "e"]]
    tree_error(lambda: batches(["0,", "1,", "2,c"]), "input 1", "text is missing", path=("text",))
