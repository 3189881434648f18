import dataclasses
from typing import Any

import numpy as np
import pytest
import torch
from corpus import Pair
from helpers import assert_equal, needs_cuda
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

import treetorch as tt


@pytest.fixture(params=[{}, {"frozen": True}, {"slots": True}, {"kw_only": True}], ids=str)
def batch(request):
    @dataclasses.dataclass(**request.param)
    class Batch(tt.TensorContainerMixin):
        x: Any
        nested: Any
        array: Any
        names: Any
        size: Any

    x = torch.arange(6.0).view(3, 2).requires_grad_()
    nested = {"pair": Pair(torch.arange(3), None)}
    return Batch(x=x, nested=nested, array=np.arange(3), names=["a", "b", "c"], size=(8, 8))


def test_methods_return_a_new_instance_at_any_depth(batch):
    moved = batch.to("meta", torch.float64)
    assert type(moved) is type(batch) and type(moved.nested["pair"]) is Pair
    assert (moved.nested["pair"].a.dtype, moved.x.is_meta) == (torch.float64, True)
    assert batch.cpu() is not batch and batch.cpu().x is batch.x
    assert not batch.detach().x.requires_grad and batch.x.requires_grad
    assert_equal(batch.numpy().nested["pair"].a, np.arange(3))


def test_indexing_covers_arrays_and_columns(batch):
    picked = batch[[2, 0]]
    assert picked.x.tolist() == [[4, 5], [0, 1]]
    assert picked.array.tolist() == picked.nested["pair"].a.tolist() == [2, 0]
    assert (picked.names, picked.size) == (["c", "a"], (8, 8))
    assert [row.names for row in batch] == ["a", "b", "c"]


def test_get_structure(batch):
    assert batch.get_structure() == {
        "x": "t.float32[3, 2](cpu)",
        "nested": "dict",
        "array": "np.int64[3]",
        "names": "list[3]",
        "size": "tuple[2]",
    }


def test_the_function_that_a_dataloader_pins_with_finds_the_method(batch):
    on_meta = batch.to("meta")
    pinned = pin_memory(on_meta)
    assert type(pinned) is type(batch) and pinned is not on_meta


@needs_cuda
def test_cuda_and_pinning(batch):
    assert batch.cuda().nested["pair"].a.is_cuda and batch.cuda(0).cpu().x.is_cpu
    dataset = tt.data.TreeDataset(batch.detach())
    assert next(iter(DataLoader(dataset, 2, collate_fn=tt.collate, pin_memory=True))).x.is_pinned()


def test_a_class_that_is_no_node_is_told_so():
    class Loose(tt.TensorContainerMixin):
        pass

    with pytest.raises(TypeError, match="dataclass"):
        Loose().cpu()
