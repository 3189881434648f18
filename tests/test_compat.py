import pytest
import torch
import torchnlp.utils
from corpus import Pair, Plain
from helpers import assert_equal, tree_error
from torchnlp.encoders.text import stack_and_pad_tensors

import treetorch as tt
from treetorch import compat


def test_concat_warns_at_the_caller():
    with pytest.warns(DeprecationWarning, match="cat") as caught:
        assert compat.concat([{"x": torch.ones(1)}] * 2)["x"].tolist() == [1, 1]
    assert caught[0].filename == __file__


def test_tensors_to_moves_tensors_only():
    tree = {"a": [torch.ones(1), 3], "b": Pair(torch.ones(1), None)}
    assert_equal(
        compat.tensors_to(tree, dtype=torch.half), torchnlp.utils.tensors_to(tree, dtype=torch.half)
    )
    moved = compat.tensors_to(Plain(torch.ones(1), torch.nn.Linear(1, 1)), torch.half)
    assert (moved.a.dtype, moved.b.weight.dtype) == (torch.half, torch.float32)


def test_convert_data_to_device():
    assert compat.convert_data_to_device({"a": [torch.ones(1)]}, "meta")["a"][0].is_meta
    with pytest.raises(TypeError, match=r"\['a'\]\[1\] is not a tensor"):
        compat.convert_data_to_device({"a": [torch.ones(1), 3]}, "meta")


def test_collate_tensors_agrees_with_torchnlp():
    batch = [{"a": Pair(torch.ones(n), n), "b": [torch.ones(2)], "text": str(n)} for n in (1, 2)]
    tt.tree.assert_close(
        compat.collate_tensors(batch, stack_and_pad_tensors),
        torchnlp.utils.collate_tensors(batch, stack_and_pad_tensors),
    )


def test_collate_tensors_takes_any_node_and_any_result():
    assert compat.collate_tensors([Plain(torch.ones(1), 2.5)] * 2, len) == Plain(2, [2.5, 2.5])
    tree_error(lambda: compat.collate_tensors([[1], [torch.ones(1)]]), "input 1", path=(0,))
