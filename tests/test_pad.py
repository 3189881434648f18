"""What a `Pad` declares does not depend on the batch drawn."""

import numpy as np
import pytest
import torch
from helpers import assert_equal, tree_error
from hypothesis import given
from hypothesis import strategies as st

import treetorch as tt

SIZES = st.sampled_from([{}, {"multiple_of": 4}, {"length": 6}])


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=4),
    st.sampled_from(["right", "left"]),
    SIZES,
    st.sampled_from([lambda x: x, torch.Tensor.numpy, torch.Tensor.tolist]),
    st.sampled_from([(), (2,)]),
)
def test_collate_cat_and_stack_pad_alike(lengths, side, size, convert, rest):
    lengths[0] = max(lengths[0], 1)
    rows = [torch.randint(9, (length, *rest)) for length in lengths]
    width = size.get("length", max(lengths))
    width += -width % size.get("multiple_of", 1)
    expected = torch.full((len(rows), width, *rest), -1)
    for padded, row in zip(expected, rows, strict=True):
        start = 0 if side == "right" else width - len(row)
        padded[start : start + len(row)] = row
    pad = tt.Pad(-1, side=side, **size)
    batch, found = tt.collate(list(map(convert, rows)), pad=pad, return_lengths=True)
    assert_equal(batch, expected)
    assert found.tolist() == lengths
    assert_equal(tt.uncollate(batch, lengths=found, pad_side=side), rows)
    assert_equal(tt.stack(rows, pad=pad), expected)
    assert_equal(tt.cat([row[None] for row in rows], pad=pad), expected)
    assert tt.cat([row[None].numpy() for row in rows], pad=pad).tolist() == expected.tolist()


def test_left_padded_batches_join_without_a_gap():
    pad = tt.Pad(0, side="left")
    batches = [tt.collate(rows, pad=pad) for rows in ([[1], [2, 3]], [[4, 5, 6]])]
    assert tt.cat(batches, pad=pad).tolist() == [[0, 0, 1], [0, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("shapes", [[(3, 4, 4), (3, 4, 4)], [(3, 2, 4), (3, 4, 1)]])
def test_declared_dimensions_are_rounded_and_reported_whether_or_not_they_differ(shapes):
    pad = {"image": tt.Pad(0, dim=(1, 2), multiple_of=8)}
    samples = [{"image": np.ones(shape), "label": 1} for shape in shapes]
    batch, lengths = tt.collate(samples, pad=pad, return_lengths=True)
    assert batch["image"].shape == (2, 3, 8, 8) and lengths["label"] is None
    assert lengths["image"].tolist() == list(map(list, shapes))


def test_each_dimension_may_have_its_own_length():
    batch = tt.collate([torch.ones(1, 2)], pad=tt.Pad(0, dim=(-1, 0), length=(3, 2)))
    assert batch.tolist() == [[[1, 1, 0], [0, 0, 0]]]


@pytest.mark.parametrize("join", [tt.collate, tt.stack])
def test_what_does_not_fit_is_an_error_and_never_cut(join):
    samples = [{"x": torch.ones(2, 3)}, {"x": torch.ones(4, 2)}]
    for pad, fragment in [
        (tt.Pad(0), "Add it to dim"),
        (tt.Pad(0, dim=(0, 1), length=3), "input 1 is too long"),
        (tt.Pad(0, dim=2), "has 2 dimensions"),
        (tt.Pad(0, dim=(1, -1)), "at most once"),
        (tt.Pad(1j, dim=(0, 1)), "does not fit"),
    ]:
        tree_error(lambda: join(samples, pad=pad), fragment, path=("x",))  # noqa: B023


@pytest.mark.parametrize(
    "options",
    [
        {"value": "0"},
        {"side": "top"},
        {"dim": ()},
        {"dim": 0.5},
        {"length": -1},
        {"length": (1, 2)},
        {"multiple_of": 0},
        {"multiple_of": 2, "length": 4},
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises((TypeError, ValueError), match=r"^Pad: "):
        tt.Pad(**options)
