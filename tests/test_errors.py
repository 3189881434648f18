"""Bad input names its path, its input and the way out."""

import dataclasses
import pickle

import numpy as np
import pytest
import torch
from corpus import Bare, Counted, Pair, Plain, SwappingPair
from helpers import tree_error

import treetorch as tt

X = torch.zeros(4, 9)
JOINS = [tt.cat, tt.stack, tt.collate]
ONE_TREE = {
    "to": lambda x: tt.to(x, "meta"),
    "detach": tt.detach,
    "to_numpy": tt.to_numpy,
    "map": lambda x: tt.tree.map(lambda leaf: leaf, x),
    "flatten": tt.tree.flatten,
    "cat": lambda x: tt.cat([x, x]),
    "stack": lambda x: tt.stack([x, x]),
    "collate": lambda x: tt.collate([x, x]),
    "iter_batches": lambda x: list(tt.iter_batches(x, 2)),
    "index": lambda x: tt.index(x, 0),
    "describe": tt.describe,
}


def nest(depth):
    tree = X
    for level in range(depth):
        tree = Plain(tree, None) if level % 2 else [tree]
    return tree


def test_the_message_in_full():
    trees = [{"obs": Plain(X, X)} for _ in range(20)]
    trees[17]["obs"].b = torch.zeros(4, 12)
    error = tree_error(lambda: tt.cat(trees), path=("obs", "b"))
    assert str(error) == (
        "cat: input 17 differs from input 0 at ['obs'].b: shape (4, 12) against (4, 9). "
        "Pass pad=... to pad them."
    )
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), str(copy.path)) == (tt.TreeError, str(error), "['obs'].b")
    assert isinstance(error, ValueError)


@pytest.mark.parametrize("verb", JOINS)
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": X}, {"a": X, "b": X}),
        ({"a": X}, {"b": X}),
        ((X,), (X, X)),
        ([X], [X, X]),
        (Pair(X, X), SwappingPair(X, X)),
        (X, None),
        (X, [X]),
        (X, "text"),
        (X.numpy(), X.tolist()),
        (1, None),
        (1, (1,)),
        (1, "1"),
        ("text", {"a": "text"}),
        (["a"] * 4, None),
        (["a"] * 4, [X] * 4),
        (Counted(X, X, unit="m"), Counted(X, X, unit="kg")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_structure_is_checked_in_both_directions(verb, one, other):
    for first, last in ((one, other), (other, one)):
        trees = [{"x": X, "k": value} for value in (first, first, last)]
        error = tree_error(lambda trees=trees: verb(trees), "input 2 differs from input 0")
        assert error.path[0] == "k"


@pytest.mark.parametrize("verb", JOINS)
def test_an_attribute_that_only_a_later_input_has(verb):
    later = Plain(X, X)
    later.mask = X
    tree_error(lambda: verb([Plain(X, X), later]), "extra attribute 'mask'")


@pytest.mark.parametrize("verb", JOINS)
def test_the_inputs_must_be_a_list_of_some(verb):
    with pytest.raises(ValueError, match="empty"):
        verb([])
    for not_a_list in (X.sum() if verb is tt.collate else X, {"a": X}, 3):
        with pytest.raises(TypeError, match="list of trees"):
            verb(not_a_list)


@pytest.mark.parametrize("name", ONE_TREE)
def test_cycles_and_depth(name):
    verb = ONE_TREE[name]
    cycle = [X]
    cycle += [cycle, cycle]
    for tree in (cycle, nest(201), nest(10_000)):
        error = tree_error(lambda tree=tree: verb(tree), "contains itself", "200 levels")
        assert len(str(error)) < 300
    assert verb(nest(200)) is not None


@pytest.mark.parametrize("name", ["to_numpy", "cat", "stack", "collate", "iter_batches", "index"])
def test_a_leaf_that_hides_tensors(name):
    hidden = type("Hidden", (Bare,), {})
    tree = {"x": X, "k": hidden({"deep": [X]}, 1)}
    tree_error(lambda: ONE_TREE[name](tree), "tt.register(Hidden)", "register_leaf", path=("k",))
    tt.register_leaf(hidden)
    assert ONE_TREE[name](tree) is not None


@pytest.mark.parametrize(
    ("tree", "fragment", "path"),
    [
        ({"a": X, "b": X[:3]}, "3 rows against 4 at ['a']", ("b",)),
        ({"a": X, "b": torch.tensor(1)}, "0-d", ("b",)),
        ({"a": X, "shape": [224, 224]}, "tuple or a tt.static", ("shape",)),
        ({"a": [224, 224]}, "no array", ()),
        ({"a": X[:0]}, "no rows", ()),
    ],
)
def test_bad_rows_are_reported_at_the_call(tree, fragment, path):
    tree_error(lambda: tt.iter_batches(tree, 2), "iter_batches: ", fragment, path=path)
    tree_error(lambda: tt.BatchLoader(tree, 2), "BatchLoader: ", fragment, path=path)


@pytest.mark.parametrize("verb", JOINS)
def test_a_masked_array_does_not_lose_its_mask(verb):
    masked = np.ma.array([1, 2], mask=[True, False])
    tree_error(lambda: verb([{"k": masked.data}, {"k": masked}]), "mask", path=("k",))


def test_an_error_in_the_users_function_passes_unchanged():
    for error in (KeyError, StopIteration):

        def fail(_, error=error):
            raise error

        for _ in range(2):
            with pytest.raises(error):
                tt.tree.map(fail, [X])


@dataclasses.dataclass
class Batch(tt.TensorContainerMixin):
    x: object


def endless():
    cycle = [X]
    cycle.append(cycle)
    return cycle


UNEVEN = {"a": X, "b": X[:3]}
WITH_ENDLESS_ROWS = {"x": X, "rows": tt.Column([endless()] * 4)}


@pytest.mark.filterwarnings("ignore:concat is deprecated")
@pytest.mark.parametrize(
    ("verb", "error", "call"),
    [
        ("to_", TypeError, lambda: tt.to_(X, dtpye=1)),
        ("tensors_to", TypeError, lambda: tt.compat.tensors_to(X, dtpye=1)),
        ("convert_data_to_device", TypeError, lambda: tt.compat.convert_data_to_device(X, list)),
        ("concat", tt.TreeError, lambda: tt.compat.concat([X, None])),
        ("assign_", TypeError, lambda: tt.assign_(X, 0.5, 1)),
        ("assign_", ValueError, lambda: tt.assign_(X, slice(None, None, -1), 1)),
        ("cat", TypeError, lambda: tt.cat([X], pad="zero")),
        ("collate", TypeError, lambda: tt.collate([X], pad="zero")),
        ("all_gather", TypeError, lambda: tt.distributed.all_gather(X, pad="zero")),
        ("all_gather", tt.TreeError, lambda: tt.distributed.all_gather(WITH_ENDLESS_ROWS)),
        ("iter_batches", tt.TreeError, lambda: list(tt.iter_batches(WITH_ENDLESS_ROWS, 2))),
        ("BatchLoader", tt.TreeError, lambda: list(tt.BatchLoader(WITH_ENDLESS_ROWS, 2))),
        ("TreeDataset", TypeError, lambda: tt.data.TreeDataset(X)[0.5]),
        ("random_batch_input", tt.TreeError, lambda: tt.data.random_batch_input(UNEVEN, 1)),
        ("train_test_data_split", tt.TreeError, lambda: tt.data.train_test_data_split(UNEVEN, 1)),
        ("concatenate_data", tt.TreeError, lambda: tt.data.concatenate_data([X, X[:, :1]])),
        ("reduce", tt.TreeError, lambda: tt.tree.reduce(max, endless())),
        ("all", tt.TreeError, lambda: tt.tree.all(endless())),
        (
            "transpose",
            tt.TreeError,
            lambda: tt.tree.transpose(tt.tree.structure(0), None, endless()),
        ),
        ("grad", tt.TreeError, lambda: tt.func.grad(len)("text")),
        ("value_and_grad", tt.TreeError, lambda: tt.func.value_and_grad(len)("text")),
        ("value_and_grad", TypeError, lambda: tt.func.value_and_grad(len, ())),
        ("TensorContainerMixin.numpy", tt.TreeError, lambda: Batch(X.bfloat16()).numpy()),
    ],
)
def test_an_error_names_the_verb_that_was_called(verb, error, call):
    with pytest.raises(error, match=f"^{verb}: ") as caught:
        call()
    assert type(caught.value) is error
    assert not any(f" {inner}: " in str(caught.value) for inner in ("to", "detach", "cat", "index"))


def test_a_verb_in_the_users_function_keeps_its_own_name():
    tree_error(lambda: tt.tree.map(lambda x: tt.cat([x, None]), [X]), "cat: input 1", path=())
