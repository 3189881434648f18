"""Memory-mapped data is never copied whole, not even on its way to a spawned worker."""

import json
import pickle
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import run_python

import treetorch as tt
from treetorch._arrays import mapped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's table of mappings")


def test_data_larger_than_the_memory_allowed():
    # The benchmark checks that the limit holds, and that each row comes once.
    assert list(json.loads(run_python("-m", "benchmarks.mapped"))) == ["Shards", "Ragged"]


def for_a_worker(tree):
    with mock.patch.object(mapped, "get_spawning_popen"):
        return pickle.dumps(tt.data.TreeDataset(tree))


@pytest.fixture
def file(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(60_000).reshape(-1, 6))
    return tmp_path / "x.npy"


@pytest.mark.parametrize(
    "view", [np.asarray, lambda x: x[7::3, 1:4], lambda x: x[::-1], np.transpose]
)
@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_view_goes_as_its_place_in_the_file(file, view, mode):
    array = view(np.load(file, mode))
    sent = for_a_worker(array)
    assert len(sent) < 2000
    assert np.array_equal(pickle.loads(sent)[:], array)


def test_so_do_the_files_of_our_views(file):
    array = np.load(file, "r")
    documents = tt.data.Subset(tt.Ragged(array.ravel(), [0, 20_000, 60_000]), [1, 0])
    windows, packs = tt.data.Windows(array, 500), tt.data.Packs(documents, 64, long="split")
    for view in (tt.data.Shards([windows, windows]), packs):
        sent = for_a_worker(view)
        assert len(sent) < 4000
        tt.tree.assert_close(pickle.loads(sent)[[700, 3]], tt.index(view, [700, 3]))


def test_tensors_that_torch_has_mapped(tmp_path):
    x = torch.rand(9000, 6).bfloat16()
    data = {"x": x[:, 1:3], "ids": tt.Ragged(x, torch.arange(9001))}
    torch.save(data, tmp_path / "data.pt")
    sent = for_a_worker(torch.load(tmp_path / "data.pt", mmap=True))
    assert len(sent) < 4000
    tt.tree.assert_close(pickle.loads(sent)[:], data, rtol=0, atol=0)


def test_a_stored_pickle_holds_the_data(file):
    stored = pickle.dumps(tt.data.TreeDataset(tt.Ragged(np.load(file, "r"), [0, 1, 10_000])))
    file.unlink()
    assert pickle.loads(stored)[0].tolist() == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize("change", ["written privately", "deleted", "replaced"])
def test_the_bytes_go_where_the_file_would_give_others(file, change):
    array = np.load(file, "c" if change == "written privately" else "r")
    if change == "written privately":
        array[5000] = -1
    else:
        file.unlink()
    if change == "replaced":
        other = np.array(array)
        other[5000] = -1
        np.save(file, other)
    assert np.array_equal(pickle.loads(for_a_worker(array))[:], array)
