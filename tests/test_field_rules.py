"""Saying how a field is joined: `ragged` with names, `using`, gaps, and rows without arrays."""

import functools

import numpy as np
import pytest
import torch
from helpers import assert_equal, tree_error
from torch.utils.data import DataLoader
from torch.utils.data._utils.collate import default_collate_fn_map
from torch_geometric.data import Batch, Data

import treetorch as tt


def graph(nodes):
    return Data(x=torch.ones(nodes, 2), edge_index=torch.tensor([[0], [nodes - 1]]))


@pytest.mark.parametrize(
    "values",
    [
        [torch.ones(2, 4), torch.ones(2, 4)],
        [np.ones(1), np.ones(3)],
        [{"a": 1}, {"b": torch.ones(1)}],
        [[1, 2], [3, 4]],
        [None, None],
        [None, torch.ones(1)],
        [1, 2],
        [(), []],
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["boxes", "target.boxes", ("target", "boxes")], ids=str)
def test_a_named_field_is_a_column_of_whatever_it_holds(values, name):
    samples = [{"y": 1, "target": {"boxes": value}} for value in values]
    batch = tt.collate(samples, ragged=[name])
    assert type(batch["target"]["boxes"]) is tt.Column
    assert repr(list(batch["target"]["boxes"])) == repr(values)
    assert batch["y"].tolist() == [1, 1]


def test_a_named_column_owns_its_arrays_and_is_exempt_from_a_general_fill():
    samples = [{"ids": [1] * n, "boxes": torch.ones(n, 4)} for n in (1, 2)]
    batch, lengths = tt.collate(samples, pad=0, ragged="boxes", return_lengths=True)
    batch["boxes"][0].zero_()
    assert samples[0]["boxes"].all() and lengths["boxes"] is None
    assert batch["ids"].tolist() == [[1, 0], [1, 1]]


def test_other_fields_still_have_to_agree():
    samples = [{"a": torch.ones(n), "b": torch.ones(n)} for n in (1, 2)]
    tree_error(lambda: tt.collate(samples, ragged=["a"]), "input 1", path=("b",))


@pytest.mark.parametrize("key", [Data, "graph"])
@pytest.mark.parametrize("workers", [0, 1])
def test_using_a_class_or_a_name(key, workers):
    samples = [{"graph": graph(n), "y": n} for n in (2, 3)]
    collate = functools.partial(tt.collate, using={key: Batch.from_data_list})
    [batch] = DataLoader(samples, 2, collate_fn=collate, num_workers=workers)
    assert batch["graph"].edge_index.tolist() == [[0, 2], [1, 4]]
    assert batch["y"].tolist() == [2, 3]


def test_a_name_comes_before_a_class_and_a_class_before_its_base():
    samples = [{"a": n, "b": n, "c": n > 1, "d": {"e": 1.0}} for n in (1, 2)]
    batch = tt.collate(samples, using={int: sum, bool: any, "a": max, "d": len})
    assert batch == {"a": 2, "b": 3, "c": True, "d": 2}


def test_using_over_a_tree_dataset():
    dataset = tt.data.TreeDataset({"x": torch.arange(4), "y": torch.arange(4)})
    collate = functools.partial(tt.collate, using={"x": sum}, ragged=["y"])
    [batch] = DataLoader(dataset, 4, collate_fn=collate)
    assert (batch["x"], type(batch["y"])) == (6, tt.Column)


def test_an_error_of_the_users_function_names_the_field():
    tree_error(lambda: tt.collate([{"a": 1}], using={"a": torch.stack}), path=("a",))


class Mesh:
    def __init__(self, count):
        self.points = torch.ones(count)


def test_a_class_added_to_the_map_of_torch(monkeypatch):
    def join(meshes, *, collate_fn_map):
        assert Mesh in collate_fn_map
        return tt.collate([mesh.points for mesh in meshes], pad=0)

    samples = [{"mesh": Mesh(n)} for n in (1, 2)]
    tree_error(lambda: tt.collate(samples), "Mesh", path=("mesh",))
    monkeypatch.setitem(default_collate_fn_map, Mesh, join)
    assert tt.collate(samples)["mesh"].tolist() == [[1, 0], [1, 1]]
    assert tt.collate(samples, using={Mesh: len}) == {"mesh": 2}


def test_a_function_in_that_map_may_hand_its_values_to_collate(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, dict, lambda values, **_: tt.collate(values))
    assert tt.collate([{"a": 1}, {"a": 2}])["a"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ragged": ["z"]}, tt.TreeError, "ragged names 'z', which matches nothing"),
        ({"using": {"z": len}}, tt.TreeError, "using names 'z', which matches nothing"),
        ({"ragged": ["a"], "pad": {"a": 0}}, ValueError, "one of pad, ragged and using"),
        ({"ragged": ["a"], "using": {"a": len}}, ValueError, "one of pad, ragged and using"),
        ({"using": {"a": 0}}, TypeError, "not a function"),
        ({"using": len}, TypeError, "using must map"),
        ({"ragged": {"a": True}}, TypeError, "list of names"),
        ({"ragged": [["a"]]}, TypeError, "tuples of keys"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=f"^collate: .*{message}"):
        tt.collate([{"a": [1]}], **options)


@pytest.mark.parametrize("values", [["a", None], [None, "a"], [None, b"a", None]], ids=str)
def test_text_with_gaps(values):
    column = tt.collate([{"text": value} for value in values])["text"]
    assert (type(column), column) == (tt.Column, values)


@pytest.mark.parametrize("other", [1, torch.ones(1), {"a": 1}], ids=str)
def test_a_gap_among_numbers_or_nodes_is_an_error(other):
    for values in ([other, None], [None, other]):
        tree_error(lambda: tt.collate([{"x": x} for x in values]), "input 1", path=("x",))  # noqa: B023


def test_cat_chains_a_named_list():
    outputs = [{"y": torch.ones(2), "labels": [torch.ones(n), torch.ones(3)]} for n in (1, 2)]
    labels = tt.cat(outputs, ragged=["labels"])["labels"]
    assert (type(labels), list(map(len, labels))) == (tt.Column, [1, 3, 2, 3])
    outputs[1]["labels"].pop()
    tree_error(lambda: tt.cat(outputs, ragged=["labels"]), "input 1", path=("labels",))
    tree_error(lambda: tt.cat(outputs, ragged=["z"]), path=("labels",))
    tree_error(lambda: tt.cat([{"y": torch.ones(1), "n": 1}], ragged=["n"]), "without rows")


def test_cat_joins_a_column_with_an_array():
    samples = [{"boxes": torch.ones(n, 4)} for n in (1, 1, 2, 3)]
    batches = [tt.collate(samples[:2], ragged=True), tt.collate(samples[2:], ragged=True)]
    assert [type(batch["boxes"]) for batch in batches] == [torch.Tensor, tt.Column]
    for order, lengths in [(batches, [1, 1, 2, 3]), (batches[::-1], [2, 3, 1, 1])]:
        boxes = tt.cat(order)["boxes"]
        assert (type(boxes), list(map(len, boxes))) == (tt.Column, lengths)


@pytest.mark.parametrize("text", [["a", "b", "c"], [None, "b", "c"], tt.Column([1, 2, 3])], ids=str)
def test_a_tree_has_rows_without_an_array(text):
    tree = {"text": text, "score": [0.1, 0.2, 0.3], "split": "test"}
    assert tt.num_rows(tree) == 3
    assert tt.index(tree, [2]) == {"text": text[2:], "score": [0.3], "split": "test"}
    assert tt.cat(tt.iter_batches(tree, 2)) == tt.cat(tt.split(tree, 2)) == tree
    tree_error(lambda: tt.cat([tree, {**tree, "text": text[1:]}]), "wrong length")


def test_a_bare_list_of_numbers_has_no_rows():
    for verb in (tt.num_rows, lambda tree: tt.cat([tree])):
        tree_error(lambda: verb({"size": [32, 32]}), "no rows")  # noqa: B023


def test_uncollate_takes_the_lengths_of_some_fields():
    batch = {"out": {"ids": torch.tensor([[1, 2], [3, 0]])}, "x": torch.ones(2, 2)}
    lengths = torch.tensor([2, 1])
    for given in ({"ids": lengths}, {"out.ids": lengths}, {"out": {"ids": lengths}}):
        last = tt.uncollate(batch, lengths=given)[1]
        assert_equal(last, {"out": {"ids": torch.tensor([3])}, "x": torch.ones(2)})
    tree_error(lambda: tt.uncollate(batch, lengths={"z": lengths}), "matches nothing")
