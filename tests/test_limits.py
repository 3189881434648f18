"""Large inputs take linear work, and endless ones are refused in little memory."""

import sys
import tracemalloc
import types

import pytest
import torch
from corpus import Bare, Plain
from helpers import tree_error

import treetorch as tt

X = torch.zeros(2)

VERBS = {
    "leaves": tt.tree.leaves,
    "map": lambda x: tt.tree.map(lambda *x: x[0], x, x),
    "to": lambda x: tt.to(x, torch.float64),
    "detach": tt.detach,
    "cat": lambda x: tt.cat([x, x]),
    "collate": lambda x: tt.collate([x, x]),
    "padded collate": lambda x: tt.collate([x, x], pad=0),
    "index": lambda x: tt.index(x, 0),
    "describe": tt.describe,
}


def refused(call, *fragments):
    tracemalloc.start()
    try:
        tree_error(call, *fragments)
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


def doubled(leaf, times, make=tuple):
    for _ in range(times):
        leaf = make((leaf, leaf))
    return leaf


@pytest.mark.parametrize("name", VERBS)
def test_a_long_list_that_contains_itself(name):
    tree = [X + n for n in range(10_000)]
    tree.append(tree)
    refused(lambda: VERBS[name](tree), "contains itself")


@pytest.mark.parametrize("name", [name for name in VERBS if name not in ("to", "detach")])
@pytest.mark.parametrize("leaf", [X, 1, ()], ids=["tensor", "number", "no leaf"])
def test_a_tuple_that_doubles(name, leaf):
    refused(lambda: VERBS[name](doubled(leaf, 40)), "too many repeats", "100,000,000")


@pytest.mark.parametrize("verb", [tt.to, tt.to_])
def test_to_keeps_what_doubles_shared(verb):
    moved = verb(doubled(X, 40), torch.float64)
    for _ in range(40):
        assert moved[0] is moved[1]
        moved = moved[0]
    assert moved.dtype == torch.float64


def test_endless_lists_of_numbers():
    deep, cycle = [1], []
    for _ in range(1200):
        deep = [deep]
    cycle += [cycle] * 10_000
    for lists, problem in (
        (deep, "200 levels"),
        (cycle, "itself"),
        (doubled(1, 40, list), "repeats"),
    ):
        for call in (
            lambda x=lists: tt.collate([x, x], pad=0),
            lambda x=lists: tt.collate([[1], x], pad=0),
            lambda x=lists: tt.utils.to_tensor(x, torch.int64),
        ):
            refused(call, problem)


def test_endless_static_values_compare():
    def holder(value):
        obj = Plain(X, X)
        obj._cycle, obj._doubled = [value], doubled(value, 40)
        obj._cycle.append(obj._cycle)
        return obj

    assert len(tt.cat([holder(1), holder(1)]).a) == 4
    tree_error(lambda: tt.cat([holder(1), holder(2)]), "static '_cycle'")


def test_a_flatten_function_that_makes_nodes_without_end():
    class Endless:
        pass

    tt.register(Endless, lambda _: ([Endless(), Endless()], None), lambda *_: Endless())
    for tree in (Endless(), [Endless()], Bare(Endless(), 1)):
        refused(lambda tree=tree: tt.index(tree, 0), "200 levels")


def test_a_large_tree_with_repeats_comes_whole():
    row = list(range(1000))
    tree = [{"row": row, "n": n} for n in range(600)]
    assert tt.tree.leaves(tree) == [leaf for n in range(600) for leaf in (n, *row)]
    assert tt.tree.map(lambda a, _: a, tree, tree) == tree
    assert tt.collate([tuple(map(tuple, [row] * 150))] * 2)[149][999].tolist() == [999, 999]


def test_what_a_large_tree_repeats_stays_shared_in_to():
    shared = [X] * 100
    _, first, second = tt.to([[0] * 300_000, shared, shared], torch.float64)
    assert first is second
    assert [x.dtype for x in first] == [torch.float64] * 100


def test_a_chain_of_plain_objects_may_have_any_length():
    chain = [Bare(X, None)]
    for _ in range(2000):
        chain.append(Bare(X, chain[-1]))
    tt.to(chain[-1], torch.float64)
    assert {link.a.dtype for link in chain} == {torch.float64}
    images = torch.zeros(1, 1, 1, 1)
    for link in chain[1:]:
        link.a = images
    error = tree_error(lambda: tt.to(chain[-1], torch.half, memory_format=torch.channels_last))
    assert error.path == ("b",) * 2000 + ("a",)
    assert all(link.a is images for link in chain[1:])


def count_calls(work):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def refer_to_their_list(size, value):
    objs = []
    objs += [Bare(objs, value) for _ in range(size)]
    return lambda: tt.to(objs, torch.float64)


def share_a_large_object(size, place):
    table = Bare([[n] for n in range(size)], None)
    samples = [Plain(X, table if place == "field" else None) for _ in range(size)]
    for sample in samples:
        sample._table = table if place == "attribute" else 0
    return lambda: tt.collate(samples)


def many_attributes(size):
    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):  # so that each comparison is a call
            return str.__eq__(self, other)

    tree = types.SimpleNamespace()
    vars(tree).update({Name(f"a{n}"): X for n in range(size)})
    return lambda: tt.cat([tt.to(tree, "cpu"), tree])


GROWING = {
    "objects with tensors refer to their list": lambda n: refer_to_their_list(n, X),
    "objects without tensors refer to their list": lambda n: refer_to_their_list(n, 1),
    "samples share an object in a field": lambda n: share_a_large_object(n, "field"),
    "samples share an object in an attribute": lambda n: share_a_large_object(n, "attribute"),
    "a namespace has many attributes": many_attributes,
}


@pytest.mark.parametrize("name", GROWING)
def test_the_work_is_linear(name):
    small, large = (count_calls(GROWING[name](size)) for size in (100, 800))
    assert large < 9 * small


def test_objects_that_refer_to_their_list_are_moved_with_it():
    objs = []
    objs += [Bare(objs, X) for _ in range(1000)]
    moved = tt.to(objs, torch.float64)
    assert moved is not objs
    assert all(obj.a is moved and obj.b.dtype == torch.float64 for obj in objs)
