"""A fill does not become a label or a part of a mask, unless it was given for that field."""

import re

import pytest
import torch
from helpers import tree_error

import treetorch as tt


def samples(*names, lengths=(2, 1), dtype=torch.int64):
    return [{name: torch.ones(n, dtype=dtype) for name in names} for n in lengths]


def as_ragged(rows):
    return {name: tt.Ragged.from_rows([row[name] for row in rows]) for name in rows[0]}


def as_batches(rows):
    return [tt.stack([row]) for row in rows]


VERBS = {
    "collate": lambda rows, pad: tt.collate(rows, pad=pad),
    "lists": lambda rows, pad: tt.collate(tt.tree.map(torch.Tensor.tolist, rows), pad=pad),
    "stack": lambda rows, pad: tt.stack(rows, pad=pad),
    "cat": lambda rows, pad: tt.cat(as_batches(rows), pad=pad),
    "rebatch": lambda rows, pad: next(tt.rebatch(as_batches(rows), 2, pad=pad)),
    "Ragged": lambda rows, pad: next(tt.iter_batches(as_ragged(rows), 2, pad=pad)),
    "Column": lambda rows, pad: next(
        iter(tt.BatchLoader(tt.collate(rows, ragged=list(rows[0])), 2, pad=pad))
    ),
}
verbs = pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)


def shown_pad(error):
    return eval(re.search(r"pad=(\{.*\})", str(error))[1], {"tt": tt})


@verbs
@pytest.mark.parametrize("pad", [0, 50256, {(): 50256}, tt.Pad(50256)], ids=str)
def test_the_error_shows_a_pad_that_is_right_for_every_field(verb, pad):
    rows = samples("input_ids", "attention_mask", "labels")
    error = tree_error(lambda: verb(rows, pad), path=("labels" if pad == 0 else "attention_mask",))
    fills = {name: leaf[1, 1].item() for name, leaf in verb(rows, shown_pad(error)).items()}
    assert fills == {"input_ids": 50256 if pad else 0, "attention_mask": 0, "labels": -100}


@verbs
def test_what_is_right_needs_no_name(verb):
    assert verb(samples("input_ids", "attention_mask"), 0)["attention_mask"][1].tolist() == [1, 0]
    assert verb(samples("labels"), -100)["labels"][1].tolist() == [1, -100]
    assert verb(samples("labels", lengths=(2, 2)), 0)["labels"].tolist() == [[1, 1]] * 2


@verbs
@pytest.mark.parametrize(
    "name", ["Labels", "TARGET", "decoder_target_ids", "lossMask", "label_mask"]
)
def test_a_fill_that_names_the_field_is_taken(verb, name):
    tree_error(lambda: verb(samples(name), 1), path=(name,))
    assert verb(samples(name), {name: 1})[name].tolist() == [[1, 1]] * 2


def test_the_innermost_telling_name_counts():
    rows = [{"target": row} for row in samples("ids", "mask")]
    tree_error(lambda: tt.collate(rows, pad=0), "('target', 'ids'): -100", path=("target", "ids"))
    tree_error(lambda: tt.collate(rows, pad={"target": 5}), path=("target", "mask"))
    for pad in ({"target": 0}, {(): 0, "ids": 0}):
        assert tt.collate(rows, pad=pad)["target"]["ids"].tolist() == [[1, 1], [1, 0]]
    rows = [{"inputs": row} for row in samples("labels")]
    tree_error(lambda: tt.collate(rows, pad={"inputs": 0}), path=("inputs", "labels"))


@pytest.mark.parametrize(
    ("dtype", "fill"), [(torch.uint8, 255), (torch.bool, 0), (torch.half, -100)]
)
def test_the_fill_that_is_shown_fits_the_dtype(dtype, fill):
    rows = samples("labels", dtype=dtype)
    error = tree_error(lambda: tt.collate(rows, pad=0))
    assert tt.collate(rows, pad=shown_pad(error))["labels"][1, 1] == fill


def test_a_label_of_one_number_is_not_padded():
    batch = tt.collate([{"ids": [1] * n, "label": n} for n in (1, 2)], pad=0)
    assert batch["label"].tolist() == [1, 2]


def test_a_loader_refuses_at_the_call_and_rounding_is_padding_too():
    rows = samples("labels")
    for data in (as_ragged(rows), tt.collate(rows, ragged=["labels"])):
        tree_error(lambda: tt.BatchLoader(data, 1, pad=0), path=("labels",))  # noqa: B023
    tree_error(lambda: tt.collate(rows[:1], pad=0, pad_to_multiple_of=8), "label")
    tree_error(
        lambda: next(tt.iter_batches(as_ragged(rows[:1]), 1, pad=tt.Pad(0, length=8))), "label"
    )


@verbs
@pytest.mark.parametrize("pad", [True, False, {"seen": True}, tt.Pad(True)], ids=str)
def test_a_bool_fills_only_bools(verb, pad):
    tree_error(lambda: verb(samples("seen"), pad), "pad=0", path=("seen",))
    padded = verb(samples("seen", dtype=torch.bool), pad)["seen"]
    assert padded[1].tolist() == [True, pad is not False]
