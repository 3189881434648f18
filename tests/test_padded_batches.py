"""The loaders' `pad`, `group_by` and `indices`."""

import numpy as np
import pytest
import torch
from helpers import assert_equal, seeded, tree_error
from hypothesis import given
from hypothesis import strategies as st

import treetorch as tt

ROWS = [[1, 2, 3], [], [4], [5, 6]]


def object_array(rows):
    return np.fromiter((np.array(row, np.int64) for row in rows), object, len(rows))


HOLDERS = {
    "Ragged": tt.Ragged.from_rows,
    "NumPy Ragged": lambda rows: tt.to_numpy(tt.Ragged.from_rows(rows)),
    "jagged": lambda rows: tt.Ragged.from_rows(rows).to_nested(),
    "list": list,
    "Column": lambda rows: tt.Column(torch.tensor(row, dtype=torch.int64) for row in rows),
    "object array": object_array,
}
each_holder = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
fills = st.sampled_from(
    [-1, {"ids": 9}, tt.Pad(0, side="left"), tt.Pad(0, multiple_of=4), {"ids": tt.Pad(length=5)}]
)
row_lists = st.lists(st.lists(st.integers(1, 8), max_size=5), min_size=1, max_size=9).filter(any)


@each_holder
@given(row_lists, fills, st.integers(1, 5), st.sampled_from(["shuffle", "copy", None]))
def test_a_padded_batch_is_what_collate_makes_of_its_rows(hold, rows, pad, size, mode):
    data = {"ids": hold(rows), "row": torch.arange(len(rows)), "name": list(map(str, rows))}
    options = {"shuffle": mode == "shuffle", "copy": mode != "copy"}
    for batch in tt.iter_batches(data, size, pad=pad, **options):
        samples = [{"ids": torch.tensor(rows[row], dtype=torch.int64)} for row in batch["row"]]
        assert_equal(batch["ids"], tt.collate(samples, pad=pad)["ids"])
        assert batch["name"] == [str(rows[row]) for row in batch["row"]]


def test_only_what_pad_covers_becomes_dense():
    data = {name: tt.Ragged.from_rows(ROWS) for name in "abc"}
    [batch] = tt.BatchLoader(data, 4, pad={(): 0, "b": -100, "c": None})
    assert (batch["a"][2].tolist(), batch["b"][2].tolist()) == ([4, 0, 0], [4, -100, -100])
    assert type(batch["c"]) is tt.Ragged


def test_rows_of_more_dimensions():
    images = tt.Column([torch.ones(3, 2, 5), torch.ones(3, 4, 1), torch.ones(3, 1, 1)])
    data = {"image": images, "boxes": tt.Ragged.from_rows([torch.ones(n, 4) for n in (0, 2, 1)])}
    pad = {"image": tt.Pad(0, dim=(1, 2), multiple_of=4), "boxes": tt.Pad(0, dim=(0, 1), length=5)}
    shapes = [[x.shape for x in batch.values()] for batch in tt.iter_batches(data, 2, pad=pad)]
    assert shapes == [[(2, 3, 4, 8), (2, 5, 5)], [(1, 3, 4, 4), (1, 5, 5)]]


def test_a_declared_pad_widens_a_dense_array_too():
    [batch] = tt.iter_batches({"x": torch.ones(2, 3), "y": torch.ones(2)}, 2, pad=tt.Pad(length=4))
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[1, 1, 1, 0]] * 2, [1, 1])


def test_a_batch_of_empty_lists_has_the_dtype_of_the_others():
    batches = tt.iter_batches(tt.Column([[], [0.5]]), 1, pad=0)
    assert [batch.dtype for batch in batches] == [torch.float64] * 2


@each_holder
def test_what_cannot_be_padded_is_refused_at_the_call(hold):
    data = {"ids": hold(ROWS), "y": torch.arange(4)}
    for loader in (tt.iter_batches, tt.BatchLoader):
        for pad, words in [(0.5, "does not fit"), ({"ids": tt.Pad(length=2)}, "row 0 is too long")]:
            tree_error(lambda: loader(data, 2, pad=pad), words, path=("ids",))  # noqa: B023
        tree_error(lambda: loader(data, 2, pad={"idz": 0}), "matches nothing")  # noqa: B023


def test_a_gap_among_sequences_is_refused_at_the_call():
    data = {"ids": [[1], [2, 3], None], "y": torch.arange(3)}
    tree_error(lambda: tt.BatchLoader(data, 2, pad=0), "row 2", path=("ids",))
    assert tt.cat(tt.BatchLoader(data, 2, pad={(): 0, "ids": None}))["ids"] == data["ids"]


def test_padded_batches_go_to_the_device():
    batches = tt.iter_batches(tt.Ragged.from_rows(ROWS), 2, pad=0, device="meta")
    assert [(batch.is_meta, batch.shape) for batch in batches] == [(True, (2, 3)), (True, (2, 2))]


@each_holder
@pytest.mark.parametrize("pad", [0, tt.Pad(multiple_of=8), tt.Pad(length=30)], ids=str)
def test_max_tokens_counts_the_padding(hold, pad):
    rows = [[1] * n for n in torch.randint(1, 30, (200,), generator=seeded()).tolist()]
    data = {"text": {"ids": hold(rows)}, "row": torch.arange(200)}
    batches = list(tt.BatchLoader(data, pad=pad, group_by="text.ids", max_tokens=100, shuffle=True))
    assert 80 < max(batch["text"]["ids"].numel() for batch in batches) <= 100
    assert sorted(torch.cat([batch["row"] for batch in batches]).tolist()) == list(range(200))


def test_group_by_the_length_of_text_or_of_the_padded_dimension():
    batches = tt.BatchLoader({"text": ["a", "bbb", "c", "ddd"]}, 2, group_by="text")
    assert [batch["text"] for batch in batches] == [["bbb", "ddd"], ["a", "c"]]
    sounds = {"wave": tt.Column(torch.ones(2, n) for n in (1, 9, 1, 9))}
    batches = tt.BatchLoader(sounds, 2, group_by="wave", pad=tt.Pad(dim=1))
    assert [batch["wave"].shape for batch in batches] == [(2, 2, 9), (2, 2, 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "z"}, "group_by names 'z', which matches nothing"),
        ({"group_by": "ids"}, "names 2 fields"),
        ({"group_by": "y"}, "do not differ in length"),
        ({"group_by": "gaps"}, "row 1 has no length"),
        ({"group_by": [["a", "ids"]]}, "one name or path"),
        ({"group_by": []}, "each field once"),
        ({"group_by": ["a.ids", ("a", "ids")]}, "each field once"),
        ({"max_tokens": 9}, "max_tokens needs group_by"),
        ({"group_by": "a.ids", "max_tokens": 2}, "row 0 takes 3 tokens"),
        ({"group_by": "a.ids", "weights": [1] * 4}, "weights and group_by exclude each other"),
        ({"weights": [1, 1, -1, 1]}, "row 2 has -1"),
    ],
)
def test_bad_options(options, message):
    text = {"ids": tt.Ragged.from_rows(ROWS)}
    data = {"a": text, "b": text, "y": torch.ones(4, 2), "gaps": ["a", None, "b", "c"]}
    with pytest.raises((TypeError, ValueError), match=f"^BatchLoader: .*{message}"):
        tt.BatchLoader(data, 2, **options)


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_indices_give_the_rows_and_their_order(form):
    data = {"x": torch.arange(5), "name": list("abcde")}
    batches = tt.iter_batches(data, 2, indices=form([4, -5, 4]))
    assert (len(batches), [batch["name"] for batch in batches]) == (2, [["e", "a"], ["e"]])
    mask = form([True, False, True, True, False])
    assert [b["name"] for b in tt.iter_batches(data, 2, indices=mask, drop_last=True)] == [
        ["a", "c"]
    ]
    assert list(tt.iter_batches(data, 2, indices=[])) == []


def test_indices_are_read_and_checked_at_the_call():
    data, indices = torch.arange(5), torch.tensor([1, 2])
    batches = tt.iter_batches(data, 2, indices=indices)
    indices.zero_()
    assert next(batches).tolist() == [1, 2]
    tree_error(lambda: tt.iter_batches(data, 2, indices=[0, 5]), "5 is out of range")
    for options in ({"indices": 1}, {"indices": [0.5]}, {"indices": [[0]]}):
        with pytest.raises(TypeError, match=r"^iter_batches"):
            tt.iter_batches(data, 2, **options)
    for options in ({"shuffle": True}, {"copy": False}):
        with pytest.raises(ValueError, match="indices"):
            tt.iter_batches(data, 2, indices=[0], **options)
