"""Tables as users have them: of pandas, polars, Arrow and datasets."""

import dataclasses
import datetime
import decimal
import math

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import assert_equal, tree_error
from hypothesis import given
from hypothesis import strategies as st

import treetorch as tt

COUNT = 12
RECORDS = [
    {
        "n": n,
        "x": n / 2,
        "flag": n % 3 == 0,
        "ids": list(range(n % 4)),
        "text": None if n == 5 else f"row {n}",
        "meta": {"size": n * 10, "tags": ["a"] * (n % 2 + 1)},
    }
    for n in range(COUNT)
]
TABLE = pa.Table.from_pylist(RECORDS)
CHUNKED = pa.concat_tables([TABLE[:5], TABLE[5:5], TABLE[5:6], TABLE[6:]])
# Each takes the rows at some positions, as its library does.
TAKERS = {
    "Arrow": lambda rows: CHUNKED.take(pa.array(rows, pa.int64())),
    "Arrow slices": lambda rows: pa.concat_tables([TABLE[:0], *[TABLE[n : n + 1] for n in rows]]),
    "polars": lambda rows: pl.from_arrow(CHUNKED, rechunk=False)[rows],
    "pandas with Arrow": lambda rows: CHUNKED.to_pandas(types_mapper=pd.ArrowDtype).iloc[rows],
    "Dataset": lambda rows: datasets.Dataset(CHUNKED).select(rows),
}


def assert_has_rows(tree, rows):
    assert tt.num_rows(tree) == len(rows)
    leaves = [tree["n"], tree["x"], tree["flag"], tree["ids"].values, tree["meta"]["size"]]
    assert [x.dtype for x in leaves] == [
        torch.long,
        torch.double,
        torch.bool,
        torch.long,
        torch.long,
    ]
    assert type(tree["text"]) is type(tree["meta"]["tags"]) is tt.Column
    samples = tt.tree.map(lambda x: x.tolist() if torch.is_tensor(x) else x, tt.uncollate(tree))
    assert samples == [RECORDS[row] for row in rows] == tt.to_table(tree).to_pylist()


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
@given(st.lists(st.integers(0, COUNT - 1), max_size=20))
def test_any_rows_of_any_library(take, rows):
    assert_has_rows(tt.from_table(take(rows)), rows)


def test_sliced_filtered_and_shuffled():
    frame, dataset = pd.DataFrame(RECORDS), datasets.Dataset.from_list(RECORDS)
    for table in (
        CHUNKED[3:9],
        TABLE.to_batches()[0][7:],
        CHUNKED.filter(CHUNKED["flag"]),
        frame,
        frame[frame.flag],
        frame[::-2],
        frame.sample(frac=1, random_state=0),
        pl.DataFrame(RECORDS).slice(2, 7).filter(pl.col("n") != 4).reverse(),
        dataset.shuffle(seed=0).filter(lambda row: row["n"] % 2),
        dataset.train_test_split(0.5, seed=0)["test"].with_format("torch"),
        datasets.concatenate_datasets([dataset.skip(9), dataset.select(range(11, 0, -2))]),
    ):
        shown = table["n"].to_pylist() if hasattr(table["n"], "to_pylist") else table["n"]
        assert_has_rows(tt.from_table(table), list(map(int, shown)))


def test_the_tensors_are_new_and_writable():
    frame = pd.DataFrame({"x": [1.0, 2.0], "ids": [np.ones(1), np.ones(2)]})
    for table in (frame, pa.table(frame), pl.from_pandas(frame)):
        tt.tree.map(torch.Tensor.zero_, tt.from_table(table))
        assert tt.from_table(table)["x"].all() and tt.from_table(table)["ids"].values.all()
    table = tt.to_table(tree := {"x": torch.ones(2)})
    tree["x"].zero_()
    assert table["x"].to_pylist() == [1, 1]


def test_the_columns_of_pandas():
    times = pd.to_datetime(["2020-01-01 00:00:00.000000001", None])
    frame = pd.DataFrame(
        {
            "int": pd.array([2**62 + 1, 2], "Int64"),
            "float": pd.array([0.5, None], "Float32"),
            "bool": pd.array([True, False], "boolean"),
            "small": np.array([1, 2], np.uint8),
            "string": pd.array(["a", None], "string"),
            "category": pd.Categorical(["b", None], ["a", "b"]),
            "grade": pd.Categorical([30, 10]),
            "time": times,
            "zoned": times.tz_localize("UTC"),
            "period": pd.PeriodIndex(["2020-01", None], freq="M"),
            "bin": pd.cut([1, 9], [0, 5]),
            7: [1, 2],
        }
    )
    tree = tt.from_table(frame)
    assert list(tree) == list(frame)
    assert tt.from_table(pa.table(frame[["period"]]))["period"] == tree["period"]
    assert tree["int"].tolist() == [2**62 + 1, 2] and tree["grade"].tolist() == [30, 10]
    assert tree["float"].dtype == torch.float32 and tree["float"].isnan().tolist() == [False, True]
    assert (tree["bool"].dtype, tree["small"].dtype) == (torch.bool, torch.uint8)
    for name in ("string", "category", "time", "zoned", "period", "bin"):
        assert (type(tree[name]), tree[name]) == (tt.Column, [frame[name][0], None])


def test_the_named_levels_of_an_index_are_columns():
    frame = pd.DataFrame({"user": ["u", "v"], "day": [3, 4], "y": [0, 1]}, index=[9, 8])
    assert list(tt.from_table(frame)) == ["user", "day", "y"]
    for indexed in (frame.set_index(["user", "day"]), frame.set_index("user", drop=False)):
        tt.tree.assert_close(tt.from_table(indexed), tt.from_table(frame))


@pytest.mark.parametrize(
    "column",
    [
        [1j, 2],
        pd.arrays.SparseArray([0, 3]),
        [np.ones((1, 2)), np.ones((3, 2))],
        [datetime, math],
        [1, "a"],
        [2**70, 1],
    ],
    ids=lambda column: repr(column)[:12],
)
def test_a_column_of_pandas_that_arrow_cannot_hold(column):
    frame = pd.DataFrame({"y": [0, 1], "other": column})
    tree_error(lambda: tt.from_table(frame), "tt.Column(frame[name])", path=("other",))
    tree = {**tt.from_table(frame, columns=["y"]), "other": tt.Column(frame["other"])}
    assert np.all(tt.index(tree, 1)["other"] == column[1])


def test_gaps_in_object_columns():
    columns = {"text": [math.nan, "a", pd.NA], "x": [None, 0.5, pd.NA]}
    tree = tt.from_table(pd.DataFrame(columns, dtype=object))
    assert (tree["text"], tree["x"].isnan().tolist()) == ([None, "a", None], [True, False, True])


def test_a_nan_in_a_list_of_pandas_stays():
    tree = tt.from_table(pd.DataFrame({"x": [[1.0, math.nan], []], "y": [[math.nan], []]}))
    assert tree["x"].values.isnan().tolist() == [False, True]
    assert tree["y"].values.isnan().tolist() == [True]


def test_fixed_shapes():
    cube = torch.arange(24.0).view(4, 2, 3)
    features = datasets.Features({"x": datasets.Array2D((2, 3), "float32")})
    for table in (
        tt.to_table({"x": cube}),
        pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(cube.numpy())}),
        pl.DataFrame({"x": cube.numpy()}),
    ):
        assert_equal(tt.from_table(table[1:3])["x"], cube[1:3])
    dataset = datasets.Dataset.from_dict({"x": cube.tolist()}, features)
    assert_equal(tt.from_table(dataset.select([3, 1]))["x"], cube[[3, 1]])


def test_other_types_of_arrow():
    boxes = pa.array([[[1, 2], [3, 4]], []], pa.large_list(pa.list_(pa.int8(), 2)))
    columns = {
        "boxes": boxes,
        "half": pa.array(np.ones(2, np.float16)),
        "vectors": pa.array([[1, None], None], pa.list_(pa.float32(), 2)),
        "empty": pa.array([[], []]),
        "nothing": pa.nulls(2),
        "nested": pa.array([[[1], [2, 3]], []]),
        "map": pa.array([{"a": 1}, {}], pa.map_(pa.string(), pa.int8())),
        "decimal": pa.array([decimal.Decimal("0.1"), None]),
        "bytes": pa.array([b"a", b""]),
        "runs": pa.RunEndEncodedArray.from_arrays([2], [7]),
        "view": pa.ListViewArray.from_arrays([1, 0], [2, 1], [5, 6, 7]),
    }
    tree = tt.from_table(pa.table(columns))
    assert [row.tolist() for row in tree["boxes"]] == boxes.to_pylist()
    assert (tree["boxes"].values.dtype, tree["half"].dtype) == (torch.int8, torch.half)
    assert tree["vectors"].isnan().tolist() == [[False, True], [True, True]]
    assert (tree["empty"].lengths().tolist(), tree["runs"].tolist()) == ([0, 0], [7, 7])
    assert [row.tolist() for row in tree["view"]] == [[6, 7], [5]]
    for name in ("nothing", "nested", "map", "decimal", "bytes"):
        assert (type(tree[name]), tree[name]) == (tt.Column, columns[name].to_pylist())


@pytest.mark.parametrize(
    ("column", "path"),
    [
        (pa.array([1, None]), ()),
        (pa.array([True, None]), ()),
        (pa.array([[1, None], []]), ()),
        (pa.array([[1.0], None]), ()),
        (pa.array([[1], None], pa.list_(pa.int8(), 1)), ()),
        (pa.array([1, None]).dictionary_encode(), ()),
        (pa.array([{"n": 1}, None]), ("n",)),
    ],
    ids=lambda x: str(getattr(x, "type", "")),
)
def test_a_gap_that_a_tensor_cannot_show_names_its_column(column, path):
    table = pa.table({"fine": [1, 2], "bad": column})
    for given_table in (table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        tree_error(lambda: tt.from_table(given_table), "missing", path=("bad", *path))  # noqa: B023
        assert list(tt.from_table(given_table, columns=["fine"])) == ["fine"]


def test_a_gap_in_a_nullable_column_of_pandas():
    for gappy in (pd.array([1, None], "Int64"), pd.Categorical([1, None]), [True, None]):
        tree_error(lambda: tt.from_table(pd.DataFrame({"y": gappy})), "missing", path=("y",))  # noqa: B023


def test_a_gap_in_a_row_that_is_not_shown_does_no_harm():
    dataset = datasets.Dataset.from_dict({"y": [1, None, 3]}).select([2, 0, 2])
    assert tt.from_table(dataset)["y"].tolist() == [3, 1, 3]


def test_a_stream_of_tables_with_an_empty_one():
    frame = pd.DataFrame(RECORDS)
    pieces = map(tt.from_table, [frame[:0], frame[:7], frame[:0], frame[7:]])
    assert_has_rows(tt.cat(tt.rebatch(pieces, 5)), range(COUNT))


def test_choosing_columns():
    assert list(tt.from_table(TABLE, ["x", "n"])) == ["x", "n"]
    assert list(tt.from_table(TABLE, "ids")) == ["ids"]
    dataset = datasets.Dataset(TABLE).with_format("numpy", columns=["x"])
    assert list(tt.from_table(dataset)) == ["x"]
    with pytest.raises(ValueError, match="from_table: no column is 'z'"):
        tt.from_table(TABLE, ["z"])
    tree_error(lambda: tt.from_table(pd.DataFrame([[1, 2]], columns=["a", "a"])), path=("a",))


def test_what_is_no_table():
    dataset = datasets.Dataset(TABLE)
    for other in ({"x": [1]}, pd.Series([1]), pl.LazyFrame(RECORDS), dataset.to_iterable_dataset()):
        with pytest.raises(TypeError, match="from_table: expected a DataFrame"):
            tt.from_table(other)
    with pytest.raises(ValueError, match="has a transform"):
        tt.from_table(dataset.with_transform(dict))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(RECORDS),
        pd.Series(range(COUNT)),
        pl.DataFrame(RECORDS),
        pl.Series(range(COUNT)),
        TABLE,
        TABLE["n"],
        TABLE["n"].chunk(0),
        datasets.Dataset(TABLE),
        datasets.Dataset(TABLE)["n"],
    ],
    ids=lambda table: f"{type(table).__module__}.{type(table).__name__}",
)
def test_a_table_in_a_tree_points_to_from_table(table):
    tree = {"x": torch.ones(COUNT), "table": table}
    for verb in (tt.num_rows, lambda x: tt.BatchLoader(x, 2), lambda x: tt.cat([x, x])):
        assert tree_error(lambda: verb(tree), "tt.from_table").path[0] == "table"  # noqa: B023
    tree_error(lambda: tt.iter_batches(table, 2), "tt.from_table")


@dataclasses.dataclass
class Prediction:
    score: torch.Tensor
    tokens: object
    parts: tuple
    model: str = "small"
    secret: object = tt.static(default=print)


def test_to_table_through_parquet(tmp_path):
    scores = torch.tensor([[0.5, 1], [2, 4]], dtype=torch.bfloat16, requires_grad=True)
    parts = (np.array(["a", "b"]), tt.Column([torch.ones(1).int(), torch.ones(2).int()]), None)
    tree = Prediction(scores.T, tt.Ragged.from_rows([[1, 2], []]), parts)
    pq.write_table(tt.to_table(tree), tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table.to_pylist()[1] == {
        "score": [1, 4],
        "tokens": [],
        "parts": {"0": "b", "1": [1, 1], "2": None},
        "model": "small",
    }
    again = tt.from_table(table)
    assert_equal(again["score"], scores.T.float())
    assert again["parts"]["1"].values.dtype == torch.int32


def test_to_table_of_other_leaves():
    assert tt.to_table(torch.arange(2)).to_pydict() == {"value": [0, 1]}
    entries = tt.Column([{"box": torch.ones(2), "id": np.int64(1)}, None])
    assert tt.to_table({"x": entries})["x"].to_pylist() == [{"box": [1, 1], "id": 1}, None]
    days = np.array(["2020-01-02"], "datetime64[D]")
    assert tt.to_table({"day": days})["day"].to_pylist() == [datetime.date(2020, 1, 2)]
    assert tt.to_table({"x": torch.ones(0, 3)}).num_rows == 0
    assert tt.to_table({"x": torch.ones(2, 0)})["x"].to_pylist() == [[], []]


@pytest.mark.parametrize(
    "leaf",
    [torch.ones(2, dtype=torch.complex64), [1, "a"], [2**70, 1], object(), torch.ones(3)],
    ids=lambda leaf: repr(leaf)[:12],
)
def test_what_arrow_cannot_hold_is_named(leaf):
    tree = {"a": torch.ones(2), "b": {"c": leaf}}
    tree_error(lambda: tt.to_table(tree), "to_table", path=("b", "c"))
