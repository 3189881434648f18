"""Rows of mapped files are asked for ahead and together, but only while a disk is being read."""

import itertools
import mmap
import os
import pickle
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import assert_equal, needs_kernels, seeded, tree_error
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from twins import watching, without_kernels

import treetorch as tt
from treetorch._arrays import pages
from treetorch._batches import read_ahead
from treetorch._orders.shares import Plan, even_plan
from treetorch.data import Mix, Packs, Shards, Subset, TreeDataset, Windows

resource = pytest.importorskip("resource")

ROWS, WIDTH = 2**14, 2**9  # 64 MiB


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Each value is its own place, so a batch tells which bytes were read."""
    path = tmp_path_factory.mktemp("mapped") / "rows.bin"
    with open(path, "wb") as opened:
        np.arange(ROWS * WIDTH).tofile(opened)
        os.fsync(opened.fileno())
    return path


def mapped(file):
    return np.memmap(file, np.int64, "c", shape=(ROWS, WIDTH))


class Disk:
    """Stands for the system, and notes the places of the values that it is asked for."""

    def __init__(self, array):
        self.address, self.reads, self.is_cold = array.ctypes.data, 0, True
        self.is_asked, self.requests = np.zeros(array.size, bool), 0

    def advise(self, starts, sizes):
        assert not (starts % mmap.PAGESIZE).any()
        for start, size in zip((starts - self.address).tolist(), sizes.tolist(), strict=True):
            assert 0 <= start <= start + size <= 8 * len(self.is_asked)
            self.is_asked[start // 8 : (start + size) // 8] = True
        self.requests += 1
        self.reads += self.is_cold
        return True

    def probe(self, start, size):
        assert 0 <= start - self.address < 8 * len(self.is_asked)
        self.reads += self.is_cold


@pytest.fixture
def array(file):
    return mapped(file)


@pytest.fixture
def disk(array, monkeypatch):
    disk = Disk(array)
    monkeypatch.setattr(pages.kernels, "advise", disk.advise)
    monkeypatch.setattr(pages, "_advise", disk.probe)
    monkeypatch.setattr(pages, "disk_reads", lambda: disk.reads)
    monkeypatch.setattr(read_ahead, "MEMORY", array.nbytes)  # it does not fit
    return disk


def documents(array):
    return tt.Ragged(array.reshape(-1), np.append(np.arange(0, array.size, 700), array.size))


VIEWS = {
    "array": lambda x: x,
    "tensor in a tree": lambda x: {"x": torch.from_numpy(x), "y": torch.zeros(ROWS, dtype=int)},
    "backwards": lambda x: x[::-2, 100:300],
    "ragged": documents,
    "subset": lambda x: Subset(x, np.arange(ROWS)[::-3]),
    "shards": lambda x: Shards(np.split(x, 50 * np.arange(1, 300))),
    "windows": lambda x: Windows(x.reshape(-1), 600, stride=7),
    "windows of a subset": lambda x: Windows(Subset(x, np.arange(ROWS) * 5 % ROWS), 2),
    "packs": lambda x: Packs(Shards([documents(x[:99]), documents(x[99:])]), 1000, fit="cut"),
    "mix": lambda x: Mix([Subset(x, slice(500)), x], [1, 9]),
}


def places_in(batch):
    leaves = tt.tree.leaves(getattr(batch, "data", batch) if hasattr(batch, "segments") else batch)
    places = np.concatenate([np.ravel(leaf) for leaf in leaves])
    return places[places > 0]


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("view", VIEWS)
def test_a_batch_was_asked_for_when_the_one_before_it_comes(array, disk, view, threads):
    loader = tt.BatchLoader(VIEWS[view](array), 32, shuffle=True, seed=0, threads=threads)
    earlier = None
    for batch in itertools.islice(loader, 6):
        assert (disk.is_asked if earlier is None else earlier)[places_in(batch)].all()
        earlier = disk.is_asked.copy()
    assert disk.is_asked.mean() < 0.03 * (
        7 + 2 * threads
    )  # for each batch that may have been begun


def test_padded_and_grouped_batches_are_those_without_advice(array, disk):
    options = {"pad": 0, "group_by": (), "max_tokens": 9000, "shuffle": True, "seed": 0}
    found, expected = (tt.BatchLoader(documents(x), **options) for x in (array, np.array(array)))
    for batch, twin in zip(found, expected, strict=True):
        assert torch.equal(batch, twin) and disk.is_asked[places_in(batch)].all()


@given(st.lists(st.integers(1, 4), min_size=1), st.integers(0, 9), st.integers(0, 9), st.booleans())
def test_any_part_of_a_plan(sizes, first, stop, is_even):
    bounds = list(itertools.accumulate(sizes, initial=0))
    positions = range(7, 7 + bounds[-1])
    plan = even_plan(positions, sizes[0]) if is_even else Plan(positions, bounds[:-1])

    def batches(plan):
        return [plan.positions[slice(*span)] for span in plan.spans()]

    assert batches(plan.part(first, stop)) == batches(plan)[first:stop]


def test_advice_stops_when_the_disk_is_quiet_and_starts_again(array, disk, monkeypatch):
    monkeypatch.setattr(read_ahead, "_WARM_ROWS", 1024)
    disk.is_cold = False
    batches = tt.iter_batches(array, 32, shuffle=True, generator=seeded())

    def requests_during(steps, is_cold):
        disk.requests, disk.is_cold = 0, is_cold
        disk.reads += is_cold
        firsts.extend(batch[:, 0] for batch in itertools.islice(batches, steps))
        return disk.requests

    firsts = []
    assert requests_during(100, is_cold=False) == 0
    assert requests_during(100, is_cold=True) > 60
    assert requests_during(1000, is_cold=False) <= 1
    assert_equal(np.concatenate(firsts) // WIDTH, torch.randperm(ROWS, generator=seeded()).numpy())


@pytest.mark.parametrize("view", ["array", "shards"])
@pytest.mark.parametrize("fits", [False, True])
def test_a_file_that_fits_in_memory_is_soon_read_whole(array, disk, monkeypatch, view, fits):
    monkeypatch.setattr(read_ahead, "MEMORY", array.nbytes * (3 if fits else 1))
    batches = iter(tt.BatchLoader(VIEWS[view](array), 32, shuffle=True, seed=0))
    next(batches)
    assert disk.is_asked.mean() < 0.15
    list(itertools.islice(batches, 50))
    assert (disk.is_asked.mean() > 0.9) if fits else (disk.is_asked.mean() < 0.2)


def test_what_gets_no_advice(array, disk):
    for data in (np.array(array), torch.tensor(array), array[:100]):
        list(tt.iter_batches(data, 256, shuffle=True))
    for data in (array, documents(array), Windows(array, 4, stride=4)):
        list(tt.BatchLoader(data, 256, rank=0, world_size=2))
    assert disk.requests == 0


def test_a_dataset_asks_for_the_rows_of_a_batch_together(array, disk):
    dataset, rows = TreeDataset(array), [9000, -1, 7]
    assert disk.is_asked[np.ravel(dataset.__getitems__(rows))].all() and disk.requests == 1
    tree_error(lambda: dataset.__getitems__([0, ROWS]), "out of range")


class Pickling(TreeDataset):
    def __getstate__(self):
        return vars(self)


def test_no_address_goes_into_a_pickle(array, disk):
    dataset = Pickling(array[:5000])
    dataset.__getitems__([4000, 7])
    assert b"ReadAhead" not in (stored := pickle.dumps(dataset))
    assert np.array_equal(pickle.loads(stored).__getitems__([9]), array[9:10])


def test_the_files_that_other_libraries_map(tmp_path):
    data = {"x": torch.ones(3, 4)}
    torch.save(data, tmp_path / "data.pt")
    save_file(data, tmp_path / "data.safetensors")
    loaded = torch.load(tmp_path / "data.pt", mmap=True), load_file(tmp_path / "data.safetensors")
    assert [len(*pages.mapped_extents(tree["x"][1:])) for tree in loaded] == [32, 32]
    assert len(*pages.mapped_extents(loaded[0]["x"].numpy())) == 48


@needs_kernels
def test_the_kernel_and_its_plain_form_give_the_same_advice(array):
    start = array.ctypes.data
    spans = np.array([start + 5, start + 2**20]), np.array([start + 9, start + 2**20 + 2**17 + 1])
    with without_kernels(), mock.patch.object(pages, "_advise") as plain:
        pages.ask_for(*spans)
    expected = [(start, 9), (start + 2**20, 2**17), (start + 2**20 + 2**17, 1)]
    assert [call.args for call in plain.call_args_list] == expected
    with watching() as outcomes, mock.patch.object(pages, "_advise") as plain:
        pages.ask_for(*spans)
        pages.ask_for(np.array([0, 2**62]), np.array([9, 2**62 + 9]))  # nothing lies there
    assert outcomes["advise"] == [True, True] and not plain.called


@pytest.mark.skipif(sys.platform != "linux", reason="drops a file from Linux's cache")
def test_a_real_cold_file_is_read_little_beyond_the_rows(file, tmp_path):
    def bytes_read(take):
        with open(tmp_path / f"{take.__name__}.bin", "wb+") as copy:
            copy.write(file.read_bytes())
            os.fsync(copy.fileno())
            os.posix_fadvise(copy.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        array, before = mapped(copy.name), resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        assert_equal(take(array)[:, 0], rows[:64] * WIDTH)
        return 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before)

    def by_hand(array):
        return np.asarray(array)[rows[:64]]

    def by_loader(array):
        return tt.cat(itertools.islice(tt.iter_batches(array, 32, indices=rows), 2))

    rows, wanted = torch.randperm(ROWS, generator=seeded()).numpy(), 64 * WIDTH * 8
    if bytes_read(by_hand) < 8 * wanted:
        pytest.skip("this folder is not on a disk that reads around a fault")
    assert wanted <= bytes_read(by_loader) < 3 * wanted
