"""Leaf-by-leaf work: `to`, the conversions, and `tree.map`."""

import dataclasses

import delu
import jax
import optree
import torch
from lightning_fabric.utilities import move_data_to_device
from lightning_utilities import apply_to_collection
from tensordict import TensorDict
from torch.utils import _pytree

import treetorch as tt

from .harness import Case

FIELDS = ("query", "key", "value", "output", "norm")


@dataclasses.dataclass
class Block:
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    output: torch.Tensor
    norm: torch.Tensor


@dataclasses.dataclass
class HandRegistered(Block):
    """The peers get a class of their own, so that treetorch infers `Block` as it would a user's."""

    def children(self):
        return (self.query, self.key, self.value, self.output, self.norm), None


optree.register_pytree_node(
    HandRegistered, HandRegistered.children, lambda _, c: HandRegistered(*c), namespace="bench"
)
_pytree.register_pytree_node(
    HandRegistered, HandRegistered.children, lambda c, _: HandRegistered(*c)
)
jax.tree_util.register_dataclass(HandRegistered)


def dicts(leaves):
    return {f"block{i}": {name: torch.randn(16) for name in FIELDS} for i in range(leaves // 5)}


def identity(leaf):
    return leaf


def moving():
    tree = dicts(200)
    tensordict, leaves = TensorDict(tree), optree.tree_leaves(tree)
    cpu, half = torch.device("cpu"), torch.float16
    yield Case(
        "to, 200 leaves, nothing to change",
        lambda: tt.to(tree, cpu),
        {
            "delu": lambda: delu.to(tree, cpu),
            "tensordict": lambda: tensordict.to(cpu),
            "Lightning": lambda: move_data_to_device(tree, cpu),
            "optree": lambda: optree.tree_map(lambda x: x.to(device=cpu), tree),
        },
        lambda: [leaf.to(device=cpu) for leaf in leaves],
    )
    yield Case(
        "to, 200 leaves, a cast",
        lambda: tt.to(tree, half),
        {
            "delu": lambda: delu.to(tree, dtype=half),
            "tensordict": lambda: tensordict.to(half),
            "Lightning": lambda: apply_to_collection(
                tree, torch.Tensor, lambda x: x.to(dtype=half)
            ),
            "optree": lambda: optree.tree_map(lambda x: x.to(dtype=half), tree),
        },
        lambda: [leaf.to(dtype=half) for leaf in leaves],
    )
    yield Case(
        "detach, 200 leaves",
        lambda: tt.detach(tree),
        {
            "tensordict": tensordict.detach,
            "optree": lambda: optree.tree_map(torch.Tensor.detach, tree),
        },
        lambda: [leaf.detach() for leaf in leaves],
    )


def first_of(leaf, _other):
    return leaf


def mapping(name, ours, theirs, function=identity):
    """`ours` and `theirs` are the trees to map over side by side."""
    return Case(
        f"tree.map, {name}",
        lambda: tt.tree.map(function, *ours),
        {
            "jax.tree": lambda: jax.tree.map(function, *theirs),
            "optree": lambda: optree.tree_map(function, *theirs, namespace="bench"),
            "torch pytree": lambda: _pytree.tree_map(function, *theirs),
        },
    )


def cases():
    yield from moving()
    for leaves in (10, 200, 10_000):
        tree = dicts(leaves)
        yield mapping(f"{leaves:,} leaves in dicts", [tree], [tree])
        ours, theirs = (
            [cls(**block) for block in tree.values()] for cls in (Block, HandRegistered)
        )
        yield mapping(f"{leaves:,} leaves in dataclasses", [ours], [theirs])
    # Here no dict has the keys of another.
    state = {f"{block}.{name}": x for block, own in dicts(200).items() for name, x in own.items()}
    yield mapping("200 leaves in one dict", [state], [state])
    pair = [dicts(200), dicts(200)]
    yield mapping("two trees of 200 leaves in dicts", pair, pair, first_of)
