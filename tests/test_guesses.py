"""A guess is said aloud, and both of the meanings that the warning offers can be declared.

Any other warning fails a test, so the whole suite shows that ordinary trees get none.
"""

import dataclasses
import pickle

import gymnasium
import pytest
import torch
from helpers import assert_equal
from torch.utils.data import default_collate

import treetorch as tt


def guessed(call, *fragments, path):
    with pytest.warns(tt.AmbiguityWarning) as caught:
        result = call()
    [warning] = caught
    assert warning.message.path == path and warning.filename == __file__
    for fragment in fragments:
        assert fragment in str(warning.message)
    return result


def detections(holder, counts=(1, 3)):
    labels = holder({"boxes": torch.ones(count, 4)} for count in counts)
    return {"logits": torch.zeros(len(counts), 5), "labels": labels}


@pytest.mark.parametrize("join", [tt.cat, lambda trees: tt.distributed.all_gather(trees[0])])
def test_a_list_whose_entries_disagree_on_their_rows(join):
    fused = guessed(lambda: join([detections(list)] * 2), "tt.Column", "tuple", path=("labels",))
    tt.tree.assert_close(tuple(fused["labels"]), join([detections(tuple)] * 2)["labels"])
    chained = join([detections(tt.Column)] * 2)
    assert len(chained["labels"]) == len(chained["logits"])


def test_it_is_enough_that_one_input_shows_the_sign():
    trees = [detections(list, counts) for counts in ((2, 2), (1, 3), (3, 1))]
    guessed(lambda: tt.cat(trees), path=("labels",))


def test_a_list_of_layers_is_no_guess():
    output = {"logits": torch.zeros(2, 5), "hidden": [torch.ones(2, 3), torch.ones(2, 4)]}
    assert [len(x) for x in tt.cat([output, output])["hidden"]] == [4, 4]


ROW_OPERATIONS = [
    lambda tree: tt.split(tree, 1),
    lambda tree: list(tt.iter_batches(tree, 1)),
    lambda tree: list(tt.BatchLoader(tree, 1)),
    lambda tree: [tt.index(tree, [0])],
    lambda tree: [tt.cat([tree])],
]


@pytest.mark.parametrize("parts_of", ROW_OPERATIONS)
def test_a_tuple_of_strings_as_long_as_the_rows(parts_of):
    x, names = default_collate([(torch.ones(1), "a"), (torch.ones(1), "b")])
    parts = guessed(lambda: parts_of([x, names]), "list", "tt.static", path=(1,))
    assert parts[0][1] == ("a", "b")
    assert parts_of([x, list(names)])[0][1][0] == "a"
    assert parts_of(WithClasses(x, names))[0].classes == ("a", "b")
    assert parts_of([x, ("a", "b", "c")])[0][1] == ("a", "b", "c")


@dataclasses.dataclass
class WithClasses:
    x: torch.Tensor
    classes: tuple = tt.static()


def test_the_text_observations_of_gymnasium():
    spaces = gymnasium.spaces
    single = spaces.Dict(position=spaces.Box(0, 1, (2,)), mission=spaces.Text(5))
    observed = gymnasium.vector.utils.batch_space(single, 3).sample()
    guessed(lambda: tt.index(observed, 0), path=("mission",))
    observed["mission"] = list(observed["mission"])
    assert tt.index(observed, 2)["mission"] == observed["mission"][2]


def test_a_list_that_stack_keeps_as_it_is():
    def steps(holder):
        return [{"x": torch.arange(3), "m": holder(["p", "q", "r"])}] * 3

    kept = guessed(lambda: tt.stack(steps(list)), "tt.Column", "tuple", path=("m",))
    assert kept["m"] == ["p", "q", "r"]
    step = tt.index(tt.stack(steps(tt.Column)), 1)
    assert type(step["m"]) is tt.Column and tt.index(step, 2)["m"] == "r"
    assert tt.stack(steps(tuple))["m"] == ("p", "q", "r")


def test_a_first_dimension_beside_a_padded_sequence():
    samples = [{"ids": torch.arange(3), "box": torch.ones(3, 4)}] * 2

    def box_shape(pad):
        return tt.collate(samples, pad=pad, pad_to_multiple_of=8)["box"].shape

    advice = "tt.Pad(0, multiple_of=8)"
    assert guessed(lambda: box_shape(0), advice, "None", path=("box",)) == (2, 3, 4)
    assert box_shape({(): 0, "box": tt.Pad(0, multiple_of=8)}) == (2, 8, 4)
    assert box_shape({(): 0, "box": None}) == (2, 3, 4)
    samples = [{"ids": torch.arange(3), "image": torch.ones(5, 4)}] * 2
    assert_equal(tt.collate(samples, pad=0, pad_to_multiple_of=8)["image"], torch.ones(2, 5, 4))


def test_the_warning_is_a_user_warning_that_pickles():
    warning = pickle.loads(pickle.dumps(tt.AmbiguityWarning("text", ["a", 0])))
    assert isinstance(warning, UserWarning) and (str(warning), warning.path) == ("text", ("a", 0))


def test_none_opposite_a_column_in_a_partial_write():
    def written(idx, values):
        buffer = {"x": torch.zeros(1), "note": tt.Column(["old"])}
        return tt.assign_(buffer, idx, values, partial=True)["note"]

    assert guessed(lambda: written(0, {"note": None}), "list of None", path=("note",)) == ["old"]
    assert (written(0, {}), written([0], {"note": [None]})) == (["old"], [None])
