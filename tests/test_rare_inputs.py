"""Classes and values that the corpus has no room for, and the errors that only they reach."""

import collections
import copy
import dataclasses
import functools
import pickle

import numpy as np
import pytest
import torch
from corpus import Bare, Plain, TensorClass
from helpers import assert_equal, batches_of, tree_error
from tensordict import NonTensorStack, TensorDict, lazy_stack
from torch.utils import _pytree
from torch.utils.data import DataLoader

import treetorch as tt

X = torch.arange(2.0)


@pytest.mark.parametrize(
    ("base", "arguments"),
    [
        (collections.deque, ([X], 3)),
        (set, ([X],)),
        (frozenset, ([X],)),
        (collections.defaultdict, (list, {"a": X})),
    ],
)
def test_subclasses_of_the_other_containers(base, arguments):
    class Tagged(base):
        @functools.cached_property
        def size(self):
            return len(self)

    tree = Tagged(*arguments)
    tree.tag = "kept"
    assert tree.size == 1
    joined = tt.cat([tree, tree])
    assert type(joined) is Tagged and vars(joined) == {"tag": "kept"}
    assert_equal(tt.tree.leaves(joined), [X.repeat(2)])
    for name in ("maxlen", "default_factory"):
        assert getattr(joined, name, None) == getattr(tree, name, None)


@pytest.mark.parametrize(
    ("key", "spelling"),
    [
        (_pytree.GetAttrKey("a"), ".a"),
        (_pytree.MappingKey(7), "[7]"),
        (_pytree.SequenceKey(0), "[0]"),
    ],
)
def test_a_class_registered_with_torch_keeps_its_keys(key, spelling):
    class Box(Bare):
        pass

    _pytree.register_pytree_node(
        Box,
        lambda box: ([box.a], box.b),
        lambda children, b: Box(*children, b),
        flatten_with_keys_fn=lambda box: ([(key, box.a)], box.b),
    )
    assert tt.cat([Box(X, "b")] * 2).b == "b"
    assert tt.tree.map_with_path(lambda path, _: str(path), Box(X, "b")).a == spelling


@pytest.mark.parametrize("slots", [False, True])
def test_a_deleted_field_is_missed_not_invented(slots):
    cls = dataclasses.make_dataclass("Record", ["a", "b"], slots=slots)
    whole, partial = cls(X, X), cls(X, X)
    tt.tree.leaves(whole)
    del partial.b
    if not slots:
        partial.c = X
    for result in (tt.tree.map(torch.neg, partial), tt.to(partial, "cpu")):
        assert not hasattr(result, "b") and hasattr(result, "c") != slots
    tree_error(lambda: tt.cat([whole, partial]), "attribute")


def test_the_samples_of_a_tree_dataset_behave_as_a_list():
    samples = tt.data.TreeDataset({"x": X}).__getitems__([1, 0])
    assert isinstance(samples, list)
    for clone in (copy.copy(samples), pickle.loads(pickle.dumps(samples))):
        assert type(clone) is list and clone == [{"x": 1}, {"x": 0}]
    assert tt.data.TreeDataset({"x": X[:, None]})[:, 0]["x"].tolist() == [0, 1]


def test_a_workers_error_keeps_attribute_paths_and_gives_up_on_odd_keys():
    for key, path in (("k", ("b", "k")), (range(2), ())):
        samples = [Plain(0, {key: X}), Plain(0, {key: X[:1]})]
        loader = DataLoader(
            samples, 2, collate_fn=tt.collate, num_workers=1, multiprocessing_context="fork"
        )
        tree_error(functools.partial(batches_of, loader), f".b[{key!r}]", path=path)


def test_none_exempts_a_field_from_padding():
    samples = [{"in": {"a": torch.ones(n), "b": torch.ones(n)}} for n in (1, 2)]
    batch = tt.collate(samples, pad={"in": np.int8(0), "b": None}, ragged=True)["in"]
    assert batch["a"].tolist() == [[1, 0], [1, 1]] and isinstance(batch["b"], tt.Column)


def test_a_numpy_view_of_a_target_is_read_before_it_is_overwritten():
    a, b = np.arange(3), np.arange(3) + 10
    tt.assign_((a, b), slice(1, 3), (b[:2], a[:2]))
    assert (a.tolist(), b.tolist()) == ([0, 10, 11], [10, 0, 1])


def named_rows():
    return TensorDict({"x": X, "name": NonTensorStack("a", "b")}, [2])


def test_per_row_entries_of_tensordicts_stack():
    stacked = tt.stack([named_rows()] * 3)
    assert stacked.batch_size == (3, 2) and stacked.get("name").tolist() == [["a", "b"]] * 3
    assert tt.index(named_rows(), slice(0)).batch_size == (0,)


def test_describe_counts_what_a_sparse_tensor_stores():
    assert tt.describe(torch.eye(100).to_sparse()).endswith("2.0 KiB")


class HiddenSlot:
    __slots__ = ("a",)


class Hiding(HiddenSlot):
    __slots__ = ()
    a = property()


def inference_tensor():
    with torch.inference_mode():
        return torch.zeros(2)


@pytest.mark.parametrize(
    ("call", "way_out"),
    [
        (lambda: tt.to(Hiding(), "cpu"), "tt.register(Hiding, flatten, unflatten)"),
        (lambda: tt.assign_(inference_tensor(), 0, 1), "Clone it"),
        (lambda: tt.assign_(X.to_sparse(), 0, 1), "dense"),
        (lambda: tt.assign_((X.clone(), ["a", "b"]), [[0]], (1, ["c"])), "flat index"),
        (lambda: tt.collate([[1], ["a"]], pad=0), "tt.Column"),
        (lambda: tt.collate([[[1], [2]], [[1], [2, 3]]], pad=0), "tt.Column"),
        (lambda: tt.collate([X, X[:, None]], pad=0), "same number of dimensions"),
        (lambda: tt.collate([X[:, None].byte()] * 2, pad={(): -1}), "its own"),
        (lambda: tt.cat([X, X.to("meta")]), "tt.to"),
        (lambda: tt.cat([(X, 1), (X, "a")], scalars="stack"), "same structure"),
        (lambda: tt.cat([{"text": "a"}]), "tt.collate"),
        (lambda: tt.stack([named_rows()] * 2, dim=1), "dim=0"),
        (lambda: tt.cat([tt.stack([named_rows()])] * 2, dim=1), "own methods"),
        (lambda: tt.detach(lazy_stack([TensorClass(X, X, batch_size=[2])] * 2)), "to_tensordict"),
        (lambda: tt.func.vmap(torch.neg, "first")(X), "integer nor None"),
    ],
)
def test_the_error_tells_the_way_out(call, way_out):
    tree_error(call, way_out)


@pytest.mark.parametrize("move", [tt.to, tt.to_])
def test_a_tensordict_without_tensors_has_a_device_too(move):
    def bare():
        return TensorDict({"inner": TensorDict({"note": "a"}, [2])}, [2], device="cpu")

    moved = move(bare(), "meta")
    assert (moved.device.type, moved["inner"].device.type, moved.batch_size) == (
        "meta",
        "meta",
        (2,),
    )
    assert move(TensorDict({}, [2], device="cpu"), "meta").device.type == "meta"
    assert move(TensorClass(None, None, batch_size=[2], device="cpu"), "meta").device.type == "meta"
    for kept in (tt.tree.map(str, bare()), tt.detach(bare()), move(bare(), torch.half)):
        assert (kept.device.type, kept["inner", "note"]) == ("cpu", "a")


@pytest.mark.parametrize("name", ["a\nb", "\x1b[2Ja"])
def test_names_are_printed_as_text(name):
    tree = Plain(X, type(name, (), {})())
    vars(tree).update({name: X, f"{name}!": 1})
    outline = tt.describe(tree)
    assert f".{name!r}" in outline and len(outline.splitlines()) == 5
    assert outline.replace("\n", "").isprintable() and repr(tt.tree.structure(tree)).isprintable()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("pad", [None, 0])
def test_collate_of_nested_tensors(pad):
    def samples(layout):
        return [{"k": torch.nested.nested_tensor([X, X[:n]], layout=layout)} for n in (1, 2)]

    tree_error(lambda: tt.collate(samples(torch.strided), pad=pad), "unbind()", path=("k",))
    tree_error(lambda: tt.collate(samples(torch.jagged), pad=pad), "ragged=[", path=("k",))
    assert len(tt.collate(samples(torch.jagged), pad=pad, ragged=["k"])["k"]) == 2
