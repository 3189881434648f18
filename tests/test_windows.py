import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import assert_equal, tree_error
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

import treetorch as tt
from treetorch.data import Shards, Windows


def all_of(view):
    return tt.index(view, slice(None))


@given(st.lists(st.integers(1, 9), max_size=6), st.integers(1, 5), st.integers(1, 6))
def test_no_window_crosses_a_change_of_label(runs, length, stride):
    labels = [label for label, size in enumerate(runs) for _ in range(size)]
    expected = [
        list(range(start, start + length))
        for start, label in enumerate(labels)
        if (start - labels.index(label)) % stride == 0
        and labels[start : start + length] == [label] * length
    ]
    windows = Windows(torch.arange(len(labels)), length, stride=stride, groups=labels)
    assert all_of(windows).tolist() == expected and all_of(windows).shape[1:] == (length,)


LABELS = [7, 7, 7, 2, 2, 5]


@pytest.mark.parametrize(
    "groups",
    [
        torch.tensor(LABELS),
        torch.tensor(LABELS).bfloat16(),
        list(torch.tensor(LABELS)),
        np.array(LABELS).astype(str),
        np.array(LABELS, "M8[D]"),
        tt.Column(map(str, LABELS)),
        [("shop", n) for n in LABELS],
        pd.Series(LABELS, index=range(9, 3, -1), dtype="category"),
        pl.Series(LABELS).cast(str),
        pa.chunked_array([LABELS[:2], LABELS[2:]]),
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_labels_of_any_sort(groups):
    assert all_of(Windows(torch.arange(6), 2, groups=groups)).tolist() == [[0, 1], [1, 2], [3, 4]]


def test_memory_grows_with_the_runs():
    labels = np.arange(3_000_000) // 65_536
    labels[-1] += 1
    tracemalloc.start()
    windows = Windows(labels, 65_536, groups=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000 and len(windows) == 45
    assert (tt.index(windows, [44, 3]) == np.array([[44], [3]])).all()


def test_the_past_and_the_future():
    series = {
        "y": torch.arange(6.0),
        "day": list("abcdef"),
        "events": tt.Ragged.from_rows([[1], []] * 3),
    }
    batch = tt.index(Windows(series, 3), [0, 3])
    past, future = tt.split(batch, [2, 1], dim=1)
    assert past["y"].tolist() == [[0, 1], [3, 4]] and future["y"].tolist() == [[2], [5]]
    assert past["day"] == [["a", "b"], ["d", "e"]] and future["day"] == [["c"], ["f"]]
    assert [[x.tolist() for x in window] for window in future["events"]] == [[[1]], [[]]]


def test_a_tensordict_gets_a_batch_dimension():
    steps = TensorDict({"x": torch.arange(10).view(5, 2)}, [5])
    batch = tt.index(Windows(steps, 3), [2, 0])
    assert batch.batch_size == (2, 3)
    assert_equal(batch[0]["x"], steps[2:]["x"])


@pytest.mark.parametrize("convert", [lambda x: x, torch.Tensor.numpy])
def test_a_batch_is_contiguous_and_may_be_written_to(convert):
    table = torch.arange(40).view(10, 4)
    for source in (table, table[:, 1], table[:, :2], table[::2]):
        windows = Windows(convert(source), 2)
        for batch in (all_of(windows), tt.index(windows, [2, 1, 0]), *tt.iter_batches(windows, 9)):
            assert torch.as_tensor(batch).is_contiguous()
            assert_equal(torch.as_tensor(batch)[1], source[1:3])
            batch[...] = -1
    assert table.min() == 0


def test_token_files_give_int64_batches(tmp_path):
    for number in range(2):
        np.arange(60_000 + 4 * number, 60_004 + 4 * number, dtype=np.uint16).tofile(
            tmp_path / str(number)
        )
    files = [np.memmap(tmp_path / str(number), np.uint16, "r") for number in range(2)]
    for data, starts in ((files[0], [0]), (Shards(files), [0, 2, 4])):
        [batch] = tt.iter_batches(Windows(data, 3, stride=2), 9, pad=tt.Pad(dtype=torch.int64))
        assert_equal(batch, 60_000 + torch.tensor(starts)[:, None] + torch.arange(3))


def test_a_trillion_tokens_start_at_once():
    windows = Windows(np.broadcast_to(np.uint16(7), 10**12), 1024)
    assert len(windows) == 10**12 - 1023
    for shuffle in (False, True):
        for batches in (tt.iter_batches, tt.BatchLoader):
            assert next(iter(batches(windows, 8, shuffle=shuffle))).sum() == 7 * 8 * 1024


def test_data_shorter_than_a_window():
    for length in (4, 10**9):
        windows = Windows({"x": torch.arange(3), "name": list("abc")}, length, stride=10**30)
        tree_error(lambda: tt.BatchLoader(windows, 2), "the Windows has none")  # noqa: B023
    assert all_of(Shards([Windows(torch.arange(1), 3), Windows(torch.arange(3), 3)])).tolist() == [
        [0, 1, 2]
    ]
    assert all_of(Windows(torch.arange(1), 3)).shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"length": 0}, "length must be at least 1"),
        ({"length": 10**30}, "cannot be served"),
        ({"length": 2.0}, "length must be an integer"),
        ({"stride": 0}, "stride must be at least 1"),
        ({"groups": [1, 1, 2, 1]}, "not sorted: int 1 of row 0 comes back at row 3"),
        ({"groups": list(torch.tensor([1, 2, 1, 1]))}, "not sorted"),
        ({"groups": [1, 1, 2]}, "a label for each of the 4 rows"),
        ({"groups": "name"}, "a label for each of the 4 rows"),
        ({"groups": torch.zeros(4, 2)}, "a label for each of the 4 rows"),
        ({"groups": ["a", "a", None, None]}, "row 2 has no label"),
        ({"groups": torch.tensor([1, torch.nan, 2, 2])}, "row 1 has no label"),
        ({"groups": np.array([1, "NaT", 2, 2], "M8[D]")}, "row 1 has no label"),
        ({"groups": ["a", pd.NA, "b", "b"]}, "without gaps"),
        ({"groups": [[1], [1], [2], [2]]}, "such as integers or text"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises((TypeError, ValueError), match=f"^Windows: .*{cause}"):
        Windows(torch.arange(4), **{"length": 2, **options})


def test_windows_have_no_lengths_to_group_by():
    windows = Windows({"x": torch.arange(4), "ids": tt.Ragged.from_rows([[1], [2, 2]] * 2)}, 2)
    tree_error(lambda: tt.BatchLoader(windows, 2, group_by="x"), "differ in length", path=("x",))
    tree_error(
        lambda: tt.BatchLoader(windows, 2, group_by="ids"), "differ in length", path=("ids",)
    )
