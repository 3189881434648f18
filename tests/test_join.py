import numpy as np
import pytest
import torch
from helpers import assert_equal, tree_error

import treetorch as tt

X = torch.ones(2, 3)


def test_cat_joins_arrays_chains_columns_and_keeps_constants():
    def part(rows):
        return {
            "x": torch.ones(rows),
            "text": np.array(["t"] * rows, dtype=str),
            "names": ["a"] * rows,
            "boxes": tt.Column([X] * rows),
            "constants": ("train", (224, 224), float("nan"), []),
        }

    joined = tt.cat(part(rows) for rows in (0, 2, 0, 1))
    assert_equal(joined["x"], torch.ones(3))
    assert joined["text"].tolist() == ["t"] * 3
    assert (type(joined["names"]), joined["names"]) == (list, ["a"] * 3)
    assert (type(joined["boxes"]), len(joined["boxes"])) == (tt.Column, 3)
    assert str(joined["constants"]) == "('train', (224, 224), nan, [])"


def test_cat_follows_torch_on_dimensions_and_dtypes():
    assert_equal(tt.cat([[X], [X.long()]], -1), [torch.ones(2, 6)])
    assert_equal(tt.stack([[X], [X.double()]], -1), [torch.ones(2, 3, 2).double()])


def test_scalars_need_to_be_asked_for():
    parts = [{"y": X, "loss": torch.tensor(float(n)), "n": n, "same": 1} for n in (1, 2)]
    tree_error(lambda: tt.cat(parts), 'scalars="stack"', path=("loss",))
    tree_error(lambda: tt.cat([(X, 1), (X, 2)]), 'scalars="stack"', path=(1,))
    joined = tt.cat(parts, scalars="stack")
    assert [joined[key].tolist() for key in ("loss", "n", "same")] == [[1, 2], [1, 2], [1, 1]]
    with pytest.raises(ValueError, match="scalars"):
        tt.cat(parts, scalars="mean")


@pytest.mark.parametrize("names", [["a"], [], ["a", "b", "c"]])
def test_cat_checks_each_inputs_columns(names):
    parts = [{"x": X, "names": ["a", "b"]}, {"x": X, "names": names}]
    tree_error(lambda: tt.cat(parts), "wrong length in input 1", path=("names",))


@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray])
def test_padding(convert):
    short, long = convert([[1]]), convert([[2, 3], [4, 5]])
    assert tt.cat([short, long], pad=9).tolist() == [[1, 9], [2, 3], [4, 5]]
    assert tt.cat([short, long], 1, pad=9).tolist() == [[1, 2, 3], [9, 4, 5]]
    assert tt.stack([short, long], pad=9).tolist() == [[[1, 9], [9, 9]], [[2, 3], [4, 5]]]
    tree_error(lambda: tt.cat([short, long], pad=0.5), "does not fit")
    tree_error(lambda: tt.cat([short, long[0]], pad=0), "number of dimensions")


def test_gradients_flow_through_padding():
    short = torch.ones(1, 1, requires_grad=True)
    (tt.cat([short, X], pad=0) * 3).sum().backward()
    assert short.grad.item() == 3


def test_what_cannot_be_joined():
    tree_error(lambda: tt.cat([[X], [X.numpy()]]), "ndarray", "Tensor", path=(0,))
    tree_error(lambda: tt.cat([np.arange(2), np.array(["a"])]), "dtype")
    tree_error(lambda: tt.cat([(X, "a"), (X, "b")]), "str 'b' against str 'a'", path=(1,))
    tree_error(lambda: tt.stack([(X, ["a"]), (X, ["b"])]), "tt.collate", path=(1, 0))
    tree_error(lambda: tt.cat([{"k": X}], dim=2), path=("k",))
    tree_error(lambda: tt.cat([("a",), ("a",)]), "no array")
