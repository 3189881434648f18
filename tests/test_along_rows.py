"""Cutting and joining each row of a `Ragged`, and making one of a padded array."""

import numpy as np
import pytest
import torch
from helpers import assert_equal, needs_kernels, tree_error
from hypothesis import given, settings
from hypothesis import strategies as st
from leaves import in_python
from twins import always_ran

import treetorch as tt

R = tt.Ragged.from_rows
some_lengths = st.lists(st.integers(0, 6), max_size=6)
bounds = (
    st.none()
    | st.integers(-8, 8)
    | st.sampled_from([-(10**30), 2**63, np.int8(-2), torch.tensor(3)])
)
forms = st.sampled_from([lambda x: x, tt.to_numpy, lambda x: tt.to(x, torch.uint16)])


def numbered(lengths, first=0):
    ragged = tt.Ragged(torch.arange(sum(lengths)) + first, np.cumsum([0, *lengths]))
    return ragged, in_python(ragged)


@settings(max_examples=200)
@given(
    some_lengths, st.builds(slice, bounds, bounds, st.none() | st.integers(1, 3)), forms, st.data()
)
def test_each_row_is_cut_as_a_list_is(lengths, part, form, data):
    ragged, rows = numbered([4, *lengths])
    ragged = form(ragged)
    positions = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1)))
    mask = [n % 2 == 0 for n in range(len(rows))]
    chosen = [(slice(None), rows), (slice(1, 3), rows[1:3]), (mask, rows[::2])]
    for idx, expected in [*chosen, (positions, [rows[n] for n in positions])]:
        for cut in (ragged[idx, part], tt.index({"ids": ragged}, (idx, part))["ids"]):
            assert in_python(cut) == [row[part] for row in expected]
            assert (type(cut.values), cut.values.dtype) == (
                type(ragged.values),
                ragged.values.dtype,
            )
    assert ragged[-1, part].tolist() == rows[-1][part]

    tt.assign_(ragged, (mask, part), 99)
    for row in rows[::2]:
        row[part] = [99] * len(row[part])
    assert in_python(ragged) == rows


def test_a_cut_is_a_copy_with_gradients():
    values = torch.ones(5, 2, requires_grad=True)
    ragged = tt.Ragged(values, [0, 3, 5])
    tt.cat([ragged[:, 1:], ragged[:, -1:], ragged[:, ::2]], dim=1).values.sum().backward()
    assert values.grad[:, 0].tolist() == [1, 1, 3, 1, 2]
    plain = R([[1, 2]])
    plain[:, :].values.zero_()
    assert in_python(plain) == [[1, 2]]


def test_what_a_ragged_takes_after_its_rows():
    ragged = R([[1, 2], [3]])
    for idx in [
        (slice(None), 0),
        (0, [0]),
        (..., slice(1)),
        (0, slice(1), slice(1)),
        (None, slice(1)),
    ]:
        tree_error(lambda: ragged[idx], "or a slice of each")  # noqa: B023
    assert isinstance(tree_error(lambda: ragged[2, :1]), IndexError)
    tree_error(lambda: ragged[:, 0.5:], "integer")
    tree_error(lambda: ragged[:, ::0], "zero")
    with pytest.raises(ValueError, match="negative step"):
        ragged[:, ::-1]


@needs_kernels
def test_the_kernel_cuts_and_joins():
    ragged, _ = numbered([3, 0, 9, 1])
    for part in (slice(2), slice(-2, None), slice(1, -1), slice(5, 2)):
        assert always_ran("segments", lambda: ragged[[2, 0, 1], part])  # noqa: B023
    assert always_ran("segments", lambda: tt.cat([ragged, ragged], dim=1))
    for option in ({"keep": "end"}, {"dtype": torch.int16}):
        pad = tt.Pad(-1, truncate=2, **option)
        assert always_ran("segments", lambda: list(tt.iter_batches(ragged, 3, pad=pad)))  # noqa: B023


@given(
    st.integers(0, 4).flatmap(
        lambda n: st.lists(
            st.lists(st.integers(0, 4), min_size=n, max_size=n), min_size=1, max_size=3
        )
    ),
    forms,
)
def test_cat_joins_each_row(lengths, form):
    parts = [numbered(own, 100 * n) for n, own in enumerate(lengths)]
    expected = [sum(rows, []) for rows in zip(*[rows for _, rows in parts], strict=True)]  # noqa: RUF017
    for dim in (1, -1):
        joined = tt.cat([{"ids": form(ragged), "unit": "m"} for ragged, _ in parts], dim=dim)
        assert in_python(joined["ids"]) == expected and joined["unit"] == "m"


def test_a_dense_array_joins_each_row_too():
    ragged, ends = R([[1, 2], []]), torch.tensor([[8], [9]])
    assert in_python(tt.cat([ends, ragged, ends], dim=1)) == [[8, 1, 2, 8], [9, 9]]
    assert tt.cat([ragged, ends], dim=1, pad=tt.Pad(-1)).tolist() == [[1, 2, 8], [9, -1, -1]]
    tree_error(lambda: tt.cat([[ragged], [ragged[:1]]], dim=1), "1 rows against 2", path=(0,))
    tree_error(lambda: tt.cat([ragged, ends[:, 0]], dim=1), "input 1 differs")
    tree_error(
        lambda: tt.cat([R([[2**24 + 1]]), R([[0.5]]).to(torch.float32)], dim=1), "does not fit"
    )
    tree_error(lambda: tt.cat([{"ids": ragged, "name": ["a", "b"]}] * 2, dim=1), path=("name",))


@given(some_lengths, st.sampled_from(["left", "right"]), st.sampled_from([(), (2,)]))
def test_from_padded_undoes_padding(lengths, side, rest):
    rows = [{"x": torch.rand(length, *rest)} for length in [1, *lengths]]
    batch, sizes = tt.collate(rows, pad=tt.Pad(side=side, mask="mask"), return_lengths=True)
    expected = R([row["x"] for row in rows])
    masks = [
        batch["mask"],
        batch["mask"].long(),
        batch["mask"].float().numpy(),
        batch["mask"].tolist(),
    ]
    for given_mask in [*masks, sizes["x"], *[sizes["x"].tolist()] * (side == "right")]:
        tt.tree.assert_close(tt.Ragged.from_padded(batch["x"], given_mask), expected)
        tt.tree.assert_close(
            tt.Ragged.from_padded(batch["x"].numpy(), given_mask), tt.to_numpy(expected)
        )


def test_from_padded_takes_any_mask_and_keeps_gradients():
    x = torch.arange(6.0).view(2, 3).requires_grad_()
    ragged = tt.Ragged.from_padded(x, [[True, False, True], [False] * 3])
    ragged.values.sum().backward()
    assert in_python(ragged) == [[0, 2], []] and x.grad.tolist() == [[1, 0, 1], [0, 0, 0]]
    tokens = torch.ones(1, 2, dtype=torch.uint16)
    assert_equal(tt.Ragged.from_padded(tokens, np.array([1], np.uint8)).values, tokens[0, :1])
    assert len(tt.Ragged.from_padded(x[:0], [])) == 0


@pytest.mark.parametrize(
    "mask",
    [
        [1],
        [1, 4],
        [1, -1],
        [1.0, 2.0],
        [True, False],
        [[1, 2, 0]] * 2,
        [[0, 0, -np.inf]] * 2,
        [[1], [1, 1]],
        "ab",
        None,
    ],
    ids=str,
)
def test_a_bad_mask(mask):
    with pytest.raises((TypeError, ValueError), match=r"^Ragged.from_padded: expected a mask"):
        tt.Ragged.from_padded(torch.zeros(2, 3), mask)


def test_a_bad_padded_array():
    for x in (torch.zeros(2), [[1], [2]], torch.zeros(2, 1).to_sparse()):
        with pytest.raises(TypeError, match=r"\[rows, length\]"):
            tt.Ragged.from_padded(x, [1, 1])
