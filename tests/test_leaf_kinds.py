"""Every kind of leaf in every row verb, loader and form of index, against Python's lists."""

from unittest import mock

import numpy as np
import pytest
import torch
from helpers import seeded, tree_error
from leaves import KINDS, in_python, ragged, sequences, sort_of
from torch.utils.data import DataLoader

import treetorch as tt
from treetorch._arrays import segments

IDS = list(range(1, 8))
ARE_ODD = [n % 2 == 0 for n in range(7)]

# Each form of index, with the positions that it stands for.
INDICES = {
    "slice": (slice(1, 5), [1, 2, 3, 4]),
    "slice from the end": (slice(-2, None), [5, 6]),
    "slice with a step": (slice(None, None, 3), [0, 3, 6]),
    "empty slice": (slice(5, 2), []),
    "slice in a tuple": ((slice(2),), [0, 1]),
    "list": ([6, 0, 0, -3], [6, 0, 0, 4]),
    "empty list": ([], []),
    "list of NumPy integers": ([np.uint16(4), np.uint16(1)], [4, 1]),
    "range": (range(5, 0, -2), [5, 3, 1]),
    "tensor": (torch.tensor([4, -1, 4]), [4, 6, 4]),
    "int32": (torch.tensor([3], dtype=torch.int32), [3]),
    "NumPy": (np.array([2, -7]), [2, 0]),
    "uint64": (np.array([5, 1], np.uint64), [5, 1]),
    "mask": (torch.tensor(ARE_ODD), [0, 2, 4, 6]),
    "NumPy mask": (np.array(ARE_ODD), [0, 2, 4, 6]),
    "list of bools": (ARE_ODD, [0, 2, 4, 6]),
    "mask of nothing": (torch.zeros(7, dtype=torch.bool), []),
}
INTEGERS = [4, -3, np.int16(4), torch.tensor(4), np.array(4)]
BEYOND = [7, -8, [0, 7], torch.tensor([-8]), np.array([2**64 - 1], "u8"), [2**70], 2**64, [True]]

pytestmark = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def tree_of(kind, ids=IDS):
    """The leaves that come after it must not be affected by what it does with an index."""
    numbers = torch.tensor(ids, dtype=torch.int64)
    return {"id": numbers, "leaf": kind.make(ids), "after": numbers.numpy().copy(), "unit": "m"}


def pieces_of(kind):
    return [tree_of(kind, ids) for ids in (IDS[:2], IDS[2:3], [], IDS[3:])]


def restored(view):
    """As from a pickle, which some tensors do not survive."""
    again = object.__new__(type(view))
    again.__setstate__(view.__getstate__())
    return again


def stores_of(kind):
    """The rows of `IDS`: in a tree, in `Shards`, and in views that rearrange them."""
    shards = tt.data.Shards(pieces_of(kind))
    subset = tt.data.Subset(tree_of(kind, [8, *IDS[::-1]]), list(range(7, 0, -1)))
    views = [tt.data.Subset(shards, slice(2)), tree_of(kind, IDS[2:3]), tree_of(kind, [])]
    nested = tt.data.Shards([*views, tt.data.Subset(subset, [3, 4, 5, 6])])
    return [tree_of(kind), shards, restored(shards), subset, restored(nested)]


def check(kind, found, ids):
    expected = tree_of(kind, ids)
    assert (found["id"].tolist(), found["after"].tolist(), found["unit"]) == (ids, ids, "m")
    assert in_python(found["leaf"]) == in_python(expected["leaf"])
    assert sort_of(found["leaf"]) == sort_of(expected["leaf"])


def check_row(kind, found, number):
    assert (found["id"].tolist(), found["after"].tolist(), found["unit"]) == (number, number, "m")
    assert in_python(found["leaf"]) == in_python(kind.make([number]))[0]


def check_epoch(kind, batches, ids=IDS):
    batches = list(batches)
    assert [len(batch["id"]) for batch in batches] == [3, 3, 1]
    assert sorted(n for batch in batches for n in batch["id"].tolist()) == sorted(ids)
    for batch in batches:
        check(kind, batch, batch["id"].tolist())
    return [n for batch in batches for n in batch["id"].tolist()]


def test_index(kind):
    for data in stores_of(kind):
        assert tt.num_rows(data) == 7
        for read in (lambda idx: tt.index(data, idx), tt.data.TreeDataset(data).__getitem__):  # noqa: B023
            for idx, positions in INDICES.values():
                check(kind, read(idx), [IDS[n] for n in positions])
            for idx in INTEGERS:
                check_row(kind, read(idx), IDS[4])


def test_an_index_beyond_the_rows(kind):
    alone = tt.Column(kind.make(IDS)) if isinstance(kind.make(IDS), list) else kind.make(IDS)
    for idx in BEYOND:
        for data in (alone, tt.data.Shards([alone])):
            assert isinstance(tree_error(lambda: tt.index(data, idx)), IndexError), idx  # noqa: B023
        if kind.is_writable:
            value = "x" if "text" in kind.name else 0
            assert isinstance(tree_error(lambda: tt.assign_(alone, idx, value)), IndexError), idx  # noqa: B023


def test_split_and_join(kind):
    parts = tt.split(tree_of(kind), [2, 0, 5])
    for part, ids in zip(parts, (IDS[:2], [], IDS[2:]), strict=True):
        check(kind, part, ids)
    check(kind, tt.cat(pieces_of(kind)), IDS)
    check(kind, tt.distributed.all_gather(tree_of(kind)), IDS)
    for sample, number in zip(tt.uncollate(tree_of(kind)), IDS, strict=True):
        check_row(kind, sample, number)


def test_loaders(kind):
    shuffled = [IDS[n] for n in torch.randperm(7, generator=seeded())]
    computed = check_epoch(
        kind, tt.iter_batches(stores_of(kind)[-1], 3, shuffle=True, generator=seeded())
    )
    assert computed not in (shuffled, IDS)
    for data, order in zip(stores_of(kind), [shuffled] * 3 + [computed] * 2, strict=True):
        assert check_epoch(kind, tt.iter_batches(data, 3)) == IDS
        batches = tt.iter_batches(data, 3, shuffle=True, generator=seeded())
        assert check_epoch(kind, batches) == order
        assert check_epoch(kind, tt.iter_batches(data, 3, indices=range(6, -1, -1))) == IDS[::-1]
        assert check_epoch(kind, tt.iter_batches(data, 3, device="cpu")) == IDS
        loader = tt.BatchLoader(data, 3, shuffle=True, seed=1)
        batches = list(loader)
        assert check_epoch(kind, batches) != IDS
        check(kind, loader.collect(batches), IDS)
    assert check_epoch(kind, tt.iter_batches(tree_of(kind), 3, copy=False)) == IDS
    assert check_epoch(kind, tt.rebatch(pieces_of(kind), 3)) == IDS
    assert check_epoch(kind, tt.rebatch(pieces_of(kind), 3, shuffle_buffer=4)) != IDS


def test_a_dataloader_gives_what_the_samples_would(kind):
    def touched(samples):
        assert len(samples) == len(samples[:])
        return tt.collate(samples, ragged=True)

    for data in stores_of(kind):
        dataset = tt.data.TreeDataset(data)
        [samples] = DataLoader(dataset, 7, collate_fn=list)
        for sample, number in zip(samples, IDS, strict=True):
            check_row(kind, sample, number)
        is_listed = kind.name in ("numpy objects", "list of lists", "column of tensors")
        for collate_fn in [touched] if is_listed else [touched, tt.collate]:
            [batch] = DataLoader(dataset, 7, collate_fn=collate_fn)
            assert in_python(batch["leaf"]) == in_python(kind.make(IDS))
        assert tt.num_rows(tt.collate(dataset.__getitems__([]), ragged=is_listed)) == 0


def test_padding_and_grouping(kind):
    for data in stores_of(kind):
        if not kind.has_sequences:
            check_epoch(kind, tt.iter_batches(data, 3, pad=-1 if kind.name != "uint16" else 0))
            continue
        grouped = tt.BatchLoader(data, 3, pad=tt.Pad(-1, side="left"), group_by="leaf")
        streamed = tt.rebatch(pieces_of(kind), 3, pad=tt.Pad(-1, side="left"))
        assert [batch["leaf"].shape[1] for batch in grouped] == [2, 1, 0]
        for batch in (*grouped, *streamed):
            rows = sequences(batch["id"].tolist())
            padded = [[-1] * (max(map(len, rows)) - len(row)) + row for row in rows]
            assert batch["leaf"].tolist() == padded and batch["leaf"].dtype == torch.int64


def test_a_mask_reads_only_the_rows_of_its_batch(kind):
    if kind.has_sequences:
        batches = tt.iter_batches(tree_of(kind), 3, pad={"leaf": tt.Pad(-1, mask="seen")})
        with mock.patch.object(segments, "gather_spans", wraps=segments.gather_spans) as copy:
            assert next(batches)["seen"].sum(1).tolist() == [1, 2, 0]
        assert all(len(call.args[1]) <= 3 for call in copy.call_args_list)


def test_windows(kind):
    spans = [IDS[start : start + 3] for start in (0, 2, 4)]
    for data in stores_of(kind):
        windows = tt.data.Windows(data, 3, stride=2)
        for batch in (tt.index(windows, slice(None)), *tt.iter_batches(restored(windows), 3)):
            assert (batch["id"].tolist(), batch["after"].tolist()) == (spans, spans)
            assert in_python(batch["leaf"]) == [in_python(kind.make(ids)) for ids in spans]
        if kind.has_sequences:
            [batch] = tt.iter_batches(windows, 3, pad={"leaf": tt.Pad(-1, mask="seen")})
            rows = [[row + [-1] * (2 - len(row)) for row in sequences(ids)] for ids in spans]
            assert batch["leaf"].tolist() == rows
            assert batch["seen"].tolist() == (batch["leaf"] > 0).tolist()


def test_packs(kind):
    is_tokens = "agged" in kind.name
    for data in stores_of(kind) if is_tokens else [{**tree_of(kind), "ids": ragged(IDS)}]:
        batch = tt.index(tt.data.Packs(data, 3), slice(None)).data
        pieces = [[2, 1], [5, 4], [7]]
        assert in_python(batch["id"]) == in_python(batch["after"]) == pieces
        tokens = batch["leaf" if is_tokens else "ids"]
        assert tokens.tolist() == [[2, 2, 1], [5, 5, 4], [7, 0, 0]] and batch["unit"] == "m"
        if not is_tokens:
            assert in_python(batch["leaf"]) == [in_python(kind.make(ids)) for ids in pieces]


def test_assign(kind):
    if not kind.is_writable:
        tree = tree_of(kind)
        tree_error(lambda: tt.assign_(tree, [0], tree_of(kind, [4])), "cannot write")
        check(kind, tree, IDS)
        return
    for idx, positions in INDICES.values():
        tree = tree_of(kind)
        # Rows whose numbers differ by 30 are equally long.
        tt.assign_(tree, idx, tree_of(kind, [IDS[n] + 30 for n in positions]))
        check(kind, tree, [number + 30 * (n in positions) for n, number in enumerate(IDS)])
    for idx in INTEGERS:
        tree = tree_of(kind)
        tt.assign_(tree, idx, tt.index(tree_of(kind, [35]), 0))
        check(kind, tree, [1, 2, 3, 4, 35, 6, 7])


def test_a_copy_owns_its_memory(kind):
    def overwrite(value):
        array = value.values if isinstance(value, tt.Ragged) else value
        if isinstance(array, torch.Tensor):
            (array.values() if array.is_nested else array).mul_(0)
        elif isinstance(array, np.ndarray) and array.dtype != object:
            array[...] = np.zeros((), array.dtype)
        elif isinstance(array, list | np.ndarray):
            for entry in array:
                overwrite(entry)
            array[:] = None if isinstance(array, np.ndarray) else [None] * len(array)

    tree, *views = stores_of(kind)
    taken = [tt.index(view, idx) for view in views for idx in (4, slice(None), slice(3, 5))]
    taken += [tt.index(tree, [4]), tt.index(tt.data.Windows(tree, 2), slice(None))]
    for copy in (*taken, *tt.iter_batches(tree, 7), *tt.rebatch([tree], 7), tt.cat([tree])):
        overwrite(copy["leaf"])
    for data in (tree, *views):
        check(kind, tt.index(data, slice(None)), IDS)
