"""Everything traces with `fullgraph=True`, and equals its eager result."""

import collections
import dataclasses
import enum
from typing import Any

import pytest
import torch
from corpus import KINDS, Counted, Pair, Plain
from helpers import needs_tracing
from torch._dynamo.testing import CompileCounterWithBackend

import treetorch as tt

pytestmark = needs_tracing

A = torch.arange(12.0).view(6, 2)
B = torch.arange(6.0)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def new_class():
    return dataclasses.make_dataclass("Fresh", [("a", Any), ("rest", Any), ("name", str, "n")])


def mixed_tree():
    rest = {"z": [B, None], "pair": Pair(A, 3), "state": Counted(A, B)}
    return new_class()(A, rest)


def loss(tree):
    return (tree.a**2).sum() * tree.rest["z"][0].sum()


def round_trip(tree):
    leaves, treedef = tt.tree.flatten(tree)
    return tt.tree.unflatten(treedef, leaves)


def pulled_back(tree):
    result, pull_back = tt.func.vjp(lambda x: {"loss": loss(x), "tree": x}, tree)
    return pull_back(result)


def scanned(tree):
    def step(carry, row):
        return {"total": carry["total"] + loss(row)}, row

    return tt.func.scan(step, {"total": 0.0}, tree, reverse=True)


FUNCTIONS = {
    "map": lambda x: tt.tree.map(lambda a, b: a + b, x, x),
    "map with is_leaf": lambda x: tt.tree.map(lambda a: a, x, is_leaf=lambda a: a is None),
    "leaves": tt.tree.leaves,
    "flatten": round_trip,
    "partition": lambda x: tt.tree.combine(*tt.tree.partition(x, torch.is_tensor)),
    "to": lambda x: tt.to(x, torch.float64),
    "to with keywords": lambda x: tt.to(x, "cpu", dtype=torch.float16, floating_only=True),
    "detach": lambda x: tt.detach(x),
    "cat": lambda x: tt.cat([x, x]),
    "padded cat": lambda x: tt.cat([x.a, x.a[:, :1]], pad=-1),
    "stack": lambda x: tt.stack([x, x], dim=1),
    "index by position": lambda x: tt.index(x, 1),
    "index by slice": lambda x: tt.index(x, slice(1, 3)),
    "index by tensor": lambda x: tt.index(x, x.a[:3, 0].long()),
    "grad": lambda x: tt.func.grad(loss)(x),
    "value_and_grad": lambda x: tt.func.value_and_grad(lambda y: (loss(y), y), has_aux=True)(x),
    "vmap": lambda x: tt.func.vmap(lambda y: y, out_dims=-1)(x),
    "vmap of grad": lambda x: tt.func.vmap(tt.func.grad(loss))(x),
    "map with only": lambda x: tt.tree.map(torch.add, x, x, only=torch.Tensor),
    "map with a predicate": lambda x: tt.tree.map(torch.neg, x, only=torch.is_tensor),
    "jvp": lambda x: tt.func.jvp(lambda y: (loss(y), y), (x,), (x,)),
    "jvp of grad": lambda x: tt.func.jvp(tt.func.grad(loss), (x,), (x,)),
    "vjp": pulled_back,
    "jacrev": lambda x: tt.func.jacrev(lambda y: {"loss": loss(y), "a": y.a.sin(), "n": 1})(x),
    "jacfwd": lambda x: tt.func.jacfwd(lambda y: (loss(y), y), has_aux=True)(x),
    "hessian": lambda x: tt.func.hessian(loss)(x),
    "vmap of jacrev": lambda x: tt.func.vmap(tt.func.jacrev(loss))(x),
    "scan": scanned,
    "grad of scan": lambda x: tt.func.grad(lambda y: scanned(y)[0]["total"])(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_on_a_class_first_seen_while_compiling(name):
    tree = mixed_tree()
    result = compiled(lambda x: FUNCTIONS[name](x))(tree)
    tt.tree.assert_close(result, FUNCTIONS[name](tree))


# Dynamo cannot make a SimpleNamespace, read `maxlen`, or see that a dict is its own `__dict__`.
# In torch 2.16 it cannot read the attributes of an OrderedDict either.
UNTRACEABLE = ("SimpleNamespace", "deque", "AttrDict", "OrderedDict")


@pytest.mark.parametrize(
    "kind", [k for k in KINDS if k.name not in UNTRACEABLE], ids=lambda k: k.name
)
def test_every_kind_traces(kind):
    def step(tree):
        return tt.to(tt.cat([tt.tree.map(torch.neg, tree), tree]), torch.float64)

    result = compiled(step)(kind.make(A, B))
    kind.check(result, torch.cat([-A, A]).double(), torch.cat([-B, B]).double())


def test_frozen_dataclasses_nest():
    cls = dataclasses.make_dataclass("Frozen", ["a", "b"], frozen=True)
    tree = cls(cls(A, [cls(B, None)]), {"k": cls(A, B)})
    result = compiled(lambda x: tt.tree.map(torch.add, x, x))(tree)
    tt.tree.assert_close(result, tt.tree.map(lambda x: x * 2, tree))


@pytest.mark.parametrize(
    "kind", [k for k in KINDS if k.name in UNTRACEABLE[1:]], ids=lambda k: k.name
)
def test_items_and_class_survive_where_other_state_cannot(kind):
    tree = kind.make(A, B)
    result = compiled(lambda x: tt.tree.map(torch.neg, x))(tree)
    assert type(result) is type(tree)
    tt.tree.assert_close(tt.tree.leaves(result), [-leaf for leaf in tt.tree.leaves(tree)])


def test_leaves_come_in_the_eager_order():
    tree = {"b": A, "a": B, "c": collections.OrderedDict(z=A + 1, y=B + 1)}
    torch.testing.assert_close(compiled(lambda x: tt.tree.leaves(x))(tree), [B, A, A + 1, B + 1])


def test_a_treedef_crosses_the_boundary_both_ways():
    leaves, treedef = tt.tree.flatten(Plain(A, {"b": B}))
    rebuilt = compiled(lambda xs: tt.tree.unflatten(treedef, [x + 1 for x in xs]))(leaves)
    torch.testing.assert_close(vars(rebuilt), {"a": A + 1, "b": {"b": B + 1}})
    assert compiled(lambda x: (x.a + 1, tt.tree.structure(x)))(rebuilt)[1] == treedef


def test_columns_follow_a_compiled_cat_and_slice():
    def step(tree):
        return tt.index(tt.cat([tree, tree]), slice(1, 3))

    result = compiled(step)({"x": B[:2], "names": ["a", "b"]})
    assert (result["x"].tolist(), result["names"]) == ([1.0, 0.0], ["b", "a"])


def test_new_classes_and_new_instances_cause_no_recompile():
    counter = CompileCounterWithBackend("aot_eager")
    step = compiled(lambda x: tt.to(tt.tree.map(torch.neg, x), torch.float64), counter)
    for number in range(20):
        result = step(Plain(A + number, {"b": Counted(B + 0, B + 1)}))
        torch.testing.assert_close(result.a, -(A + number).double())
        tt.tree.map(lambda x: x, new_class()(A, B))
        tt.register(new_class())
    assert counter.frame_count == 1


def test_registering_again_reaches_compiled_code():
    cls = new_class()
    step = compiled(lambda x: tt.tree.map(lambda leaf: leaf * 2, x))
    assert step(cls(A, B)).name == "nn"
    tt.register(cls, static=["name"])
    assert step(cls(A, B)).name == "n"


def test_enum_keys_come_in_the_eager_order():
    side = enum.Enum("Side", "RIGHT LEFT")
    leaves = compiled(lambda x: tt.tree.leaves(x))({side.LEFT: A, side.RIGHT: B})
    torch.testing.assert_close(leaves, [B, A])


def test_a_graph_break_inside_the_walk_is_survived():
    def is_leaf(value):
        torch._dynamo.graph_break()
        return value is None

    def step(tree):
        return tt.to(tt.tree.map(lambda x: x, tree, is_leaf=is_leaf), torch.float64)

    tree = mixed_tree()
    tt.tree.assert_close(torch.compile(step, backend="eager")(tree), step(tree))


def test_parameters_are_cast():
    moved = compiled(lambda x: tt.to(x, torch.float64))({"w": torch.nn.Parameter(A)})
    torch.testing.assert_close(moved, {"w": A.double()})


def test_inductor():
    def update(tree):
        return tt.tree.map(lambda p, g: p if g is None else p - g, tree, tt.func.grad(loss)(tree))

    tree = mixed_tree()
    tt.tree.assert_close(compiled(update, "inductor")(tree), update(tree))
