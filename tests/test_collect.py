"""`collect` in one process. `ranks.py` has it on several."""

import itertools

import pytest
import torch
from corpus import KINDS
from helpers import assert_equal, tree_error

import treetorch as tt

LENGTHS = [3, 1, 4, 1, 5, 9, 2]
DATA = {
    "row": torch.arange(7),
    "name": list("abcdefg"),
    "ids": tt.Ragged.from_rows([[row] * n for row, n in enumerate(LENGTHS)]),
    "split": "test",
}
ORDERS = [
    {"batch_size": 3},
    {"batch_size": 3, "shuffle": True},
    {"batch_size": 7, "shuffle": True, "drop_last": True},
    {"max_tokens": 9, "group_by": "ids"},
    {"batch_size": 2, "group_by": "ids", "shuffle": True},
]


@pytest.mark.parametrize("options", ORDERS, ids=str)
def test_the_rows_come_back_in_the_order_of_the_data(options):
    loader = tt.BatchLoader(DATA, **options)
    for _ in range(2):
        tt.tree.assert_close(loader.collect(batch for batch in loader), DATA)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_every_kind_of_tree(kind):
    a, b = torch.arange(12.0).view(6, 2), torch.arange(6)
    loader = tt.BatchLoader(kind.make(a, b), 4, shuffle=True)
    kind.check(loader.collect(loader), a, b)


def test_outputs_of_other_lengths_are_padded_or_kept_whole():
    loader = tt.BatchLoader(DATA, 2, group_by="ids", shuffle=True, pad=-1)
    outputs = [{"ids": b["ids"], "boxes": [torch.ones(r, 4) for r in b["row"]]} for b in loader]
    tree_error(lambda: loader.collect(outputs, ragged=["boxes"]), "collect: ", path=("ids",))
    result = loader.collect(outputs, pad={"ids": -1}, ragged=["boxes"])
    assert_equal(result["ids"], DATA["ids"].padded(-1))
    assert [len(boxes) for boxes in result["boxes"]] == list(range(7))


def test_the_result_has_no_gradient_and_memory_of_its_own():
    loader, weight = tt.BatchLoader(torch.arange(3.0), 3), torch.ones(1, requires_grad=True)
    [output] = [batch * weight for batch in loader]
    result = loader.collect([output])
    assert not result.requires_grad and result.data_ptr() != output.data_ptr()


def test_it_is_of_the_last_whole_pass_even_if_that_was_not_asked_for_more():
    loader = tt.BatchLoader(DATA["row"], 3, shuffle=True)
    outputs = list(itertools.islice(loader, len(loader)))
    next(iter(loader)), list(itertools.islice(loader, 2))
    assert_equal(loader.collect(outputs), DATA["row"])


def test_a_look_at_an_only_batch_is_not_taken_for_the_last_pass():
    in_turn, shuffled = (tt.BatchLoader(DATA["row"], 7, shuffle=x, seed=0) for x in (False, True))
    assert_equal(shuffled.collect([next(iter(shuffled))]), DATA["row"])
    outputs = [list(in_turn), list(shuffled)]
    next(iter(in_turn)), next(iter(shuffled))
    assert_equal(in_turn.collect(outputs[0]), DATA["row"])
    with pytest.raises(ValueError, match=r"^collect: the outputs may be of the last whole pass"):
        shuffled.collect(outputs[1])
    assert_equal(shuffled.collect(shuffled), DATA["row"])
    shuffled.set_epoch(7)
    assert_equal(shuffled.collect([next(iter(shuffled))]), DATA["row"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": LENGTHS}, "weights draw some rows twice"),
        ({"drop_last": True}, "1 of the 7 rows have no output.*drop_last"),
        ({"drop_last": True, "group_by": "ids"}, "1 of the 7 rows have no output.*drop_last"),
        ({"drop_last": True, "batch_size": 8}, "7 of the 7 rows have no output"),
        ({"rank": 0, "world_size": 2}, "3 of the 7 rows have no output.*torch.distributed"),
    ],
)
def test_rows_without_an_output_are_refused(options, message):
    loader = tt.BatchLoader(DATA, **{"batch_size": 3, **options})
    with pytest.raises(ValueError, match=f"^collect: {message}"):
        loader.collect(loader)


def test_a_pass_that_is_not_whole_is_refused():
    loader = tt.BatchLoader(DATA, 3)
    head = list(itertools.islice(loader, 2))
    with pytest.raises(ValueError, match=r"^collect: no pass has reached its end"):
        loader.collect(head)
    state = loader.state_dict()
    list(loader)
    loader.load_state_dict(state)
    with pytest.raises(ValueError, match=r"^collect: the last pass was resumed"):
        loader.collect(loader)


def test_outputs_that_do_not_fit_the_batches_are_refused():
    loader = tt.BatchLoader(DATA["row"], 3)
    outputs = list(loader)
    with pytest.raises(ValueError, match=r"^collect: got 2 outputs, for the 3 batches"):
        loader.collect(outputs[1:])
    with pytest.raises(TypeError, match=r"^collect: expected a list of trees"):
        loader.collect(torch.cat(outputs))
    tree_error(lambda: loader.collect(outputs[::-1]), "input 0 does not fit", "1 rows against 3")
    with_losses = [{"y": y, "loss": y.sum()} for y in outputs]
    tree_error(lambda: loader.collect(with_losses), "0-d array in input 0", path=("loss",))
