"""The walk's two builds agree, and what it does by itself is what the nodes would do."""

import collections
import dataclasses
import inspect
import os

import pytest
import torch
from corpus import KINDS, Bare, FrozenSlotted, Pair, Plain, Registered
from helpers import assert_equal, run_python
from hypothesis import given
from hypothesis import strategies as st

import treetorch as tt
from treetorch._tree import builds, errors, graph, structure, walk
from treetorch._tree.nodes import base
from treetorch._tree.registry import record_of

X, Y = torch.zeros(2), torch.ones(2)
VIEWS = (base.TREE, base.ROWS)

BY_ITSELF = [
    (base.NONE, None),
    (base.TUPLE, (X, Y)),
    (base.TUPLE, Pair(X, Y)),
    (base.LIST, [X, Y]),
    (base.DICT, {"a": X, "b": Y}),
    (base.DICT, {"b": X, "a": Y}),
    (base.FIELDS, Plain(X, Y)),
    (base.FIELDS, dataclasses.make_dataclass("Frozen", ["a", "b"], frozen=True)(X, Y)),
    (base.SLOTS, FrozenSlotted(a=X, b=Y)),
]

trees = st.recursive(
    st.integers(0, 9) | st.none() | st.sampled_from(["text", X, Y]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "b", "c", 1]), inner, max_size=3)
        | st.dictionaries(st.sampled_from("ab"), inner).map(collections.OrderedDict)
        | st.one_of(st.builds(cls, inner, inner) for cls in (Pair, Plain))
        | st.builds(FrozenSlotted, a=inner, b=inner)
    ),
    max_leaves=12,
)


def ids(values):
    return [id(value) for value in values]


def flatten_by_nodes(tree, purpose):
    """The plain twin of the walk: it asks the node about everything."""
    record = record_of(type(tree))
    if record.node is None:
        return [tree], None
    children, metadata = record.node.flatten(tree, purpose, lambda _: False)
    flats = [flatten_by_nodes(child, purpose) for child in children]
    leaves = [leaf for own, _ in flats for leaf in own]
    return leaves, (base.CALL, record, metadata, [subtree for _, subtree in flats], len(leaves))


def test_compiled_says_which_build_runs():
    def note_callers(_):
        files.update(os.path.basename(frame.filename) for frame in inspect.stack(0))

    files = set()
    tt.tree.leaves([X], note_callers)
    assert ("walk.py" not in files) == tt.COMPILED


@pytest.mark.slow
def test_the_environment_turns_the_compiled_build_off(monkeypatch):
    monkeypatch.setenv("TREETORCH_PURE", "1")
    script = "import sys, treetorch as tt; print(tt.COMPILED, 'compiled_walk' in str(sys.modules))"
    assert run_python("-c", script).split() == ["False", "False"]


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize(
    "verb", [tt.detach, lambda x: tt.func.grad(torch.sum)(x), lambda x: tt.func.vmap(torch.neg)(x)]
)
def test_an_older_torch_says_what_tracing_needs(verb, fullgraph, monkeypatch):
    monkeypatch.setattr(errors, "CAN_TRACE", False)
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="needs torch 2.13 or newer"):
        torch.compile(lambda x: verb(x + 1), fullgraph=fullgraph, backend="eager")(X)
    assert verb(X).shape == X.shape


@pytest.mark.parametrize(("kind", "tree"), BY_ITSELF, ids=lambda value: type(value).__name__)
def test_the_usual_containers_never_reach_their_node(kind, tree, monkeypatch):
    for method in ("flatten", "unflatten", "align"):
        monkeypatch.setattr(record_of(type(tree)).node, method, None)
    assert builds.flatten(tree)[1][0] == kind
    for verb in (tt.tree.map, tt.tree.map_with_path):
        assert repr(verb(lambda *x: x[-1], tree, tree)) == repr(tree)
    assert repr(tt.to(tree, "cpu")) == repr(tt.uncollate(tt.collate([(X, tree)] * 2))[1][1])


@pytest.mark.parametrize("make", [Registered, lambda a, b: {2: a, 1: b}])
def test_later_samples_are_read_by_the_names_of_the_first(make, monkeypatch):
    monkeypatch.setattr(record_of(type(make(X, Y))).node, "align", None)
    batch = tt.collate([make(X, Y), make(Y, X)])
    assert_equal(
        tt.tree.leaves(batch), tt.tree.leaves(make(torch.stack([X, Y]), torch.stack([Y, X])))
    )


@given(trees, st.sampled_from(VIEWS))
def test_both_builds_do_what_the_nodes_do(tree, purpose):
    expected, plain = flatten_by_nodes(tree, purpose)
    for build in (builds, walk):
        leaves, skeleton = build.flatten(tree, None, purpose)
        groups, shared = build.flatten_many([tree] * 3, None, purpose)
        assert ids(leaves) == ids(expected)
        assert [ids(group) for group in groups] == [[id(leaf)] * 3 for leaf in expected]
        assert tt.tree.TreeDef(skeleton) == tt.tree.TreeDef(shared) == tt.tree.TreeDef(plain)
        assert structure.leaf_paths(skeleton) == structure.leaf_paths(plain)
        for other in (builds, walk):
            assert repr(other.unflatten(skeleton, leaves)) == repr(other.unflatten(plain, leaves))
            assert repr(other.unflatten_many(shared, groups, 3)) == repr([tree] * 3)


@given(trees, trees)
def test_both_builds_refuse_the_same(first, second):
    def outcome(build):
        try:
            return [ids(group) for group in build.flatten_many([first, second])[0]]
        except tt.TreeError as error:
            return str(error)

    assert outcome(builds) == outcome(walk)


@given(trees)
def test_to_gives_the_same_through_the_graph(tree):
    shared = [X]
    moved, first, second = tt.to([tree, shared, shared], torch.float64)
    assert first is second
    assert repr(moved) == repr(tt.to(tree, torch.float64))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_a_tree_is_converted_without_the_graph(kind, monkeypatch):
    monkeypatch.setattr(graph, "Graph", None)
    tree = {"own": kind.make(X, Y), "rest": [None, None, (), (), Bare(1, 2), X]}
    moved = tt.to(tree, torch.float64)
    kind.check(moved["own"], X.double(), Y.double())
    assert moved["rest"][-1] is kind.read(moved["own"])[0]


def test_dicts_of_one_length_keep_their_own_keys():
    tree = [{"b": 1, "a": 2}, {"b": 3, "c": 4}, {"a": 5, "b": 6}, {"a": 7, 0: 8}, {"a": 9, "b": 0}]
    assert tt.tree.leaves(tree) == [2, 1, 3, 4, 5, 6, 8, 7, 9, 0]
    assert repr(tt.tree.map(lambda x: x, tree)) == repr(tt.to(tree, "cpu")) == repr(tree)


def test_descriptors_of_fields_are_passed_by():
    class Doubling:
        def __get__(self, obj, cls):
            return 0 if obj is None else vars(obj)["a"]

        def __set__(self, obj, value):
            vars(obj)["a"] = value * 2

    doubling = Doubling()

    @dataclasses.dataclass
    class Guarded:
        a: torch.Tensor = doubling

    assert tt.cat([Guarded(Y), Guarded(Y)]).a.tolist() == [2] * 4


def test_a_slot_that_is_unset_is_not_filled_by_getattr():
    class Lenient:
        __slots__ = ("a", "b")

        def __getattr__(self, name):
            return X

    obj = Lenient()
    obj.a = Y
    assert ids(tt.tree.leaves(obj)) == [id(Y)]
