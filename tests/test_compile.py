"""Everything traces with `fullgraph=True`, and equals its eager result."""

import collections
import dataclasses
import enum
from typing import Any

import pytest
import torch
from corpus import KINDS, Counted, Pair, Plain
from helpers import needs_tracing, tree_error
from torch._dynamo.testing import CompileCounterWithBackend

import treetorch as tt

pytestmark = needs_tracing

A = torch.arange(12.0).view(6, 2)
B = torch.arange(6.0)
SETS_ATTRIBUTES = torch.__version__ < "2.14.0.dev0"  # on an OrderedDict, while it traces


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", fullgraph=True):
    return torch.compile(function, fullgraph=fullgraph, backend=backend)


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
    "partition by class": lambda x: tt.tree.partition(x, torch.Tensor),
    "at": lambda x: tt.tree.at(tt.tree.at(x, ("a",), x.a + 1), "rest.z.-1", x.a),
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
    "scan of a length": lambda x: tt.func.scan(lambda c, _: (c * 2, c), x.a, length=3),
    "grad of scan": lambda x: tt.func.grad(lambda y: scanned(y)[0]["total"])(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_on_a_class_first_seen_while_compiling(name):
    tree = mixed_tree()
    result = compiled(lambda x: FUNCTIONS[name](x))(tree)
    tt.tree.assert_close(result, FUNCTIONS[name](tree))


# Dynamo cannot make a SimpleNamespace.
@pytest.mark.parametrize(
    "kind", [k for k in KINDS if k.name != "SimpleNamespace"], ids=lambda k: k.name
)
def test_every_kind_traces(kind):
    def step(tree):
        return tt.to(tt.cat([tt.tree.map(torch.neg, tree), tree]), torch.float64)

    result = compiled(step, fullgraph=kind.name != "OrderedDict" or SETS_ATTRIBUTES)(
        kind.make(A, B)
    )
    kind.check(result, torch.cat([-A, A]).double(), torch.cat([-B, B]).double())


def test_frozen_dataclasses_nest():
    cls = dataclasses.make_dataclass("Frozen", ["a", "b"], frozen=True)
    tree = cls(cls(A, [cls(B, None)]), {"k": cls(A, B)})
    result = compiled(lambda x: tt.tree.map(torch.add, x, x))(tree)
    tt.tree.assert_close(result, tt.tree.map(lambda x: x * 2, tree))


def there_and_back(tree):
    return tt.to(tt.tree.map(torch.neg, tree), torch.float64)


def test_a_deque_keeps_its_maxlen():
    step = compiled(there_and_back)
    assert [step(collections.deque([A], n)).maxlen for n in (3, None, 5)] == [3, None, 5]


@pytest.mark.parametrize("fullgraph", [True, False])
def test_a_state_dict_keeps_its_metadata_or_is_refused(fullgraph):
    step, state = compiled(there_and_back, fullgraph=fullgraph), torch.nn.Linear(1, 1).state_dict()
    assert vars(step(collections.OrderedDict(state))) == {}
    if SETS_ATTRIBUTES or not fullgraph:
        assert vars(step(state)) == vars(state) != {}
    else:
        tree_error(lambda: step(state), "_metadata", "dict(state)")


IDS = torch.tensor([1, 2**24 + 1])
NAMES = ("a", "b", "c", "d", "e", "f")
REFUSED = {
    "to": (lambda x: tt.to(x, torch.float32), IDS, "floating_only=True"),
    "complex": (lambda x: tt.to(x, torch.float32), B * 1j, "imaginary part"),
    "cat": (lambda x: tt.cat([x, Plain(B, [B])]), IDS, "cannot hold"),
    "stack": (lambda x: tt.stack([x, Plain(B, [B[:2]])]), IDS, "cannot hold"),
    "ravel": (lambda x: tt.tree.ravel(x)[0], IDS, "cannot hold"),
    "tuple": (lambda x: tt.index(x, 0), NAMES, "tt.static"),
    "range": (lambda x: tt.cat([x, x]), range(6), "tt.static"),
    "fused list": (lambda x: tt.cat([x, x]), [B, B[:1]], "tt.Column"),
    "stacked list": (lambda x: tt.stack([x, x]), ["a", "b"], "tt.Column"),
    "module": (tt.func.grad(lambda x: x.a.sum()), torch.nn.Linear(1, 1), "functional_call"),
    "column": (tt.func.vmap(lambda x: x.a), list(NAMES), "in_dims"),
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("fullgraph", [True, False])
def test_what_is_refused_in_eager_mode_is_refused_alike(name, fullgraph):
    function, leaf, advice = REFUSED[name]
    tree = Plain(B, (leaf,) if name in ("tuple", "range") else [leaf])
    expected = tree_error(lambda: function(tree), advice)
    step = torch.compile(lambda x: function(x), fullgraph=fullgraph, backend="eager")
    tree_error(lambda: step(tree), str(expected), path=expected.path)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_checks_the_integers_of_each_call(backend):
    counter = CompileCounterWithBackend(backend)
    step = compiled(lambda x: tt.to(x, torch.bfloat16)["ids"] * 2, counter)
    assert step({"ids": torch.tensor([256, 2**40])}).tolist() == [512, 2**41]
    tree_error(lambda: step({"ids": torch.tensor([256, 257])}), "to: ", path=("ids",))
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [True, False])
def test_an_exported_program_checks_its_integers_without_treetorch(strict):
    class Cast(torch.nn.Module):
        def forward(self, ids):
            return tt.to({"ids": ids}, torch.float32)["ids"]

    program = torch.export.export(Cast(), (IDS * 0,), strict=strict)
    assert not any("treetorch" in str(node.target) for node in program.graph.nodes)
    assert program.module()(IDS - 1).tolist() == [0, 2**24]
    with pytest.raises(RuntimeError, match="floating_only=True"):
        program.module()(IDS)


def test_the_number_of_rows_may_change_without_a_recompile():
    counter = CompileCounterWithBackend("eager")
    step = torch.compile(lambda x: tt.cat([x, x]), fullgraph=True, dynamic=True, backend=counter)
    for rows in (4, 5, 6):
        assert len(step({"x": torch.ones(rows), "size": (8, 8), "tag": "a"})["x"]) == 2 * rows
    assert counter.frame_count == 1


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
