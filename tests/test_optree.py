"""optree's namespace is the registry of record, in both directions."""

import collections
import dataclasses
import enum
import time

import optree
import pytest
import torch
from corpus import KINDS, Bare
from helpers import run_python
from torch.utils import _pytree

import treetorch as tt
from treetorch._tree import optree_bridge

X, Y = torch.zeros(2), torch.ones(2)


def their_leaves(tree):
    return optree.tree_flatten(tree, namespace=tt.NAMESPACE)[0]


def ids(values):
    return [id(value) for value in values]


def only(name):
    return lambda obj: ([getattr(obj, name)], None), lambda _, children: children


def fresh_dataclass():
    return dataclasses.make_dataclass("Fresh", ["a", "b"])


@pytest.mark.parametrize("outer", KINDS, ids=lambda kind: kind.name)
def test_the_leaves_are_those_of_optree(outer):
    takes_trees = not outer.name.lower().startswith("tensor")
    for inner in KINDS if takes_trees else [None]:
        tree = outer.make(inner.make(X, Y) if inner else X, Y + 1)
        assert ids(tt.tree.leaves(tree)) == ids(their_leaves(tree)), inner


def with_attribute():
    tree = collections.OrderedDict(a=1)
    tree.mask = X
    return tree


Side = enum.Enum("Side", "RIGHT LEFT")
Point = tt.register_leaf(collections.namedtuple("Point", "x y"))


@pytest.mark.parametrize(
    ("tree", "ours", "theirs"),
    [
        (with_attribute(), [1, X], [1]),
        ({Side.LEFT: 1, Side.RIGHT: 2}, [2, 1], [1, 2]),
        (Point(1, 2), [Point(1, 2)], [1, 2]),
        (time.gmtime(0), [time.gmtime(0)], list(time.gmtime(0))),
    ],
)
def test_the_differences_that_the_manual_lists(tree, ours, theirs):
    assert (tt.tree.leaves(tree), their_leaves(tree)) == (ours, theirs)


def test_the_order_of_a_dict_does_not_follow_the_mode_of_optree():
    with optree.dict_insertion_ordered(True, namespace=tt.NAMESPACE):
        assert (tt.tree.leaves({"b": 1, "a": 2}), their_leaves({"b": 1, "a": 2})) == (
            [2, 1],
            [1, 2],
        )


def test_optree_sees_an_inferred_class_once_it_has_been_met():
    tree = fresh_dataclass()(1, 2)
    assert their_leaves(tree) == [tree]
    assert tt.tree.leaves(tree) == their_leaves(tree) == [1, 2]


@pytest.mark.parametrize("is_met_before", [False, True])
@pytest.mark.parametrize("base", [Bare, torch.Tensor])
def test_registering_and_unregistering_through_optree(base, is_met_before):
    cls = type("Fresh", (base,), {"a": 1})
    obj = X.as_subclass(cls) if base is torch.Tensor else cls(1, 2)
    if is_met_before:
        assert ids(tt.tree.leaves(obj)) == [id(obj)]
    optree.register_pytree_node(cls, *only("a"), namespace=tt.NAMESPACE)
    assert tt.tree.leaves([obj, obj]) == [1, 1]
    optree.unregister_pytree_node(cls, namespace=tt.NAMESPACE)
    assert ids(tt.tree.leaves(obj)) == [id(obj)]


def test_an_entry_that_is_replaced_through_optree_is_replaced_here():
    cls = tt.register(fresh_dataclass(), *only("a"))
    assert tt.tree.leaves(cls(1, 2)) == [1]
    optree.unregister_pytree_node(cls, namespace=tt.NAMESPACE)
    optree.register_pytree_node(cls, *only("b"), namespace=tt.NAMESPACE)
    assert tt.tree.leaves(cls(1, 2)) == their_leaves(cls(1, 2)) == [2]
    assert cls not in _pytree.SUPPORTED_NODES
    tt.unregister(cls)
    assert tt.tree.leaves(cls(1, 2)) == their_leaves(cls(1, 2)) == [1, 2]


def test_a_class_that_has_been_met_is_unregistered_before_optree_takes_it():
    cls = fresh_dataclass()
    tt.tree.leaves(cls(1, 2))
    with pytest.raises(ValueError, match="already registered"):
        optree.register_pytree_node(cls, *only("a"), namespace=tt.NAMESPACE)
    tt.unregister(cls)
    optree.register_pytree_node(cls, *only("a"), namespace=tt.NAMESPACE)
    assert tt.tree.leaves(cls(1, 2)) == [1]


@pytest.mark.parametrize("is_met_before", [False, True])
def test_an_entry_of_torch_wins_over_inference_whenever_it_is_made(is_met_before):
    cls = fresh_dataclass()
    if is_met_before:
        assert tt.tree.leaves(cls(1, 2)) == [1, 2]
    _pytree.register_pytree_node(cls, *only("b"))
    assert tt.tree.leaves(cls(1, 2)) == their_leaves(cls(1, 2)) == [2]


def test_the_quick_lookup_is_the_public_one():
    cls = tt.register(fresh_dataclass())
    public = optree.register_pytree_node.get
    assert optree_bridge.entry_under((tt.NAMESPACE, cls)) is public(cls, namespace=tt.NAMESPACE)
    assert optree_bridge.entry_under(dict) is public(dict)
    assert optree_bridge.entry_under(cls) is None


REGISTER_WHILE_FLATTENING = """
import collections, sys, threading, optree, treetorch as tt
sys.setswitchinterval(1e-6)
tree = [collections.namedtuple("Point", "x")(1), collections.UserDict(a=1), object()]
done = threading.Event()

def flatten():
    while not done.is_set():
        optree.tree_flatten([*tree, collections.namedtuple("New", "x")(1)], namespace=tt.NAMESPACE)
        tt.tree.leaves(tree)
        # optree calls the node, whose search meets a new class and registers it.
        tree[1].unseen = type("Unseen", (list,), {})()

threads = [threading.Thread(target=flatten) for _ in range(3)]
for thread in threads:
    thread.start()
for _ in range(300):
    tt.unregister(tt.register(type("Passing", (), {})))
done.set()
print("done")
"""


@pytest.mark.slow
def test_one_thread_registers_while_others_flatten():
    assert run_python("-c", REGISTER_WHILE_FLATTENING, timeout=120) == "done\n"
