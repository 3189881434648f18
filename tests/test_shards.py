"""`Shards` and `rebatch` give the batches of `cat`."""

import dataclasses
import itertools
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import seeded, tree_error
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from twins import without_kernels

import treetorch as tt
from treetorch._views import chained
from treetorch.data import Shards


@dataclasses.dataclass
class Part:
    row: torch.Tensor
    more: dict
    name: list
    split: str = "train"


def part_of(start, stop):
    rows = torch.arange(start, stop)
    lengths = torch.cat([rows.new_zeros(1), rows % 4])
    more = {
        "array": rows[:, None].expand(-1, 3).numpy().astype(np.uint16),
        "ids": tt.Ragged(rows.repeat_interleave(rows % 4), lengths.cumsum(0)),
        "column": tt.Column(torch.ones(n % 3) for n in range(start, stop)),
        "text": np.array([str(n) for n in range(start, stop)], "U3"),
        "none": None,
    }
    return Part(rows, more, [f"row {n}" for n in range(start, stop)])


def parts_of(sizes):
    return list(itertools.starmap(part_of, itertools.pairwise(np.cumsum([0, *sizes]).tolist())))


def assert_same(actual, expected):
    tt.tree.assert_close(actual, expected, rtol=0, atol=0)


sizes = st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any)
pads = st.sampled_from([None, 0, {"ids": tt.Pad(-1, side="left", multiple_of=2)}])


@given(sizes, st.integers(1, 12), st.booleans(), pads)
def test_the_batches_of_shards(sizes, batch_size, shuffle, pad):
    def batches(data):
        order = {"shuffle": True, "generator": seeded()} if shuffle else {}
        return [
            list(tt.iter_batches(data, batch_size, pad=pad, **order)),
            list(
                tt.BatchLoader(data, batch_size, pad=pad, shuffle=shuffle, seed=0, group_by="ids")
            ),
            list(DataLoader(tt.data.TreeDataset(data), batch_size, collate_fn=list)),
        ]

    parts = parts_of(sizes)
    assert_same(batches(Shards(iter(parts))), batches(tt.cat(parts)))


@given(st.data(), sizes)
def test_the_rows_of_shards(data, sizes):
    count, parts = sum(sizes), parts_of(sizes)
    position = st.integers(-count, count - 1)
    idx = data.draw(
        position
        | st.lists(position, max_size=9)
        | st.slices(count).filter(lambda s: (s.step or 1) > 0)
        | st.lists(st.booleans(), min_size=count, max_size=count).map(np.array)
    )
    shards = pickle.loads(pickle.dumps(Shards(parts)))
    assert tt.num_rows(shards) == len(shards) == count
    assert_same(tt.index(shards, idx), tt.index(tt.cat(parts), idx))
    assert_same(tt.data.TreeDataset(shards)[idx], tt.index(shards, idx))


def test_shards_are_not_copied_but_their_rows_are():
    parts = [torch.zeros(2), torch.zeros(2)]
    shards = Shards(parts)
    parts[1][0] = 7
    tt.index(shards, slice(2, 4)).zero_()
    assert tt.index(shards, 2) == 7


def test_dtypes_are_promoted_as_by_cat():
    parts = [torch.arange(2, dtype=torch.int32), torch.arange(2) + 2**40]
    assert_same(list(tt.iter_batches(Shards(parts), 2)), list(tt.cat(parts).split(2)))


def test_jagged_shards_stay_jagged():
    parts = [tt.Ragged.from_rows(rows).to_nested() for rows in ([[1], [2, 3]], [[4]])]
    assert [row.tolist() for row in tt.index(Shards(parts), [2, 1]).unbind()] == [[4], [2, 3]]


def test_sparse_shards():
    shards = Shards(part.to_sparse() for part in torch.eye(4).split(2))
    assert_same(tt.index(shards, [3, 0]).to_dense(), torch.eye(4)[[3, 0]])


def test_gradients_reach_each_shard():
    parts = [torch.ones(2, requires_grad=True) for _ in range(2)]
    for batch in tt.iter_batches(Shards(parts), 2, indices=[3, 0, 3]):
        batch.sum().backward()
    assert [part.grad.tolist() for part in parts] == [[1, 0], [0, 2]]


def test_shards_go_to_a_device():
    batches = tt.iter_batches(Shards([torch.ones(3, 2)] * 2), 4, device="meta")
    assert [(batch.is_meta, len(batch)) for batch in batches] == [(True, 4), (True, 2)]


X = torch.ones(2, 3)
MISFITS = [
    ({"x": X, "k": 1, "extra": X}, ()),
    ({"x": [X], "k": 1}, ("x",)),
    ({"x": X[:, :2], "k": 1}, ("x",)),
    ({"x": X.numpy(), "k": 1}, ("x",)),
    ({"x": tt.Ragged.from_rows(X), "k": 1}, ("x",)),
    ({"x": X, "k": 2}, ("k",)),
    ({"x": X[0, 0], "k": 1}, ("x",)),
]


@pytest.mark.parametrize(("other", "path"), MISFITS)
def test_trees_of_another_structure(other, path):
    trees = [{"x": X, "k": 1}] * 9 + [other]
    tree_error(lambda: Shards(trees), "Shards: ", "input 9", path=path)
    for size in (1, 5, 99):
        tree_error(lambda: list(tt.rebatch(trees, size)), "rebatch: ", "input 9", path=path)  # noqa: B023


def test_what_shards_do_not_serve():
    shards = Shards([X, X])
    for call in (
        lambda: tt.to(shards, "cpu"),
        lambda: tt.cat([shards]),
        lambda: tt.split(shards, 1),
    ):
        tree_error(call, "Shards is no tree")
    tree_error(lambda: tt.iter_batches({"x": shards}, 1), "by itself", path=("x",))
    tree_error(lambda: tt.index(shards, (0, 0)), "whole rows")
    tree_error(lambda: tt.index(shards, [4]), "out of range")
    tree_error(lambda: Shards([{"x": X, "y": X}, {"x": X, "y": X[:1]}]), "input 1", path=("y",))
    for options in ({"dim": 1}, {"copy": False}):
        with pytest.raises(ValueError, match="Shards"):
            tt.iter_batches(shards, 1, **options)
    for trees in ([], {"x": X}):
        with pytest.raises((TypeError, ValueError), match=r"^Shards"):
            Shards(trees)


@pytest.mark.parametrize(
    "change",
    [
        torch.Tensor.share_memory_,
        torch.Tensor.requires_grad_,
        lambda x: x.resize_(1),
        lambda x: x.resize_(100_000),
        lambda x: x.set_(torch.zeros(4)),
    ],
)
def test_shards_are_views_whatever_becomes_of_the_tensors(change):
    parts = [torch.zeros(4), torch.ones(4)]
    shards, view = Shards(parts), parts[1].detach()
    assert tt.index(shards, [7]) == 1
    change(parts[1])
    view.fill_(2)
    for _ in range(2):
        assert_same(tt.index(shards, [7, 0]), torch.tensor([2.0, 0]))


@given(sizes, st.integers(1, 12), st.booleans(), pads)
def test_rebatch_cuts_the_stream_in_order(sizes, batch_size, drop_last, pad):
    parts, options = parts_of(sizes), {"drop_last": drop_last, "pad": pad}
    expected = list(tt.iter_batches(tt.cat(parts), batch_size, **options))
    assert_same(list(tt.rebatch(iter(parts), batch_size, **options)), expected)


@given(
    st.lists(st.integers(0, 30), max_size=20), st.integers(1, 9), st.integers(0, 30), st.booleans()
)
def test_a_shuffle_buffer_gives_each_row_once_and_holds_few(sizes, batch_size, more, drop_last):
    buffer, batches, read = batch_size + more, [], 0

    def stream():
        nonlocal read
        for part in parts_of(sizes):
            assert read - len(batches) * batch_size <= buffer
            read += len(part.row)
            yield part

    options = {"shuffle_buffer": buffer, "generator": seeded(), "drop_last": drop_last}
    for batch in tt.rebatch(stream(), batch_size, **options):
        batches.append(batch)
        assert_same(batch, tt.index(part_of(0, sum(sizes)), batch.row))
    whole, rest = divmod(sum(sizes), batch_size)
    expected = [batch_size] * whole + [rest] * (rest > 0 and not drop_last)
    assert [len(batch.row) for batch in batches] == expected
    assert len({row for batch in batches for row in batch.row.tolist()}) == sum(expected)


def test_a_shuffle_buffer_mixes_the_inputs_as_the_generator_says():
    def rows(seed):
        stream = torch.arange(4000).split(10)
        return tt.cat(tt.rebatch(stream, 50, shuffle_buffer=1000, generator=seeded(seed)))

    assert rows(0).tolist() == rows(0).tolist() != rows(1).tolist()
    assert rows(0).diff().abs().median() > 200


def test_rebatch_is_lazy_and_lets_go_of_its_inputs():
    made = []

    def endless():
        while True:
            assert all(reference() is None for reference in made)
            yield note(torch.ones(7))

    def note(tensor):
        made.append(weakref.ref(tensor))
        return tensor

    batches = tt.rebatch(endless(), 3)
    assert not made
    assert len(list(itertools.islice(batches, 7))) == 7 and len(made) == 3


@pytest.mark.parametrize("buffer", [None, 8])
def test_a_stream_may_reuse_its_memory(buffer):
    def stream():
        reused = {"x": torch.zeros(3), "name": [""] * 3}
        for number in range(5):
            reused["x"].fill_(number)
            reused["name"][:] = [str(number)] * 3
            yield reused

    joined = tt.cat(tt.rebatch(stream(), 4, shuffle_buffer=buffer))
    assert joined["x"].tolist() == list(map(int, joined["name"]))
    assert sorted(joined["name"]) == sorted("01234" * 3)


def test_rebatch_pads_arrays_of_different_widths():
    parts = [{"ids": torch.full((3, width), width)} for width in (1, 3, 2)]
    found = [batch["ids"].tolist() for batch in tt.rebatch(parts, 2, pad=tt.Pad(0, side="left"))]
    assert found == [[[1], [1]], [[0, 0, 1], [3] * 3], [[3] * 3] * 2, [[2, 2]] * 2, [[2, 2]]]


def test_rebatch_of_text_alone():
    batches = tt.rebatch([{"text": list(text)} for text in ("ab", "", "cde", "f")], 2)
    assert [batch["text"] for batch in batches] == [["a", "b"], ["c", "d"], ["e", "f"]]


def test_the_options_of_rebatch_are_checked_at_the_call():
    for options in ({"shuffle_buffer": 1}, {"generator": seeded()}, {"pad": "zero"}):
        with pytest.raises((TypeError, ValueError), match=f"^rebatch: .*{next(iter(options))}"):
            tt.rebatch([X], 2, **options)
    with pytest.raises(TypeError, match=r"^rebatch"):
        tt.rebatch({"x": X}, 2)


def test_an_error_of_the_stream_passes_unchanged():
    with pytest.raises(ZeroDivisionError):
        list(tt.rebatch((torch.ones(1 // n) for n in (1, 0)), 2))


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_without_the_kernels_a_batch_is_taken_shard_by_shard(make):
    def tree_of(rows):
        return {"x": make(list(rows)), "ids": tt.Ragged.from_rows([make([n] * 2) for n in rows])}

    shards = tt.data.Shards([tree_of(range(first, first + 100)) for first in (0, 100, 200)])
    rows = [299, *range(60), 250, 7]
    with without_kernels(), mock.patch.object(chained, "gather", wraps=chained.gather) as gather:
        tt.tree.assert_close(tt.index(shards, rows), tree_of(rows))
    # For each of three arrays, one in each of two shards, and one to put the rows in order.
    assert gather.call_count == 3 * (2 + 1)
