"""The computed shuffle: a permutation, as good as a random one, and the same in both builds."""

import collections
import itertools
import math
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from twins import always_ran

import treetorch as tt
from treetorch._arrays import kernels
from treetorch._orders.shuffle import Shuffle
from treetorch.data import BatchSampler

needs_the_kernel = pytest.mark.skipif(not tt.COMPILED, reason="needs the extensions")
sizes = st.integers(1, 70) | st.sampled_from([255, 256, 257, 2**16, 2**16 + 1, 10**12, 2**58])


def assert_uniform(counts, cells):
    """χ², as a normal deviate by Wilson and Hilferty. Too even a spread fails too."""
    counts = np.pad(np.fromiter(counts, float), (0, cells))[:cells]
    ratio = np.square(counts - counts.mean()).sum() / counts.mean() / (cells - 1)
    variance = 2 / (9 * (cells - 1))
    assert abs(np.cbrt(ratio) - 1 + variance) < 3.5 * math.sqrt(variance)


def many_shuffles(size, times):
    """In one call, as the runs of one shuffle."""
    places = np.arange(size * times)
    return Shuffle(np.arange(times + 1) * size, "test")(places).reshape(times, size) % size


@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.integers())
def test_it_permutes_each_run(runs, key):
    bounds = np.cumsum([0, *runs])
    shuffled = Shuffle(bounds, key)(np.arange(bounds[-1]))
    for start, stop in itertools.pairwise(bounds):
        assert sorted(shuffled[start:stop]) == list(range(start, stop))


@pytest.mark.parametrize("size", [2, 3, 4, 5, 6, 7])
def test_all_orders_of_a_few_rows_are_as_likely(size):
    counts = collections.Counter(map(bytes, many_shuffles(size, 50_000)))
    assert_uniform(counts.values(), math.factorial(size))


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("by", ["seed", "epoch"])
def test_so_they_are_over_seeds_and_over_epochs(size, by):
    one = BatchSampler(size, size, shuffle=True, seed=0)
    each = (BatchSampler(size, size, shuffle=True, seed=seed) for seed in range(600))
    counts = collections.Counter(str(list(s)) for s in (each if by == "seed" else [one] * 600))
    assert_uniform(counts.values(), math.factorial(size))


@pytest.mark.parametrize("size", [9, 16, 17, 25, 65])
def test_any_two_places_get_any_two_rows_as_often(size):
    shuffles = many_shuffles(size, 12 * size**2 if size < 60 else 20_000)
    for other in (1, 4, 8):
        pairs = collections.Counter(map(bytes, shuffles[:, [0, other]]))
        assert_uniform(pairs.values(), size * (size - 1))


@pytest.mark.parametrize("size", [300, 5000, 2**16 + 1, 200_000, 2**18])
def test_neighbours_in_the_data_are_not_neighbours_in_the_epoch(size):
    [rows] = map(np.array, BatchSampler(size, size, shuffle=True, seed=0))
    places = rows.argsort()
    assert (rows[places] == np.arange(size)).all()
    assert (abs(np.diff(places)) == 1).sum() < 10  # a random order has 2
    for distance in (1, 2, 32, 256):
        gaps = (places[distance:] - places[:-distance]) % size
        assert_uniform(np.bincount(gaps * 16 // size), 16)
        assert_uniform(np.bincount(gaps % 8), 8)
    assert abs(np.corrcoef(rows, range(size))[0, 1]) < 4 / math.sqrt(size)


def test_the_start_of_a_huge_epoch_is_spread_over_all_rows():
    rows = np.array(next(iter(BatchSampler(10**12, 50_000, shuffle=True, seed=0))))
    assert_uniform(np.bincount(rows // 10**10), 100)
    assert_uniform(np.bincount(rows % 128), 128)


@needs_the_kernel
@given(st.lists(sizes, min_size=1, max_size=4), st.data())
def test_the_kernel_gives_the_numbers_of_its_twin(runs, data):
    bounds = np.cumsum([0, *runs])
    places = data.draw(st.lists(st.integers(0, bounds[-1] - 1), max_size=20))
    places = np.array([*places, *range(min(bounds[-1], 600))], np.int64)
    shuffle = Shuffle(bounds, data.draw(st.integers()))
    assert always_ran("shuffle", lambda: shuffle(places))


@needs_the_kernel
@pytest.mark.parametrize(
    "options", [{"rows": 2**62}, {"rows": 50, "lengths": range(50), "drop_last": True}], ids=str
)
def test_an_epoch_runs_the_kernel(options):
    def first_batches():
        sampler = BatchSampler(batch_size=4, shuffle=True, rank=1, world_size=3, **options)
        return list(itertools.islice(sampler, 3))

    assert always_ran("shuffle", first_batches)


@needs_the_kernel
def test_the_kernel_declines_what_it_cannot_read():
    places, bounds, keys = np.arange(4), np.array([0, 4]), np.arange(6)
    assert sorted(kernels.shuffle(places, bounds, keys)) == [0, 1, 2, 3]
    for bad in (places + 1, places - 1, places[::2], places.astype("i4"), places[None], [0]):
        assert kernels.shuffle(bad, bounds, keys) is None
    for bad in ([], [0], [-1, 4], [0, 2**62 + 1], [4, 0]):
        assert kernels.shuffle(places, np.array(bad, np.int64), keys) is None
    assert kernels.shuffle(places, bounds, keys[:5]) is None


@pytest.mark.parametrize("options", [{}, {"rank": 2, "world_size": 3}], ids=str)
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_of_any_size_starts_in_little_memory_and_without_torchs_shuffle(shuffle, options):
    data = torch.ones(1).expand(10**12)
    tracemalloc.start()
    with mock.patch.object(torch, "randperm", side_effect=AssertionError):
        loader = tt.BatchLoader(data, 256, shuffle=shuffle, **options)
        assert sum(map(len, itertools.islice(loader, 100))) == 25_600
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**21
