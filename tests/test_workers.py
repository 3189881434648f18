"""Real DataLoader workers, forked and spawned."""

import dataclasses
import functools
import io

import numpy as np
import pytest
import torch
from helpers import assert_equal, batches_of, buffer_of, run_python, tree_error
from torch.utils.data import DataLoader, Dataset, default_collate

import treetorch as tt


@dataclasses.dataclass
class Sample:
    x: torch.Tensor
    array: np.ndarray
    tokens: list
    boxes: torch.Tensor
    number: int
    name: str


class Samples(Dataset):
    """Made in the worker, which so is the first to see their class."""

    def __len__(self):
        return 6

    def __getitem__(self, n):
        x, array = torch.full((2,), n / 2), np.full(3, n, np.float32)
        return Sample(x, array, list(range(n)), torch.ones(n, 4), n, str(n))


COLLATE = functools.partial(tt.collate, pad={"tokens": -1}, ragged=True)
methods = pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])


def in_worker(dataset, batch_size, collate_fn, method="fork"):
    options = {"num_workers": 1, "multiprocessing_context": method}
    return batches_of(DataLoader(dataset, batch_size, collate_fn=collate_fn, **options))


@methods
def test_a_batch_arrives_in_one_shared_buffer(method):
    tt.unregister(Sample)
    batch = in_worker(Samples(), 3, COLLATE, method)[1]
    assert_equal(batch.x, torch.tensor([[1.5], [2.0], [2.5]]).expand(3, 2))
    assert_equal(batch.array, batch.x[:, :1].expand(3, 3) * 2)
    assert batch.tokens.tolist() == [[0, 1, 2, -1, -1], [0, 1, 2, 3, -1], [0, 1, 2, 3, 4]]
    assert [len(boxes) for boxes in batch.boxes] == batch.number.tolist() == [3, 4, 5]
    assert batch.name == ["3", "4", "5"]
    tensors = [batch.x, batch.array, batch.tokens, batch.number, *batch.boxes]
    assert all(tensor.is_shared() for tensor in tensors)
    assert len({buffer_of(tensor).data_ptr() for tensor in tensors}) == 1
    torch.save(tensors, io.BytesIO())


def test_an_error_keeps_its_class_and_path():
    samples = [{"obs": [torch.zeros(n)]} for n in (2, 3)]
    fragments = ("(3,) against (2,)", "pad=", "ragged=")
    tree_error(lambda: in_worker(samples, 2, tt.collate), *fragments, path=("obs", 0))


def test_numpy_arrays_of_any_layout_are_written_to_shared_memory():
    grid = np.arange(12).reshape(3, 4)
    sample = [grid.T, grid[::-1], grid.astype(">f4"), grid[:0], grid > 5]
    [batch] = in_worker([sample] * 2, 2, tt.collate)
    for found, array in zip(batch, sample, strict=True):
        assert found.is_shared() and found.tolist() == [array.tolist()] * 2


def test_mixed_dtypes_are_promoted_in_a_worker_too():
    [batch] = in_worker([torch.tensor([1]), torch.tensor([2.5])], 2, tt.collate)
    assert batch.tolist() == [[1], [2.5]]


MANY_BATCHES = """
import resource, torch, treetorch as tt
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
samples = [{f"leaf{i}": torch.full((2,), float(row)) for i in range(16)} for row in range(4000)]
options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
batches = list(torch.utils.data.DataLoader(samples, 2, collate_fn=tt.collate, **options))
print(len(batches), torch.equal(tt.cat(batches)["leaf15"][:, 1], torch.arange(4000.0)))
"""


@pytest.mark.slow
def test_keeping_2000_batches_fits_in_4096_open_files():
    assert run_python("-c", MANY_BATCHES).split() == ["2000", "True"]


TREE = {"x": torch.arange(10.0).view(5, 2), "y": np.arange(5), "name": list("abcde"), "k": 7}


@methods
def test_tree_dataset_in_a_worker(method):
    batch = in_worker(tt.data.TreeDataset(TREE), 3, tt.collate, method)[1]
    assert batch.pop("name") == ["d", "e"]
    assert_equal(batch, {"x": TREE["x"][3:], "y": torch.tensor([3, 4]), "k": torch.tensor([7, 7])})


@pytest.mark.parametrize(
    "collate_fn",
    [
        tt.collate,
        default_collate,
        tt.utils.identity,
        functools.partial(tt.collate, pad=0, pad_to_multiple_of=4),
        lambda samples: [sample["name"] for sample in samples[::-1] + samples],
        lambda samples: samples.sort(key=lambda sample: -sample["y"]) or tt.collate(samples),
    ],
)
def test_tree_dataset_works_with_any_collate_fn(collate_fn):
    samples = [{"x": TREE["x"][i], "y": TREE["y"][i], "name": "abcde"[i], "k": 7} for i in range(5)]
    expected = list(DataLoader(samples, 3, collate_fn=collate_fn))
    tt.tree.assert_close(in_worker(tt.data.TreeDataset(TREE), 3, collate_fn), expected)


def test_collate_takes_a_tree_datasets_batch_without_splitting_it():
    samples = tt.data.TreeDataset(TREE).__getitems__([4, 0])
    assert tt.collate(samples)["x"].tolist() == [[8, 9], [0, 1]]
    assert samples.is_untouched


@pytest.mark.parametrize(
    "indices",
    [(4, 0), np.array([4, 0]), torch.tensor([4, 0]), range(4, -1, -4)]
    + [list(x) for x in (torch.tensor([4, 0]), np.array([4, 0], np.uint64))],
    ids=repr,
)
def test_tree_dataset_takes_the_indices_of_any_batch_sampler(indices):
    loader = DataLoader(tt.data.TreeDataset(TREE), batch_sampler=[indices], collate_fn=tt.collate)
    assert next(iter(loader))["name"] == ["e", "a"]


def test_a_subclass_that_transforms_its_samples_is_not_bypassed():
    class Negated(tt.data.TreeDataset):
        def __getitem__(self, idx):
            return -super().__getitem__(idx)

    dataset = Negated(torch.arange(3))
    assert next(iter(DataLoader(dataset, 3, collate_fn=tt.collate))).tolist() == [0, -1, -2]
    assert list(dataset) == [0, -1, -2]
