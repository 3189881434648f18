"""Checks for `ranks.py` of what torch's own distributed models and tensors make of our classes."""

import copy
import time
from unittest import mock

import torch
import torch.distributed as dist
from helpers import assert_equal, tree_error
from torch.distributed._functional_collectives import all_reduce as start_all_reduce
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils import _pytree

import treetorch as tt
from treetorch._tree import torch_private
from treetorch.distributed import all_gather, all_reduce

OUTPUTS = (
    lambda y: tt.Ragged(y, [0, 1, 3]),
    lambda y: {"rows": tt.Ragged(y, [0, 1, 3])},
    lambda y: tt.Column([y[:1] * 1, y[1:] * 1]),
)


class Model(torch.nn.Linear):
    def __init__(self, wrap):
        super().__init__(2, 6)
        self.wrap = wrap

    def forward(self, x):
        return self.wrap(super().forward(x.values).tanh())


def weight_after_training(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        output = model(tt.Ragged(torch.arange(6.0).view(3, 2) / 6, [0, 1, 3]))
        sum(leaf.square().sum() for leaf in tt.tree.leaves(output)).backward()
        optimizer.step()
    return next(model.parameters())


def trains_a_model_that_returns_our_classes(rank, size):
    mesh = init_device_mesh("cpu", (size,))
    for wrap in OUTPUTS:
        torch.manual_seed(0)
        alone, replicated, sharded = (copy.deepcopy(model) for model in [Model(wrap)] * 3)
        expected = weight_after_training(alone)
        assert not expected.equal(sharded.weight)
        replicated = DistributedDataParallel(replicated, find_unused_parameters=True)
        torch.testing.assert_close(weight_after_training(replicated), expected)
        if hasattr(torch.cpu.Stream, "record_event"):
            fully_shard(sharded, mesh=mesh)
            torch.testing.assert_close(weight_after_training(sharded).full_tensor(), expected)
        else:  # this release's FSDP does not run on the CPU, and looks for outputs as follows
            assert all(map(torch.is_tensor, _pytree.tree_leaves(wrap(torch.ones(3)))))


def waits_for_a_collective_under_way(rank, size):
    def pending():
        time.sleep(0.1 * rank)
        return start_all_reduce(torch.ones(2), "sum", dist.group.WORLD)

    total = torch.full((2,), float(size))
    assert tt.to_numpy({"x": pending()})["x"].tolist() == total.tolist()
    assert_equal(all_gather(pending()), total.repeat(size))
    assert_equal(list(all_gather(tt.Column([pending()]))), [total] * size)
    assert_equal(all_reduce(pending()), total * size)


def refuses_a_distributed_tensor(rank, size):
    whole = torch.arange(2.0 * size)
    spread = distribute_tensor(whole, init_device_mesh("cpu", (size,)), [Shard(0)])
    for verb in (all_gather, all_reduce, tt.to_numpy):
        tree_error(lambda: verb({"w": spread}), "full_tensor()", "to_local()", path=("w",))  # noqa: B023
    tree_error(lambda: all_gather({"w": tt.Column([spread])}), "to_local()", path=("w", 0))
    assert_equal(all_gather(spread.to_local()), whole)
    assert tt.to_numpy(spread.full_tensor()).tolist() == whole.tolist()


def finds_a_mesh_without_the_list_of_groups(rank, size):
    mesh = init_device_mesh("cpu", (size, 1), mesh_dim_names=("replicas", "alone"))
    with mock.patch.object(torch_private, "_HAS_GROUPS", False):
        assert ("replicas", mesh.size()) in torch_private.mesh_dimensions()


CHECKS = (
    trains_a_model_that_returns_our_classes,
    waits_for_a_collective_under_way,
    refuses_a_distributed_tensor,
    finds_a_mesh_without_the_list_of_groups,
)
