"""A flat dict holds all that its tree needs, and those of every release load."""

import pytest
import torch
from helpers import FIXTURES, assert_equal, tree_error
from safetensors.torch import load, load_file, save
from stored import flat_tree
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

import treetorch as tt

R = tt.Ragged.from_rows


def rows_of(ragged):
    return [row.tolist() for row in ragged]


@pytest.mark.parametrize("like", [R([[0, 0], [0]]), R([[], []])])
def test_the_offsets_of_a_ragged_are_saved(like):
    ragged = R([[1], [2, 3]])
    tree = {"ids": ragged, "twice": tt.Ragged(ragged.values * 2, ragged.offsets)}
    flat = load(save(tt.tree.to_flat_dict(tree)))
    restored = tt.tree.from_flat_dict(flat, {"ids": like, "twice": like})
    assert (rows_of(restored["ids"]), rows_of(restored["twice"])) == ([[1], [2, 3]], [[2], [4, 6]])


def test_the_lengths_of_a_packed_sequence_are_saved():
    rows = [torch.ones(1), torch.arange(3.0)]
    flat = tt.tree.to_flat_dict(pack_sequence(rows, enforce_sorted=False))
    restored = tt.tree.from_flat_dict(flat, pack_sequence([torch.zeros(2)] * 2))
    assert_equal(unpack_sequence(restored), rows)


def test_offsets_that_do_not_fit():
    like = {"ids": R([[0], [0]])}
    flat = tt.tree.to_flat_dict(like)
    for change, cause in [
        (tt.tree.to_flat_dict({"ids": R([[1]])}), "another shape"),
        ({"ids.offsets": torch.tensor([0, 1, 9])}, "reach outside"),
    ]:
        tree_error(lambda: tt.tree.from_flat_dict({**flat, **change}, like), cause, path=("ids",))  # noqa: B023
    del flat["ids.values"]
    tree_error(lambda: tt.tree.from_flat_dict(flat, like), "missing", path=("ids", "values"))
    tree_error(lambda: tt.tree.to_flat_dict({**like, "ids.offsets": 1}), "name clash")


@pytest.mark.parametrize("version", [1, 2])
def test_stored_dicts_load(version):
    flat = load_file(FIXTURES / f"flat_dict_v{version}.safetensors")
    assert ("ids.offsets" in flat) == (version > 1)
    like = tt.tree.map(torch.zeros_like, flat_tree(), only=torch.Tensor)
    tt.tree.assert_close(tt.tree.from_flat_dict(flat, like), flat_tree())
