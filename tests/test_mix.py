import collections
import itertools
import json
import pickle

import numpy as np
import pytest
import torch
from helpers import needs_kernels, tree_error
from hypothesis import assume, given
from hypothesis import strategies as st
from twins import always_ran

import treetorch as tt
from treetorch.data import Mix, Packs, Subset, TreeDataset


def sources_of(sizes):
    """Row `n` of source `s` is `1000 * s + n`."""
    return [1000 * source + torch.arange(size) for source, size in enumerate(sizes)]


@st.composite
def mixes(draw):
    pairs = draw(st.lists(st.tuples(st.integers(1, 30), st.floats(1, 9)), min_size=1, max_size=4))
    sizes, weights = zip(*pairs, strict=True)
    rows = draw(st.none() | st.integers(1, 90))
    assume((rows or sum(sizes)) * min(weights) / sum(weights) > 1)
    return Mix(sources_of(sizes), weights, rows=rows), sizes, weights, rows or sum(sizes)


def rows_in(batches):
    return [row for batch in batches for row in batch.tolist()]


@given(mixes(), st.integers(1, 9))
def test_shares_are_exact_and_rows_come_equally_often(drawn, batch_size):
    mix, sizes, weights, rows = drawn
    loader, seen = tt.BatchLoader(mix, batch_size, seed=1), collections.Counter()
    assert (len(mix), len(loader)) == (rows, -(-rows // batch_size))
    for _ in range(5):
        epoch = rows_in(loader)
        seen.update(epoch)
        assert len(epoch) == rows
        for source, (size, weight) in enumerate(zip(sizes, weights, strict=True)):
            share = sum(row // 1000 == source for row in epoch)
            assert abs(share - rows * weight / sum(weights)) < 1
            times = [seen[1000 * source + row] for row in range(size)]
            assert max(times) - min(times) <= 1


@given(mixes(), st.integers(1, 3), st.integers(1, 3), st.integers(2, 4))
def test_ranks_share_an_epoch_and_resume_on_another_world_size(drawn, before, after, steps):
    def ranks(size):
        return [
            tt.BatchLoader(drawn[0], 2, rank=r, world_size=size, uneven="exact")
            for r in range(size)
        ]

    assume(drawn[3] > 2 * steps * before)
    [alone], first, second = ranks(1), ranks(before), ranks(after)
    rows = [row for loader in first for row in rows_in(itertools.islice(loader, steps))]
    for loader in second:
        loader.load_state_dict(json.loads(json.dumps(first[0].state_dict())))
    for _ in range(2):
        rows += [row for loader in second for row in rows_in(loader)]
        assert sorted(rows) == sorted(rows_in(alone))
        rows = []


def test_every_rank_and_every_part_of_an_epoch_has_every_source():
    mix = Mix(sources_of([900, 50]), [1, 1], rows=4000)
    for rank in range(2):
        rows = tt.cat(tt.BatchLoader(mix, 10, rank=rank, world_size=2))
        assert ((rows >= 1000).float().view(5, 400).mean(1) - 0.5).abs().max() < 0.1


def test_each_pass_and_each_seed_has_its_own_shuffle():
    mix = Mix(sources_of([100, 100]), [1, 1], rows=100)
    loader = tt.BatchLoader(mix, 100, seed=0)
    epochs = [frozenset(rows_in(loader)) for _ in range(4)]
    assert len({*epochs, frozenset(rows_in(tt.BatchLoader(mix, 100, seed=1)))}) == 5
    assert len(epochs[0] | epochs[1]) == len(epochs[2] | epochs[3]) == 200
    assert {row % 1000 for row in epochs[0] if row < 1000} != {
        row % 1000 for row in epochs[0] if row >= 1000
    }


def test_a_mix_of_packs_has_its_shares_in_tokens():
    short = tt.Ragged(torch.full((600,), 1), range(0, 601, 3))
    long = tt.Ragged(np.full(6000, 2, np.int16), range(0, 6001, 500))
    packs = [Packs(documents, 20, fit="cut") for documents in (short, long)]
    tokens = tt.cat(tt.BatchLoader(Mix(packs, np.array([0.25, 0.75]), rows=80), 8)).data
    assert tokens.flatten().bincount().tolist() == [0, 400, 1200]


def test_token_files_of_different_dtypes():
    files = [tt.Ragged(np.full(2, 60_000, dtype), [0, 2]) for dtype in (np.uint16, np.uint32)]
    tree_error(lambda: Mix([Packs(x, 2) for x in files], [1, 1]), "no common dtype", "Pad(dtype=")
    packs = [Packs(x, 2, pad=tt.Pad(dtype=torch.int64)) for x in files]
    assert tt.cat(tt.BatchLoader(Mix(packs, [1, 1]), 2)).data.tolist() == [[60_000] * 2] * 2


def test_padding():
    sources = [tt.Ragged.from_rows([[1]]), Subset(tt.Ragged.from_rows([[9] * 9, [2, 2]]), [1])]
    [batch] = tt.BatchLoader(Mix(sources, [1, 1]), 2, pad=-1)
    assert sorted(batch.tolist()) == [[1, -1], [2, 2]]


def test_a_huge_epoch_starts_at_once_however_late():
    loader = tt.BatchLoader(Mix(sources_of([3, 7]), [1, 1], rows=2**62), 500, seed=0)
    loader.set_epoch(10**30)
    assert set(next(iter(loader)).tolist()) == {*range(3), *range(1000, 1007)}


def test_a_state_is_refused_by_another_mix():
    state = tt.BatchLoader(Mix(sources_of([4, 6]), [1, 1]), 2).state_dict()
    others = [Mix(sources_of([4, 6]), [2, 1]), Mix(sources_of([6, 4]), [1, 1]), torch.arange(10)]
    for other in (*others, Mix(sources_of([4, 6]), [1, 1], rows=12)):
        with pytest.raises(ValueError, match="the state has mix="):
            tt.BatchLoader(other, 2, shuffle=True).load_state_dict(state)


def test_a_mix_and_its_loader_pickle():
    mix = Mix([Subset(torch.arange(9), [3, 4, 8]), torch.arange(2)], [1, 2])
    loader = tt.BatchLoader(mix, 2, seed=0)
    others = [
        pickle.loads(pickle.dumps(loader)),
        tt.BatchLoader(pickle.loads(pickle.dumps(mix)), 2, seed=0),
    ]
    assert [rows_in(other) for other in others] == [rows_in(loader)] * 2


@pytest.mark.parametrize(
    ("sizes", "weights", "rows", "cause"),
    [
        ([2, 2], [1, -1], None, "positive and finite, but source 1 has int -1"),
        ([2, 2], [0, 1], None, "source 0 has int 0"),
        ([2, 2], [1, float("nan")], None, "source 1 has float nan"),
        ([2, 2], torch.tensor([1, torch.inf]), None, "source 1 has float inf"),
        ([2, 2], [1, "2"], None, "source 1 has str"),
        ([2, 2], [1], None, "a number for each of 2 sources"),
        ([2, 2], {0: 1, 1: 1}, None, "a number for each of 2 sources"),
        ([2, 2], [1, 99], None, "share of source 0 rounds to none of the 4 rows"),
        ([2, 0], [1, 1], None, "source 1 has no rows"),
        ([], [], None, "empty"),
        ([2], [1], 0, "rows must be at least 1"),
        ([2], [1], 2**63, r"at most 2\*\*62 rows"),
    ],
)
def test_bad_options(sizes, weights, rows, cause):
    with pytest.raises(ValueError, match=f"^Mix: .*{cause}"):
        Mix(sources_of(sizes), weights, rows=rows)


def test_a_mix_serves_only_a_loader():
    mix = Mix([tt.Ragged.from_rows([[1], [2]])], [1])
    uses = [TreeDataset, tt.num_rows, lambda x: tt.iter_batches(x, 1), lambda x: Subset(x, [0])]
    for use in (*uses, lambda x: Mix([x], [1])):
        tree_error(lambda: use(mix), "Mix is no tree", "to BatchLoader")  # noqa: B023
    for options in ({"group_by": ()}, {"weights": [1, 1]}):
        with pytest.raises(ValueError, match="neither group_by nor weights"):
            tt.BatchLoader(mix, 1, **options)
    loader = tt.BatchLoader(mix, 1)
    with pytest.raises(ValueError, match="as a Mix does"):
        loader.collect(list(loader))


@needs_kernels
def test_the_kernels_shuffle_and_read_it():
    mix = Mix(sources_of([300, 7]), [3, 1], rows=500)
    for kernel in ("shuffle", "gather"):
        assert always_ran(kernel, lambda: list(tt.BatchLoader(mix, 64, seed=0)))
