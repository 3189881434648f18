"""Tables as users have them: of pandas, polars, Arrow and datasets."""

import dataclasses
import datetime
import decimal
import math
import pickle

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

T, COUNT = torch.tensor, 12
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
    "column", [[1j, 2], pd.arrays.SparseArray([0, 3])], ids=["complex", "sparse"]
)
def test_a_column_of_pandas_that_arrow_cannot_hold(column):
    frame = pd.DataFrame({"y": [0, 1], "other": column})
    tree_error(lambda: tt.from_table(frame), "tt.Column(frame[name])", path=("other",))
    tree = {**tt.from_table(frame, columns=["y"]), "other": tt.Column(frame["other"])}
    assert tt.index(tree, 1)["other"] == column[1]


DAY, NOON = datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 12)


@pytest.mark.parametrize(
    "entries",
    [
        *([DAY, NOON], [NOON, 0], ["a", b"b"], [1, "a"], [True, 2], [datetime, math], [2**70, 1]),
        *(
            [2**53 + 1, 0.5],
            [[1], ["a"]],
            [[1], 2],
            [{"a": 1}, {"a": "b"}],
            [{1}, {2}],
            [{1: 2}, {}],
        ),
        [NOON, NOON.replace(tzinfo=datetime.timezone.utc)],
    ],
    ids=str,
)
@pytest.mark.parametrize("copy", [True, False])
def test_mixed_objects_of_pandas_stay_as_they_are(entries, copy):
    frame = pd.DataFrame({"x": pd.Series([*entries, math.nan], dtype=object)})
    found = tt.index(tt.from_table(frame, copy=copy), [0, 1, 2])["x"]
    assert (type(found), repr(list(found))) == (tt.Column, repr([*entries, None]))


def test_matrices_in_pandas_are_ragged():
    frame = pd.DataFrame({"x": [np.ones((1, 2), "f4"), np.ones((3, 2), "f4")]})
    assert_equal(tt.from_table(frame)["x"].values, torch.ones(4, 2))


def test_a_big_endian_column_of_pandas():
    frame = pd.DataFrame({"x": np.array([1, 2], ">i4"), "y": np.array([0.5, 2], ">f8")})
    assert_equal(tt.from_table(frame), {"x": T([1, 2]).int(), "y": T([0.5, 2]).double()})


def test_an_unnamed_index_is_a_column_unless_it_is_of_integers():
    frame = pd.DataFrame({"y": [0, 1]}, pd.date_range("2020-01-01", periods=2))
    assert tt.from_table(frame)["index"] == list(frame.index)
    assert list(tt.from_table(frame.assign(index=0))) == ["level_0", "y", "index"]
    frame.index = pd.MultiIndex.from_arrays([[5, 6], ["a", "b"]])
    assert list(tt.from_table(frame)) == ["level_1", "y"]
    assert list(tt.from_table(pd.DataFrame(columns=["y"]))) == ["y"]


def test_an_index_with_the_name_of_another_column():
    frame = pd.DataFrame({"day": [1, 2], "y": [0, 1]}, pd.Index([3, 4], name="day"))
    tree_error(lambda: tt.from_table(frame), "the index has that name too", path=("day",))
    assert list(tt.from_table(frame, ["y"])) == ["y"]


@pytest.mark.parametrize(
    "mask",
    [
        pd.Series([False, True, True], index=[2, 1, 0]),
        pd.Series([False, True, True], dtype="boolean"),
        pl.Series([False, True, True]),
        pa.array([False, True, True]),
        pd.Series([1, 2], dtype="Int64"),
        pl.Series([1, 2], dtype=pl.UInt32),
    ],
    ids=lambda mask: type(mask).__module__,
)
def test_a_series_as_an_index(mask):
    tree = {"x": torch.arange(3), "name": list("abc")}
    for taken in tt.index(tree, mask), tt.index(tt.data.Subset(tree, mask), slice(None)):
        assert (taken["x"].tolist(), taken["name"]) == ([1, 2], ["b", "c"])


@pytest.mark.parametrize("mask", [pd.Series([True, None], dtype="boolean"), pl.Series([1, None])])
def test_a_series_with_a_gap_is_no_index(mask):
    with pytest.raises(TypeError, match="without gaps"):
        tt.index(torch.arange(2), mask)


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


def test_a_tensor_with_transposed_axes():
    cube = np.arange(24).reshape(4, 2, 3).transpose(0, 2, 1)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(cube)})
    assert table.schema.types[0].permutation == [1, 0]
    assert_equal(tt.from_table(table[1:])["x"], T(cube[1:]))
    assert tt.to_table(tt.from_table(table), schema=table.schema).equals(table)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    column = kind.wrap_array(pa.array([range(24)], kind.storage_type))
    assert_equal(
        tt.from_table(pa.table({"x": column}))["x"],
        torch.arange(24).view(1, 2, 3, 4).permute(0, 3, 1, 2),
    )


@pytest.mark.parametrize("copy", [True, False])
def test_lists_of_lists_keep_their_dtype(copy):
    boxes = [[[0.1, 2], [3, 4]], [[5, 6]], []]
    features = datasets.Features({"x": datasets.Array2D((None, 2), "float32")})
    for table in (
        datasets.Dataset.from_dict({"x": boxes[:2]}, features),
        pl.DataFrame({"x": boxes}, {"x": pl.List(pl.List(pl.Float32))}),
    ):
        batches = list(tt.iter_batches(tt.from_table(table, copy=copy), 2, pad=0))
        assert_equal(batches[0]["x"], T([[[0.1, 2], [3, 4]], [[5, 6], [0, 0]]]))
        assert batches[-1]["x"].dtype == torch.float32


@pytest.mark.parametrize("copy", [True, False])
def test_json_is_what_a_dataset_shows(copy):
    features = datasets.Features({"x": datasets.Json(), "y": datasets.List(datasets.Json())})
    rows = {"x": [{"a": 1}, {"b": [2]}, None], "y": [[{"a": 1}, {"c": "d"}], [], [{}]]}
    dataset = datasets.Dataset.from_dict(rows, features)
    assert tt.index(tt.from_table(dataset, copy=copy), [0, 1, 2]) == dataset[:] == rows


@pytest.mark.parametrize("copy", [True, False])
def test_a_shuffled_dataset_with_views_of_text(copy):
    text = pa.array([f"a long enough text, number {n}" for n in range(9)], pa.string_view())
    table = pa.concat_tables([pa.table({"text": text})] * 2)
    tree = tt.from_table(datasets.Dataset(table).select([17, 3, 3]), copy=copy)
    assert tt.index(tree, slice(None))["text"] == [text[n].as_py() for n in (8, 3, 3)]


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


@pytest.mark.parametrize(
    ("leaf", "expected"),
    [
        (np.array([b"ab\0cd"]), pa.array([b"ab\0cd"])),
        (np.array(["ab\0cd"]), pa.array(["ab\0cd"])),
        (np.array([1, "NaT"], "M8[5s]"), pa.array([5, None], pa.timestamp("s"))),
        (np.array([2], "m8[h]"), pa.array([7200], pa.duration("s"))),
        (np.array(["1970-02"], "M8[M]"), pa.array([31], pa.date32())),
        (np.array([(1, 0.5)], [("a", "i8"), ("b", "f8")]), pa.array([{"a": 1, "b": 0.5}])),
        ([3, np.float16(1.5)], pa.array([3, 1.5])),
        ([2**64 - 1, None], pa.array([2**64 - 1, None], pa.uint64())),
        ([np.int8(1), pd.NA], pa.array([1, None], pa.int8())),
        ([pd.Timestamp(1), pd.NaT], pa.array([1, None], pa.timestamp("ns"))),
        ([datetime.timedelta(0, 1), pd.Timedelta(1)], pa.array([10**9, 1], pa.duration("ns"))),
        ([{1: "a"}], pa.array([[(1, "a")]], pa.map_(pa.int64(), pa.string()))),
        ([[(0, 3), (0, 3)]], pa.array([[[0, 3], [0, 3]]])),
        ([T([1]).int(), None], pa.array([[1], None], pa.large_list(pa.int32()))),
    ],
    ids=lambda x: str(getattr(x, "type", "")),
)
def test_to_table_is_exact(leaf, expected):
    column = tt.to_table(tt.Column(leaf) if type(leaf) is list else leaf)["value"]
    assert column.combine_chunks().equals(expected)


@pytest.mark.parametrize(
    "leaf",
    [
        *([{1: "a", "1": "b"}], [DAY, NOON], ["a", b"b"], [True, 2], [2**53 + 1, 0.5], [[1], 2]),
        [datetime.time(1, tzinfo=datetime.timezone.utc)],
        [NOON, NOON.replace(tzinfo=datetime.timezone.utc)],
        [np.ma.array([1, 2], mask=[0, 1])],
        [np.ma.masked, 1],
        np.array([1], "M8[ps]"),
        np.array([1], "m8[M]"),
        np.array([2**40], "M8[D]"),
    ],
    ids=lambda leaf: repr(leaf)[:30],
)
def test_what_to_table_would_change_is_refused(leaf):
    tree = {"x": tt.Column(leaf) if type(leaf) is list else leaf}
    assert tree_error(lambda: tt.to_table(tree), "to_table").path[0] == "x"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1, None, 10**9], pa.timestamp("ns")),
        pa.array([1, None, 10**9], pa.timestamp("ns", "Europe/Oslo")),
        pa.array([1, None, 10**9], pa.duration("ns")),
        pa.array([1, None, 10**9], pa.time64("ns")),
        pa.array([2**60, None, 0], pa.timestamp("ms")),
        pa.array([[(1, 0.5)], None, []], pa.map_(pa.int64(), pa.float64())),
        pa.array([[("a", "b")], None, []], pa.map_(pa.string(), pa.string())),
        pa.array(pd.PeriodIndex(["2020-01", None], freq="M").array),
        pa.array(pd.arrays.IntervalArray.from_breaks([0, 1, 5])),
    ],
    ids=lambda column: str(column.type),
)
def test_there_and_back_without_a_schema(column):
    table = pa.table({"x": column})
    assert tt.to_table(pickle.loads(pickle.dumps(tt.from_table(table)))).equals(table)


def test_an_entry_that_contains_itself():
    entry = [1]
    entry += [entry, entry]
    tree_error(lambda: tt.to_table({"x": tt.Column([entry])}), "cycle", path=("x",))
    assert tt.from_table(pd.DataFrame({"x": [entry, []]}))["x"][0] is entry


def test_a_frame_of_pandas_there_and_back():
    frame = pd.DataFrame(
        {
            "bin": pd.cut([9, 1, 20], [0, 5, 10]),
            "period": pd.PeriodIndex(["2020-01", None, "2021-05"], freq="M"),
            "n": pd.array([1, None, 2], "Int8"),
        }
    )
    table = pa.table(frame)
    assert tt.to_table(tt.from_table(frame), schema=table.schema).equals(table)
    assert list(tt.to_table(tt.from_table(frame[:2])).to_pandas()["bin"]) == list(frame["bin"][:2])


def test_a_schema_gives_every_batch_the_same_types():
    schema = pa.schema({"n": pa.int8(), "text": pa.string(), "ids": pa.list_(pa.float32())})
    for tree in (
        {"ids": tt.Ragged.from_rows([[0.1]]), "text": ["a"], "n": T([1])},
        {"ids": tt.Column([[]]), "text": tt.Column([None]), "n": tt.Column([None])},
        {"ids": torch.ones(0, 2), "text": tt.Column(), "n": T([])},
        {"ids": torch.ones(1, 2).long(), "text": None, "n": 3.0},
    ):
        table = tt.to_table(tree, schema=schema)
        assert (table.schema, len(table)) == (schema, tt.num_rows(tree))


@pytest.mark.parametrize(
    ("leaf", "kind"),
    [
        (T([300]), pa.int8()),
        (T([-1]), pa.uint64()),
        (T([2]), pa.bool_()),
        (T([0.5]), pa.int64()),
        (T([math.nan]), pa.int64()),
        (T([2**24 + 1]), pa.float32()),
        (T([2**63 - 1]), pa.float64()),
        (T([[1, 2]]), pa.list_(pa.int64(), 3)),
        (T([[1]]), pa.int64()),
        (T([1]), pa.list_(pa.int64())),
        (tt.Column([NOON]), pa.date32()),
        (tt.Column([pd.Timestamp(1)]), pa.timestamp("us")),
        (tt.Column([datetime.timedelta(0, 0, 1)]), pa.duration("s")),
        (tt.Column([decimal.Decimal("0.15")]), pa.decimal128(5, 1)),
        (tt.Column([{"a": 1, "b": 2}]), pa.struct({"a": pa.int64()})),
        ({"a": T([1])}, pa.int64()),
    ],
    ids=lambda x: str(x)[:24],
)
def test_a_schema_changes_no_value(leaf, kind):
    error = tree_error(lambda: tt.to_table({"x": leaf}, schema=pa.schema({"x": kind})))
    assert error.path[0] == "x"


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        (pa.dictionary(pa.int8(), pa.int64()), 300),
        (pa.run_end_encoded(pa.int16(), pa.int64()), 2**15),
    ],
    ids=["categories", "runs"],
)
def test_a_column_that_one_array_cannot_hold_gets_chunks(kind, count):
    tree = {"x": torch.arange(count), "constant": "a"}
    table = tt.to_table(tree, schema=pa.schema({"x": kind, "constant": pa.string()}))
    assert table["x"].num_chunks > 1 and table["x"].to_pylist() == list(range(count))
    one_row = {"x": torch.arange(count)[None]}
    schema = pa.schema({"x": pa.list_(kind)})
    tree_error(lambda: tt.to_table(one_row, schema=schema), "cannot count so far", path=("x",))


def test_a_schema_must_have_the_same_names():
    schema = pa.schema({"x": pa.int64(), "y": pa.int64()})
    tree_error(lambda: tt.to_table({"x": T([1])}, schema=schema), "is missing", path=("y",))
    tree = dict.fromkeys("xyz", T([1]))
    tree_error(lambda: tt.to_table(tree, schema=schema), "the schema lacks", path=("z",))
    with pytest.raises(TypeError, match="to_table: schema must be"):
        tt.to_table(tree, schema={"x": int})
