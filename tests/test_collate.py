import enum
from pathlib import Path

import numpy as np
import pytest
import torch
from corpus import Plain
from helpers import assert_equal, tree_error
from torch.utils.data import default_collate

import treetorch as tt

Label = enum.IntEnum("Label", "CAT DOG")


@pytest.mark.parametrize(
    "values",
    [
        [1, 2],
        [True, False],
        [True, 2],
        [0.5, 1],
        [Label.CAT, Label.DOG],
        [np.float32(1), np.float32(2)],
        [np.bool_(True), np.bool_(False)],
        [np.array(1), np.array(2)],
        [np.ones((2, 3), np.uint8).T, np.zeros((3, 2), np.uint8)],
        [np.ones(2, np.int64), np.ones(2, np.float32)],
        [np.ones((0, 2)), np.ones((0, 2))],
        [torch.ones(2), torch.ones(2).long()],
        [[1, 2], [3, 4]],
    ],
    ids=str,
)
def test_same_as_default_collate(values):
    assert_equal(tt.collate(values), default_collate(values))


def test_numbers_are_promoted_never_truncated():
    assert_equal(tt.collate([1, 2.5]), torch.tensor([1, 2.5], dtype=torch.float64))
    assert tt.collate([np.uint8(1), 300]).tolist() == [1, 300]
    assert tt.collate([torch.tensor(1), 2.5]).tolist() == [1, 2.5]
    assert tt.collate([1, 2j]).tolist() == [1, 2j]
    for huge in ([1, 2**63], [np.int8(1), 2**70], [np.uint64(2**63 + 1), -1]):
        tree_error(lambda huge=huge: tt.collate([{"id": x} for x in huge]), "64", path=("id",))


@pytest.mark.parametrize(
    "value", ["same", b"b", Path("a"), {1, 2}, range(2), np.array(["a"]), tt.Column([1])], ids=str
)
def test_other_leaves_are_gathered_even_if_equal(value):
    batch = tt.collate([(value, None), (value, None)])
    assert (type(batch), type(batch[0]), batch[1]) == (tuple, tt.Column, None)
    assert batch[0] == [value, value]
    is_mutable = isinstance(value, set | list | np.ndarray)
    assert [entry is value for entry in batch[0]] == [not is_mutable] * 2


def test_the_batch_shares_no_memory_with_its_samples():
    for options in ({}, {"pad": 0}):
        tensor, array = torch.zeros(2), np.zeros(2)
        for leaf in tt.collate([(tensor, array)], **options):
            leaf += 1
        assert tensor.sum() == array.sum() == 0


@pytest.mark.parametrize("convert", [list, torch.tensor, np.array])
class TestPadding:
    def test_sides_and_multiples(self, convert):
        samples = [convert([1, 2, 3]), convert([4])]
        assert tt.collate(samples, pad=-1).tolist() == [[1, 2, 3], [4, -1, -1]]
        left = tt.collate(samples, pad=0, pad_side="left", pad_to_multiple_of=4)
        assert_equal(left, torch.tensor([[0, 1, 2, 3], [0, 0, 0, 4]]))
        assert tt.collate(samples[:1], pad=0, pad_to_multiple_of=4).tolist() == [[1, 2, 3, 0]]

    def test_rows_of_features(self, convert):
        samples = [convert([[1, 2], [3, 4]]), convert([[5, 6]])]
        batch, lengths = tt.collate(samples, pad=0, return_lengths=True)
        assert batch.tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
        assert lengths.tolist() == [2, 1]

    def test_ragged_without_pad(self, convert):
        samples = [{"ids": convert([1, 2, 3])}, {"ids": convert([4])}]
        sizes = "length 1 against 3" if convert is list else "shape (1,) against (3,)"
        tree_error(lambda: tt.collate(samples), sizes, "pad=", "ragged=", path=("ids",))
        column = tt.collate(samples, ragged=True)["ids"]
        assert (type(column), [list(row) for row in column]) == (tt.Column, [[1, 2, 3], [4]])

    def test_none_against_a_sequence(self, convert):
        tree_error(lambda: tt.collate([convert([1]), None], pad=0), "input 1", "None")


def test_every_dimension_that_differs_is_padded():
    images = [torch.ones(3, 2, 5), torch.ones(3, 3, 1)]
    batch, shapes = tt.collate(images, pad=0, pad_to_multiple_of=4, return_lengths=True)
    assert (batch.shape, batch.sum()) == ((2, 3, 4, 8), 39)
    assert shapes.tolist() == [[3, 2, 5], [3, 3, 1]]
    assert_equal(tt.uncollate(batch, lengths=shapes), images)


def test_empty_sequences_take_the_dtype_of_the_others():
    assert_equal(tt.collate([[], [1]], pad=7), torch.tensor([[7], [1]]))
    assert_equal(tt.collate([[], [1.5]], pad=7), torch.tensor([[7], [1.5]]).double())
    assert_equal(tt.collate([[], torch.tensor([1]).char()], pad=7), torch.tensor([[7], [1]]).char())
    assert tt.collate([[], [(1, 2)]], pad=0).tolist() == [[[0, 0]], [[1, 2]]]
    assert tt.collate([[], []], pad=0).shape == (2, 0)


@pytest.mark.parametrize("name", ["b", "text.b", "['text'].b", ("text", "b")], ids=str)
def test_pad_by_name_or_path(name):
    samples = [{"text": Plain([1] * n, [2] * n), "extra": torch.ones(n)} for n in (1, 2)]
    batch = tt.collate(samples, pad={"text": 0, name: -100}, ragged=True)
    assert batch["text"].a.tolist() == [[1, 0], [1, 1]]
    assert batch["text"].b.tolist() == [[2, -100], [2, 2]]
    assert type(batch["extra"]) is tt.Column
    tree_error(lambda: tt.collate(samples, pad={"text": 0}), "pad=", path=("extra",))
    tree_error(lambda: tt.collate(samples, pad={"txt": 0}), "'txt', which matches nothing")


def test_a_position_names_only_a_child_of_the_root():
    samples = [(([1] * n, [2] * n), [3] * n) for n in (1, 2)]
    (_, inner), outer = tt.collate(samples, pad={0: 0, 1: -1})
    assert (inner[0].tolist(), outer[0].tolist()) == ([2, 0], [3, -1])


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        (torch.uint8, -100),
        (torch.int8, 128),
        (torch.int64, 0.5),
        (torch.int64, float("nan")),
        (torch.int64, float("-inf")),
        (torch.bool, 2),
        (torch.float16, -1e9),
    ],
)
def test_a_fill_that_does_not_fit(dtype, fill):
    samples = [{"k": torch.ones(n, dtype=dtype)} for n in (1, 2)]
    tree_error(lambda: tt.collate(samples, pad=fill), "does not fit", path=("k",))
    tree_error(lambda: tt.collate(samples[:1], pad={"k": fill}), "does not fit")
    assert tt.collate(samples[:1], pad=fill)["k"].dtype == dtype


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [(), (2,)])
def test_gradients_flow_through_padding(dtype, width):
    samples = [torch.ones(n, *width, dtype=dtype, requires_grad=True) for n in (1, 3)]
    tt.collate(samples, pad=float("-inf")).exp().sum().backward()
    assert_equal(samples[0].grad, samples[0].detach().exp())


def test_ragged_lists_are_never_transposed():
    samples = [{"words": ["a", "b"], "boxes": [torch.ones(4)] * n} for n in (1, 2)]
    batch = tt.collate(samples, ragged=True)
    assert batch["words"] == [["a", "b"], ["a", "b"]]
    assert [len(boxes) for boxes in batch["boxes"]] == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"pad": "0"},
        {"pad": 0, "pad_side": "top"},
        {"pad": 0, "pad_to_multiple_of": 0},
        {"pad_to_multiple_of": 8},
    ],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match="pad"):
        tt.collate([[1]], **options)


def test_uncollate_checks_the_lengths():
    batch = {"ids": torch.ones(2, 3)}
    for lengths in ([1], [1, 4], [1, -1], [1.0, 2.0]):
        wrong = {"ids": torch.tensor(lengths)}
        tree_error(lambda wrong=wrong: tt.uncollate(batch, lengths=wrong), path=("ids",))


def test_uncollate_a_batch_of_text_alone():
    samples = [{"text": "a"}, {"text": "b"}]
    assert tt.uncollate(tt.collate(samples)) == samples
