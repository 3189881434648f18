"""No input makes a kernel touch memory outside an array. `make memcheck` runs this sanitized."""

import functools
import gc
import operator
import sys
import threading

import leaks
import numpy as np
import pytest
import torch
from helpers import assert_equal, needs_kernels
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from twins import outcome_of, ran, watching

import treetorch as tt
from treetorch._arrays import kernels
from treetorch._arrays.kernels import ShardTable

pytestmark = [needs_kernels, pytest.mark.usefixtures("each_way_to_read_a_tensor")]

EXTREMES = [4, -5, 2**31, 2**61, 2**62, 2**63 - 1, -(2**63)]
integers = st.sampled_from(EXTREMES) | st.integers(-6, 6)


@pytest.mark.parametrize("bad", [*EXTREMES, 2**63, 2**70])
@pytest.mark.parametrize("make", [torch.zeros, np.zeros])
def test_an_index_out_of_range(bad, make):
    data = make((4, 2))
    vectors = [torch.tensor([0, bad]), np.array([0, bad])] if bad < 2**63 else []
    for idx in (bad, [0, bad], range(0, 2 * bad, bad), *vectors):
        assert not kernels.write([[data, 1.0]], idx)
        assert list(kernels.gather([data], idx)[1]) == [0]
    assert not data.any()


@given(st.sampled_from([torch.arange(4), [0, 1, 2, 3], range(4)]), integers, integers, integers)
@example(torch.arange(4), 4, 1, 3)
@example([0, 1, 2, 3], -1, 0, 2**63 - 1)
@example(range(4), 4, 2, 6)
def test_any_window_on_the_positions(idx, total, start, stop):
    is_valid = (total == 4 or total < 0) and 0 <= start <= min(stop, 4)
    [[rows]] = kernels.gather_batches(
        [torch.arange(4)], idx, total, [start, stop], lambda *_: None, lambda _, x: x, None
    )
    assert not is_valid if rows is None else rows.tolist() == [0, 1, 2, 3][start:stop]


@given(integers, integers, integers)
@example(1, 2**62, 2)
def test_any_slice(start, stop, step):
    data, expected = np.zeros(4), np.zeros(4)
    is_valid = step > 0 and len(range(4)[start:stop:step]) > 0
    assert kernels.write([[data, 1.0]], slice(start, stop, step)) == is_valid
    if is_valid:
        expected[start:stop:step] = 1
    assert data.tolist() == expected.tolist()


@pytest.mark.parametrize("width", [-1, 0, 1])
def test_padding_to_less_than_the_longest(width):
    for samples in ([[1], [2, 3]], [torch.ones(1), torch.ones(2)]):
        assert kernels.measure(samples).padded(width, 0, True) is None


@given(st.lists(integers, min_size=4, max_size=4), st.booleans())
def test_offsets_that_were_overwritten(offsets, is_padded):
    ragged = tt.Ragged(torch.arange(4), [0, 1, 2, 4])
    ragged.offsets[:] = torch.tensor(offsets)
    pair, padding = (ragged.values, ragged.offsets), (bytes(8), 1, -1, False)
    taken = kernels.gather_segments(pair, [0, 1, 2], padding if is_padded else None)
    assert (taken is not None) == (0 <= offsets[0] <= offsets[1] <= offsets[2] <= offsets[3] <= 4)


@given(st.lists(st.tuples(integers, integers), min_size=1, max_size=3))
def test_any_cuts(cuts):
    assume(all(-(2**63) <= bound < 2**63 for cut in cuts for bound in cut))
    pair, rows = (torch.arange(5), torch.tensor([0, 1, 5])), [[1, 2, 3, 4], [0]]
    taken = kernels.gather_segments(pair, [1, 0], None, np.array(cuts))
    assert (taken is None) == (len(cuts) == 3)
    expected = [x for row, cut in zip(rows, cuts * 2, strict=False) for x in row[slice(*cut)]]
    assert taken is None or taken[0].tolist() == expected


near = st.integers(-1, 5) | st.sampled_from([-(2**63), 2**63 - 1])


@settings(max_examples=400)
@given(st.lists(st.tuples(near, near), min_size=2, max_size=2), st.lists(near, max_size=3), near)
@example([(1, 3), (0, 1)], [2], 3)
@example([(1, 3), (0, 1)], [1, 0, 1], 2)
def test_any_pieces_of_packs(cuts, counts, length):
    pair, rows = (torch.arange(5) + 1, torch.tensor([0, 1, 5])), [[2, 3, 4, 5], [1]]
    arguments = np.array(cuts), np.array(counts, np.int64)
    packs = kernels.gather_segments(pair, [1, 0], (bytes(8), 1, length, False), *arguments)
    numbered = kernels.number_pieces(*arguments, length)
    if packs is not None and counts:
        pieces = [row[slice(*cut)] for row, cut in zip(rows, cuts, strict=True)][: sum(counts)]
        assert packs[packs > 0].tolist() == [token for piece in pieces for token in piece]
        assert torch.equal(numbered[1] > 0, packs > 0)
    assert numbered is None or numbered[0].shape == (len(counts), length)


@given(st.lists(near, max_size=5), st.lists(near, max_size=5))
def test_a_search_stays_within_any_starts(places, starts):
    runs = kernels.runs_of(np.array(places, np.int64), np.array(starts, np.int64))
    assert len(runs) == len(places) and all(0 <= run < max(len(starts), 1) for run in runs)


@given(integers, integers, st.integers(0, 9))
@example(1, -1, 8)
@example(4, -1, 8)
@example(1, 5, 8)
def test_any_padding_of_segments(multiple, width, fill_bytes):
    pair = (torch.arange(3) + 1, torch.tensor([0, 1, 3]))
    padding = (bytes(fill_bytes), multiple, width, True)
    if not 2**20 < max(multiple, width) < 2**40:  # that much memory would be granted
        batch = kernels.gather_segments(pair, [1, 0], padding)
        wanted = width if width >= 0 else 2 + -2 % max(multiple, 1)
        assert (batch is not None) == (
            fill_bytes == 8 and 0 < multiple < 2**63 - 2 and 2 <= wanted < 2**40
        )
        assert batch is None or batch.tolist() == [[0] * (wanted - 2) + r for r in ([2, 3], [0, 1])]


@given(st.lists(integers, max_size=4), integers)
@example([0, 2, 4], 0)
@example([0, 2, 4], 3)
def test_any_bounds_of_shards(bounds, row):
    pair = (torch.ones(2), torch.arange(3))
    arrays, ragged = (ShardTable(x, [x] * 2, np.array([0, 2, 4]), True) for x in (pair[:1], pair))
    arrays.bounds = ragged.bounds = np.array(bounds, np.int64)
    [rows, _], declined = kernels.gather([arrays, ragged], [row])
    assert 1 in declined and (0 in declined or rows.tolist() == [1])
    taken = kernels.gather_segments(ragged, [row], None)
    assert taken is None or taken[0].tolist() == [1]
    if bounds == [0, 2, 4] and -4 <= row < 4:
        assert 0 not in declined and taken is not None


def test_sizes_whose_product_overflows():
    endless = np.broadcast_to(np.zeros(1, np.int8), (2**62,))
    huge = torch.zeros(1).expand(2**62)
    for first in (np.zeros(1, np.int8), endless):
        assert kernels.join([[first, endless, endless, endless]], False)[1]
    assert kernels.join([[torch.zeros(1), huge, huge, huge]], False)[1]
    assert kernels.join([[torch.empty(2**62, 0)] * 4], False)[1]
    assert kernels.join([[torch.empty(2**62, 0)] * 4], True)[1]
    with pytest.raises(tt.TreeError):
        tt.cat([torch.zeros(1), huge])
    with pytest.raises(tt.TreeError):
        tt.collate([torch.zeros(1), huge], pad=0)
    assert not kernels.write([[huge, 1.0]], 0)
    pair = (endless, np.array([0, 2**62]))
    for padding in (None, (bytes(1), 1, -1, False)):
        assert kernels.gather_segments(pair, [0] * 4, padding) is None


@pytest.mark.parametrize("offset", [0, 2])
def test_a_tensor_whose_storage_was_freed(offset):
    tensor = torch.ones(6)[offset:]
    tensor.untyped_storage().resize_(0)
    declines = [
        kernels.gather([tensor], [0])[1],
        kernels.join([[tensor]], True)[1],
        kernels.measure([tensor]) is None,
        not kernels.write([[tensor, 1.0]], 0),
    ]
    assert all(declines)


@pytest.mark.parametrize("size", [0, 4, 4000])
def test_a_shard_whose_storage_changes_after_it_was_located(size):
    part = torch.ones(8)
    sharded = ShardTable((part[:0],), [(part,)], np.array([0, 8]), True)
    assert not kernels.gather([sharded], [7])[1]
    part.untyped_storage().resize_(size)
    assert kernels.gather([sharded], [7])[1]
    for _ in range(2):
        assert bool(kernels.gather([sharded], [7])[1]) == (size < 32)


def test_no_method_of_a_number_is_called():
    class Shrinking(float):
        def __float__(self):
            row.clear()
            return 1.0

    row = [0.5, Shrinking(), *[0.5] * 100]
    assert kernels.collate([row])[1] and kernels.measure([row]) is None
    assert len(row) == 102


CHANGES = {
    "grows": lambda x: x.resize_(1000) if torch.is_tensor(x) else x.extend([1.0] * 1000),
    "shrinks": lambda x: x.set_() if torch.is_tensor(x) else x.clear(),
    "changes type": lambda x: x.resize_(2, 1) if torch.is_tensor(x) else x.__setitem__(0, [1.0]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("make", [torch.tensor, list])
def test_a_sequence_that_changes_after_it_was_measured(change, make):
    samples = [make([1.0]), make([2.0, 3.0])]
    sequences = kernels.measure(samples)
    CHANGES[change](samples[1])
    samples.clear()
    assert sequences.padded(2, 0, False) is None


@pytest.mark.parametrize("change", CHANGES)
def test_samples_that_change_while_their_memory_is_allocated(change):
    for samples in ([torch.ones(2), torch.ones(2)], [1.0, 2.0]):

        def allocate(shape, dtype):
            CHANGES[change](samples[1] if dtype == torch.float32 else samples)  # noqa: B023
            return torch.empty(shape, dtype=dtype)

        assert kernels.collate([samples], allocate)[1] == [0]


def test_a_slice_that_replaces_the_target():
    class Bound:
        def __index__(self):
            target.set_(torch.zeros(1))
            return 1000

    target = torch.zeros(1000)
    assert not kernels.write([[target, 1.0]], slice(Bound()))


def every_verb(pieces):
    """All values stay 1, whichever memory is read."""
    return [
        lambda: tt.cat(pieces),
        lambda: tt.stack(pieces),
        lambda: tt.collate(pieces, pad=1),
        lambda: tt.index(pieces, [40, 3]),
        lambda: next(tt.iter_batches(pieces, 9, shuffle=True)),
        lambda: tt.assign_(pieces, [40, 3], [piece[:2] for piece in pieces]),
        lambda: tt.index(tt.data.Shards(pieces), [140, 3]),
        lambda: tt.Ragged(pieces[0], [0, 9, 64])[[1, 0]],
        lambda: tt.Ragged(pieces[0], [0, 9, 64]).padded(1),
        lambda: (
            tt.index(tt.data.Packs(tt.Ragged(pieces[0], [0, 9, 64]), 16, fit="cut"), [3, 0]).data
        ),
    ]


def test_a_collector_that_replaces_the_memory_of_the_inputs():
    pieces = [torch.ones(64, 4) for _ in range(3)]

    loader = tt.BatchLoader(pieces[0], 32, shuffle=True)

    def replace(_phase, _info):
        for piece in pieces:
            piece.data = torch.ones(64, 4)
            torch.zeros(64, 4)  # likely where the old memory was

    thresholds = gc.get_threshold()
    gc.callbacks.append(replace)
    try:
        with watching() as outcomes:
            for threshold in range(1, 8):
                gc.set_threshold(threshold)
                for call in (*every_verb(pieces), lambda: list(loader)):
                    assert all(leaf.eq(1).all() for leaf in tt.tree.leaves(call()))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(replace)
    assert all(any(ran) for name, ran in outcomes.items() if name not in ("advise", "matrix"))
    assert gc.isenabled()


def test_a_thread_that_changes_the_index_and_the_lists():
    data, idx, row = torch.ones(64, 4), np.zeros(256, np.int64), [1] * 50
    stop, interval = threading.Event(), sys.getswitchinterval()

    def meddle():
        while not stop.is_set():
            for position, length in ((2**40, 0), (63, 300), (0, 50)):
                idx[:], row[:] = position, [1] * length

    thread, served = threading.Thread(target=meddle), set()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        for _ in range(2000):
            is_written = kernels.write([[data, 1.0]], idx)
            [rows], declined = kernels.gather([data], idx)
            assert declined or rows.eq(1).all()
            batch = kernels.measure([[1], row]).padded(300, 1, False)
            assert batch is None or batch.eq(1).all()
            outcomes = {"write": is_written, "gather": not declined, "pad": batch is not None}
            served |= {name for name, has_run in outcomes.items() if has_run}
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert served == {"write", "gather", "pad"}


def test_lists_without_end():
    itself = []
    itself.append(itself)
    vast = [0] * 1000
    for _ in range(5):
        vast = [vast] * 1000
    for sample in (itself, vast):
        assert kernels.measure([sample]) is None
        assert "TreeError" in outcome_of(lambda: tt.collate([sample], pad=0))  # noqa: B023


def test_a_batch_outlives_its_data_and_its_epoch():
    data = torch.arange(1000)
    batch = next(tt.iter_batches(data, 3))
    data.set_()
    gc.collect()
    assert_equal(batch, torch.arange(3))
    assert ran("gather", lambda: tt.index(batch, 1)) == [True]


@pytest.mark.slow
def test_calls_leak_no_reference():
    assert leaks.references_gained(2000) == 0


def frees_the_gil(kernel, *arguments):
    """No Python code runs between the two counts, so only the kernel can let the thread in."""
    ticks, stop, interval = [], threading.Event(), sys.getswitchinterval()

    def tick():
        while not stop.is_set():
            ticks.append(None)

    call = functools.partial(getattr(kernels._compiled, kernel), *arguments)
    steps = [ticks.__len__, functools.partial(sum, range(200_000)), call, ticks.__len__]
    sys.setswitchinterval(1e-5)
    (thread := threading.Thread(target=tick)).start()
    try:
        tries = [list(map(operator.methodcaller("__call__"), steps)) for _ in range(20)]
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        thread.join()
    result = tries[0][2]
    assert result is not None and result is not False
    assert kernel not in ("gather", "join") or not result[1]
    return any(after > before for before, _, _, after in tries)


def copies_of(array):
    """A call of each kernel that copies rows. That which pads samples calls torch in any case."""
    pair, rows, cuts = (array, np.arange(9)), list(range(8)), np.array([[0, 1]])
    shards = ShardTable((np.array(array[:0]),), [(array,)], np.array([0, len(array)]), True)
    fill = (b"0", 1, 1, False)
    return [
        ("gather", [array], rows, 8),
        ("gather", [shards], rows, 8),
        ("gather_segments", pair, rows, None, None, None),
        ("gather_segments", pair, rows, fill, None, None),
        ("gather_segments", pair, rows, fill, cuts, np.ones(8, np.int64)),
        ("join", [[array[:4], array[4:]]], False, False, None),
        ("write", [[array, 1]], rows),
    ]


def test_the_gil_is_freed_for_large_and_for_mapped_rows_alone(tmp_path, each_way_to_read_a_tensor):
    small, large = np.ones((8, 64), np.uint8), np.ones((8, 2**13), np.uint8)
    mapped = np.memmap(tmp_path / "rows", np.uint8, "w+", shape=small.shape)
    for array in (small, large, mapped):
        assert [frees_the_gil(*call) for call in copies_of(array)] == [array is not small] * 7
    for size in (2**23, 2**24):  # a tensor does not say whether it is mapped
        # Without the keys, torch itself frees the GIL to say whether a tensor is negated.
        is_freed = size == 2**24 or each_way_to_read_a_tensor in ("dlpack", "neither")
        assert frees_the_gil("gather", [torch.zeros(size).byte()], [0], -1) == is_freed


def test_a_thread_that_drops_the_inputs_while_they_are_copied():
    pieces, stop = [np.ones(2**12) for _ in range(8)], threading.Event()

    def meddle():
        while not stop.wait(1e-5):
            pieces[:] = [np.ones(2**12) for _ in range(8)]
            np.zeros(2**12)  # likely where an old one was

    (thread := threading.Thread(target=meddle)).start()
    try:
        for _ in range(300):
            assert kernels.join([pieces], True)[0][0].min() == 1
            assert np.min(kernels.gather(pieces, range(2**12))[0]) == 1
    finally:
        stop.set()
        thread.join()
