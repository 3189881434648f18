"""Every verb sees the same tree, whatever ran before."""

import collections
import enum
import gc
import itertools
import weakref

import numpy as np
import pytest
import torch
from corpus import Bare, Plain, TaggedDict, state_dict
from helpers import assert_equal, run_python, tree_error

import treetorch as tt

X = torch.arange(2.0)

FRESH_AND_AGAIN = """
import collections, torch, treetorch as tt
x = torch.ones(1)
other = collections.OrderedDict(a=x)
other.mask = x
for _ in range(3):
    try:
        tt.tree.map(torch.add, {"a": x}, other)
    except tt.TreeError as error:
        print("extra attribute 'mask'" in str(error))
    tt.tree.leaves(x)
"""


def test_map_never_drops_the_tensor_attribute_of_an_ordered_dict():
    assert run_python("-c", FRESH_AND_AGAIN).split() == ["True"] * 3


@pytest.mark.parametrize("make", [dict, lambda **x: collections.defaultdict(list, x)])
def test_a_state_dict_stands_opposite_other_dicts(make):
    for trees in itertools.permutations([make(a=X, b=X), state_dict(X, X)]):
        assert_equal(dict(tt.tree.map(torch.add, *trees)), {"a": X * 2, "b": X * 2})


def overriding(base, *names):
    def lie(self, *_):
        raise AssertionError("the override was called")

    return type("Overriding", (base,), {"__slots__": (), **dict.fromkeys(names, lie)})


RAW = {
    dict: lambda: overriding(dict, "__getitem__", "items", "values", "keys")(a=X),
    list: lambda: overriding(list, "__getitem__", "__iter__")([X]),
    tuple: lambda: overriding(tuple, "__getitem__", "__iter__")([X]),
    set: lambda: overriding(set, "__iter__")([X]),
}


@pytest.mark.parametrize("base", RAW)
def test_a_subclass_is_read_raw_by_every_verb(base):
    def stored(result):
        assert type(result) is type(tree)
        (value,) = dict.values(result) if base is dict else base.__iter__(result)
        return value.tolist()

    tree = RAW[base]()
    assert stored(tt.cat([tree, tree])) == [0, 1, 0, 1]
    assert stored(tt.stack([tree, tree])) == stored(tt.collate([tree, tree])) == [[0, 1], [0, 1]]
    assert stored(tt.index(tree, [1])) == [1]
    assert stored(tt.tree.map(torch.add, tree, tree)) == [0, 2]
    assert stored(tt.cat([[tree]] * 2)[0]) == [0, 1, 0, 1]
    assert stored(tt.to(tree, torch.int8)) == stored(tt.to_(tree, torch.int8)) == [0, 1]
    assert len(tt.utils.get_tensors(tree)) == 1


def test_a_numpy_key_is_the_key_that_it_equals():
    tt.tree.leaves({40: "a", 41: "b"})
    tree = {np.int64(40): "a", 41: "b"}
    rebuilt = tt.tree.unflatten(tt.tree.structure(tree), tt.tree.leaves(tree))
    assert repr(rebuilt) == repr(tree)
    assert tt.tree.structure(tree) == tt.tree.structure({41: "b", 40: "a"})
    assert tt.tree.leaves({"z": 2, np.int64(40): 0, 41: 1}) == [0, 1, 2]


class Side(enum.Enum):
    RIGHT = "r"
    LEFT = "l"
    BOTH = "b"


class Access(enum.Flag):
    READ = 2
    WRITE = 1


@pytest.mark.parametrize(
    "keys",
    [
        list(Side),
        [Access.READ, Access.WRITE, Access.READ | Access.WRITE],
        [Side.RIGHT, Side.LEFT, 3, "a"],
        [(Side.RIGHT, 1), (Side.RIGHT, 2), (Side.LEFT, 0)],
        [(1, None), (1, "a"), ("a", 1)],
        [frozenset("a"), frozenset("ac"), frozenset("b")],
        [1j, 2j, 1 + 0.5j],
        [torch.float16, torch.float32, torch.int8],
        [float, int, str],
    ],
)
def test_equal_dicts_have_one_order(keys):
    for written in itertools.permutations(keys):
        tree = {key: keys.index(key) for key in written}
        assert tt.tree.leaves(tree) == sorted(tree.values())
        assert list(tt.tree.map(str, tree)) == list(written)


@tt.register
class Closed:
    """Keeps its tensor where only its flatten function finds it."""

    def __init__(self, value):
        self.get = lambda: value

    def tree_flatten(self):
        return (self.get(),), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


@pytest.mark.parametrize("make", [lambda: TaggedDict("t", a=X), lambda: Plain(X, X)])
def test_a_tensor_in_a_closure_is_found_in_an_attribute(make):
    tree = make()
    tree._extra = {"deep": Closed(X)}
    assert tt.to(tree, torch.float64)._extra["deep"].get().dtype == torch.float64
    assert tt.cat([tree, tree])._extra["deep"].get().tolist() == [0, 1, 0, 1]


def test_a_tensor_in_a_closure_is_found_in_a_list_and_in_a_plain_object():
    assert tt.index([Closed(X)], 1)[0].get() == 1
    assert tt.to(Bare(Closed(X), 1), torch.float64).a.get().dtype == torch.float64
    tree_error(lambda: tt.to_numpy([Bare(Closed(X), 1)]), "Bare hides arrays", path=(0,))
    assert tt.utils.get_tensors(Bare(Closed(X), 1))[0] is X


def test_hidden_arrays_are_not_left_out_of_a_vector_or_a_checkpoint():
    tree = {"w": X, "hidden": Bare(X, 1)}
    tree_error(lambda: tt.tree.ravel(tree), "ravel: Bare hides arrays", path=("hidden",))
    tree_error(lambda: tt.tree.from_flat_dict({"w": X}, tree), "hides arrays", path=("hidden",))
    assert tt.tree.from_flat_dict(tt.tree.to_flat_dict(tree), tree)["hidden"] is tree["hidden"]
    assert tt.tree.ravel({"w": X, "config": Bare(1, 2)})[0].tolist() == [0, 1]


def test_describe_shows_what_hides_arrays():
    assert tt.describe({"k": Bare(X, 1)}).splitlines()[1:] == [
        "  ['k']  Bare, which hides arrays. Call tt.register(Bare) to include them, "
        "or tt.register_leaf(Bare) if they are not meant to take part.",
        "total: 0 arrays, 0 B, not counting those hidden in Bare",
    ]
    assert tt.describe(tt.Column([Bare(X, 1)])).endswith("hidden in Bare")


@pytest.mark.parametrize("first", range(3))
def test_every_object_of_a_cycle_holds_what_one_of_them_does(first):
    ring = [Bare(None, None) for _ in range(3)]
    for position, obj in enumerate(ring):
        obj.a = ring[position - 1]
    bare = Bare(None, None)
    bare.a = Bare(bare, None)
    ring[0].b, ring[0].c = bare, X
    moved = tt.to([ring[first], bare], torch.float64)
    assert ring[0].c.dtype == torch.float64
    assert tt.describe(ring[first:] + ring[:first] + moved[1:]).count("which hides") == 3


@pytest.mark.parametrize("declare", [tt.register, tt.register_leaf, lambda cls: cls])
@pytest.mark.parametrize("bases", [(), (dict,), (Plain,), (collections.UserList,)])
def test_a_class_is_freed_after_unregister(declare, bases):
    cls = declare(type("Passing", bases, {}))
    obj = cls(X, X) if bases == (Plain,) else cls()
    obj.x = X.clone()
    tt.describe(tt.to(tt.tree.map(lambda x: x, [obj]), "cpu"))
    tt.utils.get_tensors(obj)
    tt.unregister(cls)
    reference = weakref.ref(cls)
    del cls, obj
    gc.collect()
    assert reference() is None


def test_a_structure_keeps_no_leaf_alive():
    leaf = torch.ones(1)
    reference = weakref.ref(leaf)
    treedef = tt.tree.structure({"b": [leaf], "a": Plain(leaf, {leaf})})
    del leaf
    assert (reference(), treedef.num_leaves) == (None, 3)
