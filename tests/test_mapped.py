"""Memory-mapped data is never copied whole, not even on its way to a spawned worker."""

import json
import multiprocessing
import pickle
import sys
from unittest import mock

import h5py
import numpy as np
import pytest
import torch
from helpers import run_python

import treetorch as tt
from treetorch._arrays import lazy, mapped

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


def test_without_the_table_of_mappings_a_worker_gets_a_copy(file):
    data = {"mapped": np.load(file, "r"), "in memory": torch.arange(10_000)}
    with mock.patch.object(mapped.Path, "read_text", side_effect=FileNotFoundError):
        sent = for_a_worker(data)
    file.unlink()
    tt.tree.assert_close(pickle.loads(sent)[[7, 3]], tt.index(data, [7, 3]))


@pytest.mark.parametrize("kind", ["NumPy", "HDF5"])
def test_a_file_that_is_replaced_while_a_worker_starts(tmp_path, kind):
    def written(name, values):
        if kind == "NumPy":
            np.save(tmp_path / name, values)
            return np.load(tmp_path / name, "r")
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = values
        return tt.data.Lazy(h5py.File(tmp_path / name)["x"])

    old = written("old.npy", np.zeros(9000))
    with mock.patch.object(lazy, "get_spawning_popen"):
        sent = for_a_worker(old)
    assert pickle.loads(sent)[0] == 0
    written("new.npy", np.ones(9000))
    (tmp_path / "new.npy").replace(tmp_path / "old.npy")
    with pytest.raises(RuntimeError, match="old.npy' was replaced"):
        pickle.loads(sent)


def in_a_spawned_process(make_dataset):
    """The sum of its rows. The parent drops the dataset as soon as the process has started."""
    context = multiprocessing.get_context("spawn")
    results = context.SimpleQueue()
    process = context.Process(target=_send_sum, args=(make_dataset(), results))
    process.start()
    process.join()
    assert process.exitcode == 0
    return results.get()


def _send_sum(dataset, results):
    results.put(int(dataset[:].sum()))


def sum_of_many_slices(name):
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    slices = np.array_split(np.load(name, "r"), 1200)
    print(in_a_spawned_process(lambda: tt.data.TreeDataset(tt.data.Shards(slices))))


def sum_of_a_shared_tensor(_):
    torch.multiprocessing.set_sharing_strategy("file_system")
    print(in_a_spawned_process(lambda: tt.data.TreeDataset(torch.arange(60_000).share_memory_())))


@pytest.mark.parametrize("job", ["sum_of_many_slices", "sum_of_a_shared_tensor"])
def test_in_a_spawned_process(file, job):
    script = f"import sys, test_mapped; test_mapped.{job}(sys.argv[1])"
    assert int(run_python("-c", script, file)) == sum(range(60_000))
