"""`PackedSequence` and `TensorDict`, whose state is more than their leaves."""

import pytest
import torch
from corpus import TensorClass
from helpers import assert_equal, tree_error
from tensordict import NonTensorStack, TensorDict, lazy_stack
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

import treetorch as tt


def test_a_packed_sequence_moves_as_its_own_method_would():
    packed = pack_sequence([torch.ones(1, 2), torch.ones(3, 2)], enforce_sorted=False)
    for arguments in [(torch.float64,), ("meta",)]:
        for found, expected in zip(tt.to(packed, *arguments), packed.to(*arguments), strict=True):
            assert (found.dtype, found.device) == (expected.dtype, expected.device)
    padded, lengths = pad_packed_sequence(tt.tree.map(lambda x: x * 2, packed))
    assert (padded.sum(), lengths.tolist()) == (16, [1, 3])
    tree_error(lambda: tt.cat([[packed], [packed]]), "pad_packed_sequence", path=(0,))


def new_tensordict():
    entries = {"x": torch.rand(4, 3, 2), "inner": TensorDict({"y": torch.rand(4, 3, 5)}, [4, 3, 5])}
    return TensorDict(entries, [4, 3], device="cpu").refine_names("row", "step")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: tt.index(x, 1), lambda x: x[1]),
        (lambda x: tt.index(x, [3, 0]), lambda x: x[[3, 0]]),
        (lambda x: tt.index(x, (slice(None), 0)), lambda x: x[:, 0]),
        (lambda x: tt.cat([x, x], 1), lambda x: torch.cat([x, x], 1)),
        (lambda x: tt.stack([x, x]), lambda x: torch.stack([x, x])),
        (lambda x: tt.collate([x, x]), lambda x: torch.stack([x, x])),
        (lambda x: tt.split(x, 2, dim=1)[1], lambda x: x.split(2, 1)[1]),
        (lambda x: list(tt.iter_batches(x, 3))[1], lambda x: x[3:]),
        (lambda x: tt.to(x, "meta"), lambda x: x.to("meta")),
    ],
)
def test_batch_size_and_device_are_those_of_its_own_methods(ours, theirs):
    data = new_tensordict()
    found, expected = ours(data), theirs(data)
    for a, b in ((found, expected), (found["inner"], expected["inner"])):
        assert (a.batch_size, a.device) == (b.batch_size, b.device)
    assert_equal(found.to_dict(), expected.to_dict())


def test_dimension_names_are_kept():
    assert tt.index(new_tensordict(), [0]).names == ["row", "step"]
    assert tt.index(new_tensordict(), 0).names == ["step"]


def test_entries_that_are_no_tensors_and_empty_ones_follow_the_rows():
    entries = {"x": torch.arange(3), "name": NonTensorStack(*"abc"), "tag": "t", "empty": {}}
    picked = tt.index(TensorDict(entries, [3]), [2, 0])
    assert (list(picked["name"]), picked.get("tag").data) == (["c", "a"], "t")
    assert picked["empty"].batch_size == (2,)
    assert list(tt.cat([picked, picked])["name"]) == ["c", "a", "c", "a"]


def test_a_tensorclass_keeps_its_none_field():
    joined = tt.cat([TensorClass(torch.ones(2), None, batch_size=[2])] * 2)
    assert (joined.batch_size, joined.b) == ((4,), None)


def test_a_lazy_stack_is_refused_with_the_way_out():
    lazy = lazy_stack([new_tensordict(), new_tensordict()])
    tree_error(lambda: tt.index({"a": lazy}, 0), "to_tensordict", path=("a",))
