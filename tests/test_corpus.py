"""Every kind of container, crossed with every operation."""

import numpy as np
import optree
import pytest
import torch
from corpus import KINDS
from torch.utils.data import DataLoader

import treetorch as tt

pytestmark = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)

A = torch.arange(12.0).view(6, 2)
B = torch.arange(6)
TENSORS_ONLY = ("TensorDict", "tensorclass")


def test_flatten_round_trips(kind):
    leaves, treedef = tt.tree.flatten(kind.make(A, B))
    assert {id(leaf) for leaf in leaves} == {id(A), id(B)}
    kind.check(tt.tree.unflatten(treedef, leaves), A, B)
    other = tt.tree.structure(kind.make(A + 1, B + 1))
    assert treedef == other
    assert hash(treedef) == hash(other)


def test_map(kind):
    tree = kind.make(A, B)
    for is_leaf in (None, torch.is_tensor):
        kind.check(tt.tree.map(lambda x: x * 2, tree, is_leaf=is_leaf), A * 2, B * 2)
        kind.check(tt.tree.map(torch.add, tree, tree, is_leaf=is_leaf), A * 2, B * 2)
        assert [x.ndim for x in tt.tree.leaves(tree, is_leaf)] == [
            x.ndim for x in tt.tree.flatten(tree)[0]
        ]


def test_optree_sees_the_node(kind):
    tree = kind.make(A, B)
    tt.tree.structure(tree)
    doubled = optree.tree_map(lambda x: x * 2, tree, namespace=tt.NAMESPACE)
    torch.testing.assert_close(tuple(kind.read(doubled)), (A * 2, B * 2))


def test_to(kind):
    tree = kind.make(A, B)
    for _ in range(2):
        kind.check(tt.to(tree, torch.float64), A.double(), B.double())
        kind.check(tt.to(tree, torch.float16, floating_only=True), A.half(), B)
        assert all(x.is_meta for x in kind.read(tt.to(tree, "meta")))
    assert tt.to(tree, "cpu") is not tree
    kind.check(tree, A, B)


def test_to_in_place(kind):
    tree = kind.make(A, B)
    moved = tt.to_(tree, torch.float64)
    kind.check(moved, A.double(), B.double())
    assert (moved is tree) == kind.mutable


def test_failed_to_in_place_changes_nothing(kind):
    image = torch.zeros(6, 2, 2, 2)
    tree = kind.make(image, image + 1)
    with pytest.raises(tt.TreeError, match=r"at \[1\]"):
        tt.to_([tree, torch.zeros(3)], torch.float64, memory_format=torch.channels_last)
    kind.check(tree, image, image + 1)


def test_detach(kind):
    detached = tt.detach(kind.make(A.clone().requires_grad_(), B))
    kind.check(detached, A, B)
    assert not kind.read(detached)[0].requires_grad


def test_numpy_and_back(kind):
    if kind.name in TENSORS_ONLY:
        with pytest.raises(tt.TreeError, match="cannot hold NumPy"):
            tt.to_numpy(kind.make(A, B))
        return
    arrays = tt.to_numpy(kind.make(A, B))
    kind.check(arrays, A.numpy(), B.numpy())
    kind.check(tt.index(arrays, torch.tensor([4])), A.numpy()[4:5], B.numpy()[4:5])
    kind.check(tt.from_numpy(arrays), A, B)


def test_cat(kind):
    kind.check(tt.cat([kind.make(A[:2], B[:2]), kind.make(A[2:], B[2:])]), A, B)


def test_stack(kind):
    stacked = tt.stack([kind.make(A, B), kind.make(A + 1, B + 1)], dim=1)
    kind.check(stacked, torch.stack([A, A + 1], 1), torch.stack([B, B + 1], 1))


def test_collate_and_uncollate(kind):
    batch = tt.collate([kind.make(a, b) for a, b in zip(A, B, strict=True)])
    kind.check(batch, A, B)
    for sample, a, b in zip(tt.uncollate(batch), A, B, strict=True):
        kind.check(sample, a, b)


def test_padded_collate_and_uncollate(kind):
    samples = [kind.make(A[0], B[0]), kind.make(A[1, :1], B[1])]
    batch, lengths = tt.collate(samples, pad=-1, return_lengths=True)
    kind.check(batch, torch.tensor([[0.0, 1.0], [2.0, -1.0]]), B[:2])
    kind.check(tt.uncollate(batch, lengths=lengths)[1], A[1, :1], B[1])


@pytest.mark.parametrize("idx", [2, slice(1, 4), [5, 0], B > 3, np.array([-1, 1])], ids=str)
def test_index(kind, idx):
    kind.check(tt.index(kind.make(A, B), idx), A[idx], B[idx])


def test_split_and_num_rows(kind):
    first, second = tt.split(kind.make(A, B), [2, 4])
    kind.check(first, A[:2], B[:2])
    kind.check(second, A[2:], B[2:])
    assert tt.num_rows(second) == 4


def test_assign(kind):
    tree = kind.make(A.clone(), B.clone())
    tt.assign_(tree, slice(0, 3), kind.make(A[3:], B[3:]))
    kind.check(tree, A[3:].repeat(2, 1), B[3:].repeat(2))


def test_allocate_and_assign_a_number(kind):
    buffer = tt.allocate(kind.make(A[0], B[0]), 6)
    kind.check(buffer, A * 0, B * 0)
    tt.assign_(buffer, slice(None), kind.make(A, B), partial=True)
    kind.check(buffer, A, B)
    kind.check(tt.assign_(buffer, B >= 0, 1), A**0, B**0)


def test_iter_batches(kind):
    order = torch.randperm(6, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(0)
    batches = tt.iter_batches(kind.make(A, B), 4, shuffle=True, generator=generator)
    for batch, rows in zip(batches, order.split(4), strict=True):
        kind.check(batch, A[rows], B[rows])


def test_tree_dataset(kind):
    dataset = tt.data.TreeDataset(kind.make(A, B))
    for collate in (tt.collate, lambda samples: tt.collate(list(samples))):
        kind.check(list(DataLoader(dataset, 4, collate_fn=collate))[1], A[4:], B[4:])


def test_describe(kind):
    assert tt.describe(kind.make(A, B)).endswith("total: 2 arrays, 96 B")


def test_flat_dict_and_ravel(kind):
    tree, zeros = kind.make(A, B), kind.make(A * 0, B * 0)
    kind.check(tt.tree.from_flat_dict(tt.tree.to_flat_dict(tree), like=zeros), A, B)
    kind.check(tt.tree.ravel(zeros)[1](tt.tree.ravel(tree)[0]), A, B)


def test_grad_and_vmap(kind):
    tree = kind.make(A, B.float())
    gradient = tt.func.grad(lambda x: (kind.read(x)[0].sum(-1) * kind.read(x)[1]).sum())(tree)
    kind.check(gradient, B.float()[:, None].expand(6, 2), A.sum(-1))
    kind.check(tt.func.vmap(lambda x: tt.tree.map(torch.neg, x))(tree), -A, -B.float())


def test_the_other_transforms(kind):
    tree = kind.make(A, B.float())

    def squares(x):
        return tt.tree.map(torch.square, x)

    kind.check(tt.func.jvp(squares, (tree,), (tree,))[1], 2 * A**2, 2.0 * B**2)
    kind.check(tt.func.vjp(squares, tree)[1](tree)[0], 2 * A**2, 2.0 * B**2)
    for jacobian in (tt.func.jacrev, tt.func.jacfwd):
        kind.check(jacobian(lambda x: kind.read(x)[0].sum())(tree), A**0, B * 0.0)
    kind.check(tt.func.scan(lambda carry, x: (carry, squares(x)), None, tree)[1], A**2, 1.0 * B**2)


def test_another_class_is_an_error_in_either_input(kind):
    other = (A, B, B) if kind.name == "tuple" else (A, B)
    for trees in ([kind.make(A, B), other], [other, kind.make(A, B)]):
        for verb in (tt.cat, tt.stack, tt.collate):
            with pytest.raises(tt.TreeError, match="input 1 differs from input 0"):
                verb(trees)
