"""What has two likely meanings is an error, and each of the two can be declared."""

import array
import collections
import dataclasses

import gymnasium
import numpy as np
import pytest
import torch
from helpers import assert_equal, tree_error
from torch.utils.data import default_collate

import treetorch as tt


def detections(holder, counts=(1, 3)):
    labels = holder({"boxes": torch.ones(count, 4)} for count in counts)
    return {"logits": torch.zeros(len(counts), 5), "labels": labels}


@pytest.mark.parametrize("join", [tt.cat, lambda trees: tt.distributed.all_gather(trees[0])])
def test_a_list_whose_entries_disagree_on_their_rows(join):
    tree_error(lambda: join([detections(list)] * 2), "tt.Column", "tuple", path=("labels",))
    assert len(join([detections(tuple)] * 2)["labels"]) == 2
    chained = join([detections(tt.Column)] * 2)
    assert len(chained["labels"]) == len(chained["logits"])


def test_it_is_enough_that_one_input_shows_the_sign():
    trees = [detections(list, counts) for counts in ((2, 2), (1, 3), (3, 1))]
    tree_error(lambda: tt.cat(trees), path=("labels",))


@pytest.mark.parametrize("rows", [torch.ones(2), tt.Column("ab"), tt.Ragged.from_rows([[1], [2]])])
def test_a_list_as_long_as_the_rows_whose_entries_have_other_rows(rows):
    trees = [{"y": rows, "b": [torch.ones(100, 4), torch.ones(100, 4)]}] * 3
    tree_error(lambda: tt.cat(trees), "tt.Column", "ragged", "tuple", path=("b",))
    assert [len(boxes) for boxes in tt.cat(trees, ragged=["b"])["b"]] == [100] * 6


@pytest.mark.parametrize("rows", [(2, 2), (1, 1), (2, 3), (3, 2)], ids=str)
def test_a_list_of_layers_is_no_guess(rows):
    outputs = [{"y": torch.ones(n), "hidden": [torch.ones(n, 3), torch.ones(n, 4)]} for n in rows]
    assert [len(x) for x in tt.cat(outputs)["hidden"]] == [sum(rows)] * 2


ROW_OPERATIONS = {
    "split": lambda tree: tt.split(tree, 1)[0],
    "iter_batches": lambda tree: next(tt.iter_batches(tree, 1)),
    "BatchLoader": lambda tree: next(iter(tt.BatchLoader(tree, 1))),
    "rebatch": lambda tree: next(tt.rebatch([tree], 1)),
    "index": lambda tree: tt.index(tree, [0]),
    "cat": lambda tree: tt.cat([tree, tree]),
    "Shards": lambda tree: tt.index(tt.data.Shards([tree, tree]), [0]),
    "TreeDataset": lambda tree: tt.data.TreeDataset(tree)[:1],
    "assign_": lambda tree: tt.assign_(tree, slice(None), tree),
    "all_gather": tt.distributed.all_gather,
}
row_operations = pytest.mark.parametrize("verb", ROW_OPERATIONS.values(), ids=ROW_OPERATIONS)


@row_operations
def test_a_tuple_of_strings_as_long_as_the_rows(verb):
    x, names = default_collate([(torch.ones(1), "a"), (torch.ones(1), "b")])
    tree_error(lambda: verb([x, names]), "list", "tt.static", path=(1,))
    assert verb([x, list(names)])[1][0] == "a"
    assert verb(WithClasses(x, names)).classes == ("a", "b")
    assert verb([x, ("a", "b", "c")])[1] == ("a", "b", "c")


class Labels(list):
    pass


ROW_LONG = [
    tuple(range(8)),
    range(8),
    collections.deque(range(8)),
    collections.UserList(range(8)),
    Labels(range(8)),
    array.array("i", range(8)),
    tuple(np.arange(8.0)),
    ((1, 2),) * 8,
    ({"id": 1},) * 8,
    (None, "a") * 4,
    (list(range(8)),) * 8,
]


@row_operations
@pytest.mark.parametrize("sequence", ROW_LONG, ids=lambda x: repr(x)[:20])
def test_any_sequence_without_arrays_that_is_as_long_as_the_rows(verb, sequence):
    x = torch.arange(8)
    tree_error(lambda: verb({"x": x, "y": sequence}), "tt.Column", "tt.static", path=("y",))
    assert verb({"x": x, "y": tt.Column(sequence)})["y"][0] == sequence[0]
    assert verb(WithClasses(x, sequence)).classes == sequence


Corners = collections.namedtuple("Corners", "left top right bottom front back")


@row_operations
@pytest.mark.parametrize(
    "constant",
    [
        (32, 32),
        (0.5, 0.4, 0.3),
        (1, 2, 3, 4, 5),
        range(3),
        torch.Size([1] * 6),
        Corners(*"abcdef"),
        "abcdef",
    ],
    ids=str,
)
def test_a_shape_and_its_like_are_constants(verb, constant):
    assert verb({"x": torch.ones(len(constant)), "size": constant})["size"] == constant


def test_a_tuple_of_columns_is_no_constant():
    assert tt.index((["a", "b"], ["c", "d"]), 1) == ("b", "d")
    assert tt.index([torch.ones(2), (tt.Column("ab"), tt.Column("cd"))], 1)[1] == ("b", "d")


def test_one_input_of_other_rows_shows_that_a_tuple_is_a_constant():
    trees = [{"x": torch.ones(n), "classes": ("a", "b")} for n in (3, 2, 2)]
    for ordered in (trees, trees[::-1]):
        assert tt.cat(ordered)["classes"] == tt.index(tt.data.Shards(ordered), 0)["classes"]
    assert [batch["classes"] for batch in tt.rebatch(trees, 5)] == [("a", "b")] * 2


@dataclasses.dataclass
class WithClasses:
    x: torch.Tensor
    classes: tuple = tt.static()


def test_the_text_observations_of_gymnasium():
    spaces = gymnasium.spaces
    single = spaces.Dict(position=spaces.Box(0, 1, (2,)), mission=spaces.Text(5))
    observed = gymnasium.vector.utils.batch_space(single, 3).sample()
    tree_error(lambda: tt.index(observed, 0), path=("mission",))
    observed["mission"] = list(observed["mission"])
    assert tt.index(observed, 2)["mission"] == observed["mission"][2]


def test_a_list_without_arrays_in_stack():
    def steps(holder):
        return [{"x": torch.arange(3), "m": holder(["p", "q", "r"])}] * 3

    tree_error(lambda: tt.stack(steps(list)), "tt.Column", "tuple", path=("m",))
    step = tt.index(tt.stack(steps(tt.Column)), 1)
    assert type(step["m"]) is tt.Column and tt.index(step, 2)["m"] == "r"
    assert tt.stack(steps(tuple))["m"] == ("p", "q", "r")


def test_a_first_dimension_beside_a_padded_sequence():
    samples = [{"ids": torch.arange(3), "box": torch.ones(3, 4)}] * 2

    def box_shape(pad):
        return tt.collate(samples, pad=pad, pad_to_multiple_of=8)["box"].shape

    advice = "tt.Pad(0, multiple_of=8)"
    tree_error(lambda: box_shape(0), advice, "None", path=("box",))
    assert box_shape({(): 0, "box": tt.Pad(0, multiple_of=8)}) == (2, 8, 4)
    assert box_shape({(): 0, "box": None}) == (2, 3, 4)
    samples = [{"ids": torch.arange(3), "image": torch.ones(5, 4)}] * 2
    assert_equal(tt.collate(samples, pad=0, pad_to_multiple_of=8)["image"], torch.ones(2, 5, 4))


@pytest.mark.parametrize("lengths", [(3, 6), (3, 3), (3,)], ids=str)
@pytest.mark.parametrize("fixed", [torch.eye(5)[1], np.eye(5)[1], [0, 1, 0, 0, 0], [[0, 1]] * 5])
def test_a_vector_of_fixed_length_is_not_rounded_up(lengths, fixed):
    def collate(pad):
        samples = [{"input_ids": [7] * n, "onehot": fixed} for n in lengths]
        return tt.collate(samples, pad=pad, pad_to_multiple_of=8)

    tree_error(lambda: collate(0), "tt.Pad(0, multiple_of=8)", "None", path=("onehot",))
    assert collate({(): 0, "onehot": tt.Pad(0, multiple_of=8)})["onehot"].shape[1] == 8
    assert collate({(): 0, "onehot": 0})["onehot"].shape[1] == 8
    batch = collate({(): 0, "onehot": None})
    assert (batch["input_ids"].shape[1], batch["onehot"].shape[1]) == (8, 5)


@pytest.mark.parametrize("lengths", [(3, 6), (3, 3), (3,)], ids=str)
def test_the_fields_of_a_tokenizer_are_rounded_up_in_every_batch(lengths):
    samples = [{"input_ids": [7] * n, "attention_mask": [1] * n, "labels": [1, 2]} for n in lengths]
    batch = tt.collate(samples, pad={(): 0, "labels": -100}, pad_to_multiple_of=8)
    assert {leaf.shape for leaf in batch.values()} == {(len(lengths), 8)}
    pairs = [([7] * n, [1] * n) for n in lengths]
    assert tt.collate(pairs, pad=0, pad_to_multiple_of=8)[1].shape == (len(lengths), 8)


def test_none_opposite_a_column_in_a_partial_write():
    def written(idx, values):
        buffer = {"x": torch.zeros(1), "note": tt.Column(["old"])}
        return tt.assign_(buffer, idx, values, partial=True)["note"]

    tree_error(
        lambda: written(0, {"note": None}), "list of None", "without that key", path=("note",)
    )
    assert (written(0, {}), written([0], {"note": [None]})) == (["old"], [None])


def test_what_is_made_of_a_column_is_a_column():
    column = tt.Column(torch.tensor([[1, 2], [3, 4], [5, 6]]))
    for part in (
        column[:2],
        column[:1] + column[1:2],
        column[:2] * 1,
        1 * column[:2],
        column[:2].copy(),
    ):
        taken = tt.index({"y": torch.ones(2), "c": part}, [1, 0])["c"]
        assert (type(taken), torch.stack(taken).tolist()) == (tt.Column, [[3, 4], [1, 2]])
    plain = same_plain = []
    same_column = column
    plain += column
    column += plain
    column *= 2
    assert plain is same_plain and column is same_column and len(column) == 12


@pytest.mark.parametrize(
    "flag", [tt.Column("xy") != "x", tt.Ragged.from_rows([[-100, 5]]) != -100, False, np.True_]
)
def test_a_bool_is_no_index(flag):
    tree = {"a": torch.ones(2)}
    for call in (
        lambda: tt.assign_(tree, flag, 0),
        lambda: tt.index(tree, flag),
        lambda: tt.index(tree, (0, flag)),
        lambda: tt.index(tt.data.Shards([tree]), flag),
        lambda: tt.iter_batches(tree, 1, indices=flag),
        lambda: tt.data.TreeDataset(tree)[flag],
        lambda: tt.Ragged.from_rows([[1], [2]])[flag],
        lambda: tt.Column("xy")[bool(flag)],
    ):
        with pytest.raises(TypeError, match=r"a bool is no index.*x != value for x in column"):
            call()
    assert tree["a"].tolist() == [1, 1]
    assert tt.assign_(tree, [x != "x" for x in tt.Column("xy")], 0)["a"].tolist() == [1, 0]


def test_the_empty_string_names_a_key_and_not_the_root():
    batch = tt.collate([{"": [1], "x": 1}] * 2, ragged=[""])
    assert (batch[""], batch["x"].tolist()) == ([[1], [1]], [1, 1])
    assert tt.tree.at({"": 1, "x": 2}, "", 0) == {"": 0, "x": 2}


def test_a_name_that_fits_two_paths():
    x = torch.ones(1, 2)
    tree = {"a.b": x, "a": {"b": x}}
    for call in (
        lambda: tt.uncollate(tree, lengths={"a.b": [1]}),
        lambda: tt.cat([tree], pad={"a.b": 0}),
        lambda: tt.collate([tree], ragged=["a.b"]),
        lambda: tt.collate([tree], using={"a.b": len}),
    ):
        tree_error(call, "'a.b'", "ambiguous", "tuple")
    [sample] = tt.uncollate(tree, lengths={("a.b",): [1]})
    assert (len(sample["a.b"]), len(sample["a"]["b"])) == (1, 2)
