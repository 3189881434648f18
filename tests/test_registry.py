import argparse
import array
import collections
import dataclasses
import enum
import fractions
import functools
import itertools
import os
import pathlib
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import optree
import pydantic
import pytest
import torch
from corpus import Bare, Counted, OwnMapping, Pair, Plain, TaggedDict
from helpers import assert_equal, run_python, tree_error
from torch.utils import _pytree

import treetorch as tt

X = torch.ones(2)


def fresh_plain():
    return type("Fresh", (Bare,), {})


def fresh_dataclass():
    return dataclasses.make_dataclass("Fresh", ["a", "b"])


class Colour(enum.Enum):
    RED = 1


@pytest.mark.parametrize(
    "value",
    [
        *("text", b"bytes", bytearray(2), range(3), Colour.RED, torch.Size([1, 2]), torch.float32),
        *(torch.device("cpu"), Plain, len, pathlib.Path("a"), uuid.UUID(int=1), os.environ),
        *(fractions.Fraction(1, 2), collections.UserString("a"), array.array("i", [1])),
        *(memoryview(b"a"), time.gmtime(0), sys.version_info, argparse.Namespace(a=1), object()),
        *(torch.nn.Linear(1, 1), torch.nn.Sequential(), torch.nn.Parameter(X), Bare(1, 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_leaves(value):
    for _ in range(2):
        (leaf,) = tt.tree.leaves([value])
        assert leaf is value


def test_rebuilding_does_not_run_post_init():
    @dataclasses.dataclass
    class Image:
        pixels: torch.Tensor

        def __post_init__(self):
            self.pixels = self.pixels / 255

    assert_equal(tt.to(Image(X * 255), torch.float64).pixels, X.double())


def test_an_attribute_that_is_no_field_is_data_only_if_it_holds_arrays():
    for obj in (Plain(X, X), TaggedDict("t", a=X)):
        obj.note, obj.mask = "kept", [X]
        doubled = tt.tree.map(lambda x: x * 2, obj)
        assert doubled.note == "kept"
        assert_equal(doubled.mask, [X * 2])


def test_public_attributes_follow_the_rows():
    record, mapping = Plain(X, X), TaggedDict("t", a=X)
    record.names = mapping.names = ["a", "b"]
    assert tt.index(record, [1]).names == tt.index(mapping, [1]).names == ["b"]
    samples = [Plain(X, X), Plain(X, X)]
    samples[0].length, samples[1].length = 3, 4
    assert tt.collate(samples).length.tolist() == [3, 4]


def test_a_cached_property_is_computed_anew():
    obj = Counted(torch.arange(3), torch.arange(3))
    assert obj.first is obj.a
    assert tt.index(obj, [2]).first.tolist() == [2]


def test_a_field_that_still_reads_its_class_default_is_a_child():
    @dataclasses.dataclass
    class Step:
        x: torch.Tensor
        visits: int = dataclasses.field(init=False, default=0)

    visited = Step(X)
    visited.visits = 2
    assert tt.collate([Step(X), visited]).visits.tolist() == [0, 2]


def test_bookkeeping_is_not_shared_with_the_source():
    source = OwnMapping(["tags"], [("a", X)])
    rebuilt = tt.to(source, "cpu")
    rebuilt._order.append("b")
    rebuilt.tag.append("more")
    assert (list(source), source.tag) == (["a"], ["tags"])


@pytest.mark.parametrize("keys", [("a", "b"), (1j, 2j), ("a", 1), (frozenset("a"), frozenset("b"))])
@pytest.mark.parametrize(
    "make", [dict, collections.OrderedDict, collections.UserDict, lambda x: OwnMapping("t", x)]
)
def test_mapping_entries_are_matched_by_key(keys, make):
    first = make([(keys[1], X), (keys[0], X * 10)])
    second = make([(keys[0], X * 20), (keys[1], X * 2)])
    for joined in (
        *(tt.tree.map(lambda *x: torch.cat(x), first, second) for _ in range(2)),
        tt.cat([first, second]),
    ):
        assert list(joined) == [keys[1], keys[0]]
        assert [x.tolist() for x in joined.values()] == [[1, 1, 2, 2], [10, 10, 20, 20]]


def test_a_container_that_computes_its_items_is_refused_with_the_way_out():
    class Lazy(Mapping):
        def __getitem__(self, key):
            return torch.zeros(1)

        def __iter__(self):
            return iter("a")

        def __len__(self):
            return 1

    tree_error(lambda: tt.to({"k": Lazy()}, "meta"), "tt.register(Lazy, flatten", path=("k",))


def test_a_sequence_over_one_tensor_is_a_node():
    class Frames(Sequence):
        def __init__(self, video):
            self.video = video

        def __getitem__(self, position):
            return self.video[position]

        def __len__(self):
            return len(self.video)

    assert len(tt.cat([Frames(X), Frames(X)])) == 4


def test_a_dataclass_with_state_in_c_is_refused():
    @dataclasses.dataclass
    class FailureError(Exception):
        loss: torch.Tensor

    tree_error(lambda: tt.to(FailureError(X), "meta"), "cannot rebuild FailureError")
    with pytest.raises(TypeError, match="needs flatten and unflatten"):
        tt.register(FailureError)


def test_a_pydantic_root_model_keeps_its_state():
    moved = tt.to(pydantic.RootModel[Any]([X]), torch.float64)
    assert_equal(moved.model_dump(), [X.double()])


def test_sets_have_members_but_no_pairs():
    assert tt.tree.map(lambda x: x + 1, {2, 1}) == {2, 3}
    assert tt.cat([(X, {1, "a"}), (X, {"a", 1})])[1] == {1, "a"}
    tree_error(lambda: tt.cat([{X, X + 1}, {X + 2, X + 3}]), "no order")
    pairs = {(X, 1), (X + 1, 2)}
    assert tt.tree.leaves(tt.tree.map(lambda a, b: a is b, pairs, set(pairs))) == [True, True]
    tree_error(lambda: tt.tree.broadcast(pairs, pairs), "no order")


def test_register_replaces_and_unregister_restores():
    cls = fresh_dataclass()
    assert tt.tree.leaves(cls(1, 2)) == [1, 2]
    assert cls not in _pytree.SUPPORTED_NODES
    for _ in range(2):
        assert tt.register(cls, static=["b"]) is cls
        assert tt.tree.leaves(cls(1, 2)) == [1]
    assert tt.register_leaf(cls) is cls
    assert tt.tree.leaves(cls(1, 2)) == [cls(1, 2)]
    assert optree.tree_leaves(cls(1, 2), namespace=tt.NAMESPACE) == [cls(1, 2)]
    tt.unregister(cls)
    assert tt.tree.leaves(cls(1, 2)) == [1, 2]
    assert cls not in _pytree.SUPPORTED_NODES


def test_a_named_tuple_can_be_a_leaf_or_have_its_own_functions():
    point = collections.namedtuple("Point", "x y")
    assert tt.tree.leaves([point(1, 2)]) == [1, 2]
    tt.register_leaf(point)
    assert tt.tree.leaves([point(1, 2)]) == [point(1, 2)]
    tt.register(point, lambda p: ((p.x,), p.y), lambda y, children: point(*children, y))
    assert tt.tree.map(lambda x: x + 10, point(1, 2)) == point(11, 2)
    assert optree.tree_leaves(point(1, 2), namespace=tt.NAMESPACE) == [1]


def test_a_tensor_subclass_can_be_a_node():
    class Scaled(torch.Tensor):
        pass

    tt.register(Scaled, lambda x: ((x.as_subclass(torch.Tensor), 2), None), lambda _, c: c)
    assert [len(tt.tree.leaves(X.as_subclass(Scaled))) for _ in range(2)] == [2, 2]


def test_classes_of_the_same_shape_are_told_apart():
    with_state = type("WithState", (Pair,), {})(X, X)
    with_state.tag = "kept"
    keyed = TaggedDict("t")
    keyed.update({X: 1, "b": 2})
    for _ in range(2):
        tt.to(Pair(X, X), torch.float64)
        tt.to(Plain(1, 2), torch.float64)
    assert tt.to(with_state, torch.float64).tag == "kept"
    assert next(iter(tt.to(keyed, torch.float64))).dtype == torch.float64


@pytest.mark.parametrize("registry", ["torch", "optree"])
def test_a_leaf_becomes_a_node_when_another_registry_learns_of_it(registry):
    cls = fresh_plain()
    assert len(tt.tree.leaves(cls(1, 2))) == 1
    flatten = lambda x: ([x.a, x.b], None)  # noqa: E731
    if registry == "torch":
        _pytree.register_pytree_node(cls, flatten, lambda c, _: cls(*c))
    else:
        optree.register_pytree_node(cls, flatten, lambda _, c: cls(*c), namespace=tt.NAMESPACE)
    assert tt.tree.leaves(cls(1, 2)) == [1, 2]
    assert len(tt.cat([cls(X, X), cls(X, X)]).b) == 4
    tt.register(cls)


def test_arrays_in_static_values_compare_by_value():
    cls = tt.register(fresh_plain(), static="b")
    assert len(tt.cat([cls(X, torch.arange(3)), cls(X, torch.arange(3))]).a) == 4
    tree_error(lambda: tt.cat([cls(X, torch.arange(3)), cls(X, torch.ones(3))]), "static 'b'")


def test_static_takes_the_arguments_of_field():
    field = tt.static(default_factory=list, metadata={"doc": "kept"}, repr=False)
    assert (field.default_factory, field.metadata["doc"], field.repr) == (list, "kept", False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tt.register(Plain(1, 2)), TypeError, "expected a class"),
        (lambda: tt.register(fresh_plain(), len), TypeError, "both"),
        (lambda: tt.register(fresh_plain(), len, len, static=["a"]), TypeError, "metadata"),
        (lambda: tt.register(fresh_dataclass(), static=["c"]), ValueError, "no field 'c'"),
        (lambda: tt.register(Pair, static=["a"]), TypeError, "does not apply"),
        (lambda: tt.register(dict, len, len), ValueError, "built in"),
        (lambda: tt.register_leaf(list), ValueError, "built in"),
    ],
)
def test_bad_registrations(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "flatten", [lambda x: (x.a, None), lambda x: [x.a], lambda x: ([1], 0, "ab")]
)
def test_a_bad_flatten_function_is_named(flatten):
    cls = tt.register(fresh_plain(), flatten, lambda *_: None)
    tree_error(lambda: tt.tree.leaves({"k": cls(X, X)}), "bad flatten function", path=("k",))


def test_first_sight_from_many_threads():
    classes = [fresh_dataclass() for _ in range(100)]
    barrier, results = threading.Barrier(8), []

    def work(verb):
        for cls in classes:
            barrier.wait(30)
            results.append(verb(cls(X, X)).b.dtype)

    verbs = [lambda x: tt.to(x, torch.float64), lambda x: tt.tree.map(torch.Tensor.double, x)]
    threads = [threading.Thread(target=work, args=[verb]) for verb in verbs * 4]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results == [torch.float64] * 800


@pytest.mark.slow
def test_a_treedef_loads_in_a_process_that_has_not_met_its_classes(tmp_path):
    (tmp_path / "treedef").write_bytes(pickle.dumps(tt.tree.structure(collections.UserDict(a=[1]))))
    script = (
        "import pickle, sys, treetorch as tt\n"
        "print(repr(tt.tree.unflatten(pickle.load(open(sys.argv[1], 'rb')), [5]).data))"
    )
    assert run_python("-c", script, tmp_path / "treedef") == "{'a': [5]}\n"


def is_interrupted_at(step, call):
    """Python handles a signal where a function starts, and where one written in C has returned."""
    steps = 0

    def interrupt(frame, event, _):
        nonlocal steps
        steps += event in ("call", "c_return")
        if steps == step and frame.f_code.co_name != "is_interrupted_at":
            steps += 1
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return steps >= step


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from a generator
@pytest.mark.parametrize("change", ["first sight", "register", "register again", "unregister"])
def test_the_next_call_works_wherever_ctrl_c_came(change):
    x = torch.arange(2)
    for step in itertools.count(1):
        cls = dataclasses.make_dataclass("Fresh", ["x"])
        tree = cls(x)
        tree.names = ["a", "b"]  # only the inferred node makes this a column
        if change in ("register again", "unregister"):
            tt.register(cls)
        verb = {"first sight": lambda c: tt.tree.leaves(c(x)), "unregister": tt.unregister}
        if not is_interrupted_at(step, functools.partial(verb.get(change, tt.register), cls)):
            break
        assert tt.index(tree, 1).names == "b"
        assert torch.vmap(lambda row: row.x)(tt.register(cls)(x)).tolist() == [0, 1]
        assert optree.tree_leaves(cls(1), namespace=tt.NAMESPACE) == [1]
        tt.unregister(cls)
    assert step > 10


@pytest.mark.parametrize("parts", [(5, None), ((1,), None, 5)], ids=str)
def test_a_flatten_function_whose_parts_cannot_be_iterated(parts):
    cls = tt.register(type("Odd", (), {}), lambda _: parts, lambda *_: None)
    tree_error(lambda: tt.tree.leaves({"k": cls()}), "Odd", "cannot be iterated", path=("k",))
