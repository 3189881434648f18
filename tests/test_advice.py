"""An error's advice works: each case is a call that fails, its advice, and what follows."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from corpus import Bare
from helpers import tree_error
from tensordict import NonTensorStack, TensorDict, lazy_stack
from tiny_bert import TEXTS, new_tokenizer
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

import treetorch as tt
from treetorch.distributed import all_gather, all_reduce

X, Y = torch.tensor([1, 2]), torch.tensor([3])
RAGGED = tt.Ragged.from_rows([X, Y])
MASKED = np.ma.array([1, 2], mask=[True, False])
PACKED = pack_sequence([X, Y])
LAZY = lazy_stack([TensorDict({"x": X}, [2])] * 2)
ENCODED = new_tokenizer()(TEXTS[:2], padding=True, return_tensors="pt")
NAMED = [TensorDict({"x": x, "n": NonTensorStack(*"ab"[: len(x)])}, [len(x)]) for x in (X, Y)]


@dataclasses.dataclass
class Static:
    x: object
    shared: object = tt.static()


@dataclasses.dataclass
class Fields:
    x: object
    varying: object


def made_in_inference_mode():
    with torch.inference_mode():
        return X.clone()


def without_grad(call):
    with torch.no_grad():
        return call()


def plain(value):
    """As nested lists and dicts."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def case(advice, call, bad, followed, expected):
    """`followed` is another input for the same call, or a call of its own."""
    following = followed if callable(followed) else lambda: call(followed)
    return pytest.param(lambda: call(bad), advice, following, expected, id=advice)


def write(target, value=5, idx=0):
    return tt.assign_(target, idx, value)


def second_row(tree):
    return tt.index(tree, 1)


def sum_of(values):
    return values.sum()


# fmt: off
CASES = [
    # Rows of different length
    case("tt.Ragged.from_rows takes", second_row, {"ids": [[1, 2], [3]]},
         {"ids": tt.Ragged.from_rows([[1, 2], [3]])}, {"ids": [3]}),
    case("one array a row in tt.Column", second_row, [X, [X, Y]], [X, tt.Column([X, Y])], [2, [3]]),
    case("Call padded()", lambda x: tt.split(x, 1, dim=1)[1], RAGGED, RAGGED.padded(), [[2], [0]]),
    case("isinstance(x, tt.Ragged)", lambda x: tt.tree.map(lambda a: a[1], x), [RAGGED],
         lambda: tt.tree.map(lambda a: a[1], [RAGGED], is_leaf=lambda x: isinstance(x, tt.Ragged)),
         [[3]]),
    case("A tt.Column can hold", lambda x: write(x, Y), RAGGED, tt.Column([X, X]), [[3], [1, 2]]),
    case("make it a tt.Ragged", lambda x: second_row(tt.data.Shards(x)), [X[None], Y[None]],
         [RAGGED[:1], RAGGED[1:]], [3]),
    case("Make a gap []", lambda x: next(tt.iter_batches(tt.Column(x), 2, pad=0)), [[1], None],
         [[1], []], [[1], [0]]),
    # Joining
    case("Pass pad=", tt.cat, [X[None], Y[None]],
         lambda: tt.cat([X[None], Y[None]], pad=0), [[1, 2], [3, 0]]),
    case("ragged=True to get a Column", tt.collate, [X, Y],
         lambda: tt.collate([X, Y], ragged=True), [[1, 2], [3]]),
    case("pad=... for lists of numbers", tt.collate, [[1, 2], [3]],
         lambda: tt.collate([[1, 2], [3]], pad=0), [[1, 2], [3, 0]]),
    case("and ragged=True", tt.collate, [["a", "b"], ["c"]],
         lambda: tt.collate([["a", "b"], ["c"]], ragged=True), [["a", "b"], ["c"]]),
    case("one entry a row in tt.Column", tt.cat, [[X, [X, Y]], [Y, [X]]],
         [[X, tt.Column([X, Y])], [Y, tt.Column([X])]], [[1, 2, 3], [[1, 2], [3], [1, 2]]]),
    case('scalars="stack"', tt.cat, [[X, X[0]], [Y, Y[0]]],
         lambda: tt.cat([[X, X[0]], [Y, Y[0]]], scalars="stack"), [[1, 2, 3], [1, 3]]),
    case("Put per-row values in a list", tt.cat, [[Y, "a"], [Y, "b"]],
         [[Y, ["a"]], [Y, ["b"]]], [[3, 3], ["a", "b"]]),
    case("wrap it in tt.Column", tt.stack, [[Y, "a"], [Y, "b"]],
         [[Y, tt.Column("a")], [Y, tt.Column("b")]], [[[3], [3]], [["a"], ["b"]]]),
    case("or use tt.collate", tt.stack, [[Y, "a"], [Y, "b"]],
         lambda: tt.collate([[Y, "a"], [Y, "b"]]), [[[3], [3]], ["a", "b"]]),
    case("along dim=0", lambda trees: tt.stack(trees, 1), [NAMED[1]] * 2,
         lambda: tt.stack([NAMED[1]] * 2).get("n").tolist(), [["a"], ["a"]]),
    case("Cast them alike", tt.cat, [np.array([1]), np.array(["a"])],
         [np.array([1]).astype(str), np.array(["a"])], ["1", "a"]),
    case("Call tt.to", lambda trees: tt.cat(trees).shape, [X, Y.to("meta")],
         tt.to([X, Y], "meta"), [3]),
    case("make it a field", tt.cat, [Static(Y, ["a"]), Static(Y, ["b"])],
         [Fields(Y, ["a"]), Fields(Y, ["b"])], {"x": [3, 3], "varying": ["a", "b"]}),
    case("Use a tuple or dict", tt.cat, [{X, Y}, {X + 1, Y + 1}],
         [(X, Y), (X + 1, Y + 1)], [[1, 2, 2, 3], [3, 4]]),
    case("data and mask as two fields", tt.cat, [MASKED],
         [(MASKED.data, MASKED.mask)], [[1, 2], [True, False]]),
    case("keep such ids as strings", tt.collate, [2**70], [str(2**70)], [str(2**70)]),
    # Padding
    case("Give this field its own", lambda pad: tt.collate([[X, X > 0], [Y, Y > 0]], pad=pad), -1,
         {(): -1, (1,): False}, [[[1, 2], [3, -1]], [[True, True], [True, False]]]),
    case("same number of dimensions", lambda rows: tt.collate(rows, pad=0), [X[None], Y],
         [X[None], Y[None]], [[[1, 2]], [[3, 0]]]),
    case("Add it to dim", lambda pad: tt.collate([X[None], Y[None]], pad=pad), tt.Pad(),
         tt.Pad(dim=(0, 1)), [[[1, 2]], [[3, 0]]]),
    case("raise the length", lambda pad: tt.collate([X], pad=pad), tt.Pad(length=1),
         tt.Pad(length=2), [[1, 2]]),
    case("its own Pad", lambda pad: tt.collate([[X[None], X]], pad=pad), tt.Pad(dim=1),
         {(0,): tt.Pad(dim=1), (1,): tt.Pad()}, [[[[1, 2]]], [[1, 2]]]),
    case("in a tt.Column to gather it", lambda rows: tt.collate(rows, pad=0), [[1], [1, "a"]],
         [tt.Column([1]), tt.Column([1, "a"])], [[1], [1, "a"]]),
    case("name it in pad too", lambda pad: tt.collate(NAMED, pad=pad).get("n").tolist(), {"x": 0},
         {"x": 0, "n": 0}, [["a", "b"], ["a", None]]),
    # Rows
    case("make it a tuple", second_row, [X, [7, 8, 9]], [X, (7, 8, 9)], [2, [7, 8, 9]]),
    case("or a tt.static field if it is a constant", second_row, Fields(X, [7, 8, 9]),
         Static(X, [7, 8, 9]), {"x": 2, "shared": [7, 8, 9]}),
    case("all rows share a tt.static field", second_row, Fields(X, Y),
         Static(X, Y), {"x": 2, "shared": [3]}),
    case("a constant: a Python number", second_row, [X, Y[0]], [X, Y.item()], [2, 3]),
    case("tt.collate makes tensors of numbers", second_row, [4, 5], tt.collate([4, 5]), 5),
    case("in a second call", lambda idx: tt.index([X[None], ["a"]], idx), (..., 1),
         lambda: tt.index(tt.index([X[None], ["a"]], [0]), (slice(None), 1)), [[2], ["a"]]),
    case("pad_packed_sequence", second_row, PACKED,
         pad_packed_sequence(PACKED, batch_first=True), [[3, 0], 1]),
    case("to_tensordict()", lambda x: second_row(x)["x"], LAZY, LAZY.to_tensordict(), [1, 2]),
    # Writing
    case("Use a wider dtype", lambda target: write(target, 300), X.byte(), X.short(), [300, 2]),
    case("Cast it first", lambda value: write(X.clone(), value), 5.0, int(5.0), [5, 2]),
    case("Reshape it", lambda value: write(X.clone(), value, slice(2)), X[:, None] + 1,
         X + 1, [2, 3]),
    case("read-only. Copy it", write, np.broadcast_to(1, 2), np.broadcast_to(1, 2).copy(), [5, 1]),
    case("share memory. Clone it", write, Y.expand(2), Y.expand(2).clone(), [5, 3]),
    case("inference mode. Clone it", write, made_in_inference_mode(),
         made_in_inference_mode().clone(), [5, 2]),
    case("Make it dense", write, X.to_sparse(), X.to_sparse().to_dense(), [5, 2]),
    case("clone the array", write, torch.ones(2, requires_grad=True),
         torch.ones(2, requires_grad=True).clone(), [5, 1]),
    case("under torch.no_grad()", write, torch.ones(2, requires_grad=True),
         lambda: without_grad(lambda: write(torch.ones(2, requires_grad=True))), [5, 1]),
    case("into a plain dict", lambda x: write(x, tt.index(x, [1]), [0])["input_ids"][0], ENCODED,
         copy.deepcopy(dict(ENCODED)), ENCODED["input_ids"][1].tolist()),
    case("with a flat index", lambda idx: write([X.clone(), ["a", "b"]], [5, ["c"]], idx), [[0]],
         [0], [[5, 2], ["c", "b"]]),
    # Converting
    case("tt.to(tree, torch.float32, floating_only=True)", tt.to_numpy, [X.bfloat16(), Y],
         tt.to([X.bfloat16(), Y], torch.float32, floating_only=True), [[1, 2], [3]]),
    case("to_dict()", tt.to_numpy, TensorDict({"x": X}), TensorDict({"x": X}).to_dict(),
         {"x": [1, 2]}),
    # Collectives
    case("Use all_reduce", all_gather, Y[0], lambda: all_reduce(Y[0]), 3),
    case("x[None]", all_gather, Y[0], Y[0][None], [3]),
    case("use all_gather", all_reduce, np.array(["a"]), lambda: all_gather(np.array(["a"])), ["a"]),
    case("a dense one", all_reduce, X.to_sparse(), X, [1, 2]),
    case("their magnitudes", lambda x: all_reduce(x, "max"), 3 + 4j, abs(3 + 4j), 5),
    case("to float64 first", all_reduce, np.full(1, 2**63, np.uint64), np.full(1, 2.0**63),
         [2**63]),
    # Functional code
    case("tt.from_numpy", tt.func.vmap(sum_of), np.ones((1, 2)), tt.from_numpy(np.ones((1, 2))),
         [2]),
    case("None in in_dims", lambda dims: tt.func.vmap(torch.add, dims)(X, Y[0]), 0, (0, None),
         [4, 5]),
    case("tt.tree.partition", lambda tree: tt.tree.ravel(tree)[0], [X.half(), Y * 10**6 + 1],
         tt.tree.partition([X.half(), Y], torch.is_floating_point)[0], [1, 2]),
    case("put None in like", lambda like: tt.tree.from_flat_dict({"a": X}, like), {"a": X, "b": Y},
         {"a": X, "b": None}, {"a": [1, 2], "b": None}),
]
# fmt: on


@pytest.mark.parametrize(("fail", "advice", "follow", "expected"), CASES)
def test_following_the_advice(fail, advice, follow, expected):
    tree_error(fail, advice)
    assert plain(follow()) == expected


@pytest.fixture
def new_class():
    made = []

    def make(name, *bases, **members):
        made.append(type(name, bases or (Bare,), members))
        return made[-1]

    yield make
    for cls in made:
        tt.unregister(cls)


def test_every_class_between_a_leaf_and_its_arrays_is_named(new_class):
    outer, inner = new_class("Outer"), new_class("Inner")
    tree = outer(inner(X, None), None)
    tree_error(lambda: second_row([X, tree]), "tt.register(Outer) and tt.register(Inner)")
    tt.register(outer), tt.register(inner)
    assert second_row([X, tree])[1].a.a == 2


def test_a_declared_leaf_is_passed_along_whole(new_class):
    cls = new_class("Table")
    tree = [X, cls(Y, None)]
    tree_error(lambda: second_row(tree), "tt.register_leaf(Table)")
    tt.register_leaf(cls)
    assert second_row(tree)[1] is tree[1]


def test_a_leaf_breaks_a_cycle(new_class):
    cls = tt.register(new_class("Ring"))
    ring = cls(None, None)
    ring.a = ring
    tree_error(lambda: second_row([X, ring]), "tt.register_leaf")
    tt.unregister(cls), tt.register_leaf(cls)
    assert second_row([X, ring]) == [2, ring]


def test_an_object_with_a_finaliser_is_copied_by_its_own_method(new_class):
    handle = new_class("Handle", __del__=lambda _: None)(torch.ones(1, requires_grad=True), 1)
    tree_error(lambda: tt.detach([handle]), "Give it a __copy__")
    type(handle).__copy__ = lambda self: type(self)(self.a, self.b)
    assert handle.a.requires_grad and not tt.detach([handle])[0].a.requires_grad


def test_a_class_that_cannot_be_rebuilt_takes_two_functions(new_class):
    cls = dataclasses.dataclass(new_class("Failure", Exception, __annotations__={"x": object}))
    tree_error(lambda: second_row(cls(X)), "tt.register(Failure, flatten, unflatten)")
    tt.register(cls, lambda obj: ((obj.x,), None), lambda _, children: cls(*children))
    assert second_row(cls(X)).x == 2
