"""What other libraries, other devices and other builds of Python make of the package."""

import dataclasses
import pickle
import sys
from unittest import mock

import datasets
import numpy as np
import pytest
import torch
from helpers import assert_equal, batches_of, needs_cuda, tree_error
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import treetorch as tt
from treetorch._arrays import segments
from treetorch._tree import builds


def test_a_ragged_is_a_dataclass_to_other_libraries():
    ragged = tt.Ragged(torch.arange(3), [0, 1, 3])
    assert [field.name for field in dataclasses.fields(ragged)] == ["values", "offsets"]
    assert dataclasses.replace(ragged, values=torch.arange(3) * 2)[1].tolist() == [2, 4]
    ragged.values, ragged.offsets = np.arange(3.0), [0, 2, 3]
    assert ragged[0].tolist() == [0, 1] and type(ragged.offsets) is np.ndarray
    for name, value in (("values", np.arange(4)), ("values", None), ("offsets", [0, 4])):
        with pytest.raises(ValueError, match=f"Ragged.{name}: "):
            setattr(ragged, name, value)
    assert pickle.loads(pickle.dumps(ragged)).padded().tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize(
    ("cls", "function"),
    [
        (float, lambda batch, collate_fn_map: torch.tensor(batch, dtype=torch.float16)),
        (float, default_collate_fn_map[int]),
        (str, lambda batch, collate_fn_map: torch.tensor([len(text) for text in batch])),
        (torch.Tensor, lambda batch, collate_fn_map: torch.cat(batch) * 2),
    ],
)
def test_an_entry_of_torchs_collate_map_that_was_replaced(cls, function, monkeypatch):
    samples = [{"x": torch.ones(2), "array": np.ones(1), "y": 0.5, "n": 1, "name": "ab"}] * 2
    before = tt.collate(samples)
    monkeypatch.setitem(default_collate_fn_map, cls, function)
    found = tt.collate(samples)
    assert repr(found) != repr(before)
    tt.tree.assert_close({**found, "name": list(found["name"])}, as_torch_collates(samples))


def as_torch_collates(samples):
    batch = default_collate(samples)
    return {**batch, "name": list(batch["name"])}


def test_a_replaced_entry_may_call_collate(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda x, **_: tt.collate(x, pad=-1))
    for make in (torch.ones, lambda n: np.ones(n, np.float32)):
        assert tt.collate([make(1), make(2)]).tolist() == [[1, -1], [1, 1]]


@pytest.mark.parametrize(
    "key", ["a: b", "x at ['y']: z", 'it\'s: "so"', "back\\: ", ("a: ", 1), b"a: b", "a\n: b"]
)
def test_the_path_of_a_workers_error(key):
    samples = [{"outer": {key: torch.ones(n)}} for n in (1, 2)]
    loader = DataLoader(samples, 2, collate_fn=tt.collate, num_workers=1)
    tree_error(lambda: batches_of(loader), path=("outer", key))


def test_a_name_in_a_workers_error_is_not_taken_for_its_path():
    error = tree_error(lambda: tt.collate([{"x": 1}], pad={"a at ['b']: ": 0}))
    assert tt.TreeError(f"Caught TreeError\ntreetorch.TreeError: {error}").path == ()


class OnMps(torch.Tensor):
    """A stand-in for a tensor on a device that has no float64."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function == torch.Tensor.device.__get__:
            return torch.device("mps")
        if function is torch.Tensor.cpu:
            return torch.Tensor.as_subclass(args[0], torch.Tensor)
        result = super().__torch_function__(function, types, args, kwargs)
        assert not isinstance(result, cls) or result.element_size() < 8
        return result


def test_nothing_is_cast_to_float64_on_a_device_without_it():
    weights = torch.tensor([0.0, 1.0]).as_subclass(OnMps)
    assert next(iter(tt.BatchLoader(torch.arange(2), 2, weights=weights))).tolist() == [1, 1]
    assert len(tt.data.Windows(torch.arange(2), 1, groups=weights)) == 2
    counts, to = torch.tensor([3], dtype=torch.int32).as_subclass(OnMps), torch.Tensor.to

    def stay_on_the_host(tensor, *args, **kwargs):
        return to(tensor, *["cpu" if x == torch.device("mps") else x for x in args], **kwargs)

    with mock.patch.object(torch.Tensor, "to", stay_on_the_host):
        assert_equal(tt.distributed.all_reduce(counts, "mean"), torch.tensor([3.0]))


def test_offsets_go_to_cuda_from_memory_of_their_own():
    offsets, values = torch.arange(3), mock.Mock(torch.Tensor, is_cuda=True)
    with mock.patch.object(torch.Tensor, "to", lambda source, *_, **__: source):
        on_its_way = segments.beside(offsets, values)
    offsets.zero_()
    assert on_its_way.tolist() == [0, 1, 2]


@needs_cuda
def test_pinned_offsets_may_be_reused_at_once():
    offsets, load = torch.arange(1001).pin_memory(), torch.randn(4096, 4096, device="cuda")
    values = torch.ones(1000, device="cuda")
    load @ load  # the copy has to wait for this
    ragged = tt.Ragged(values, offsets)
    offsets.zero_()
    assert ragged.offsets.tolist() == list(range(1001))


def test_no_extension_is_imported_without_the_gil(monkeypatch):
    monkeypatch.delenv("TREETORCH_PURE", raising=False)
    for has_gil in (True, False):
        monkeypatch.setattr(sys, "_is_gil_enabled", lambda: has_gil, raising=False)  # noqa: B023
        assert (builds.compiled_module("math") is not None) == has_gil


def test_the_rows_that_a_dataset_shows_without_its_private_name(monkeypatch):
    def renamed(dataset):
        if sys._getframe(1).f_globals["__name__"].startswith("treetorch"):
            raise AttributeError("_indices")
        return dataset.renamed

    hidden = property(renamed, lambda dataset, value: setattr(dataset, "renamed", value), id)
    monkeypatch.setattr(datasets.Dataset, "_indices", hidden, raising=False)
    dataset = datasets.Dataset.from_dict({"x": [5, 6, 7]}).select([2, 0])
    assert tt.from_table(dataset)["x"].tolist() == [7, 5]
