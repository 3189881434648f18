import collections
import json

import pytest
import torch

from treetorch import types


def test_torch_satisfies_the_protocol_and_the_scheduler_alias():
    assert isinstance(torch.utils.data.DataLoader([1]), types.DataLoader)
    assert not isinstance([1], types.DataLoader)
    assert issubclass(torch.optim.lr_scheduler.StepLR, types.PyTorchScheduler)


def test_memory_formats_are_strings_that_name_all_of_torchs():
    formats = {x for x in vars(torch).values() if type(x) is torch.memory_format}
    assert {getattr(torch, member) for member in types.MemoryFormat} == formats
    assert json.dumps(types.MemoryFormat("channels_last")) == '"channels_last"'


def test_batches_come_back_unchanged():
    for mapping in ({}, collections.UserDict(a=1)):
        assert types.as_batch_dict(mapping) is mapping
    for pair in ((1, 2), [1, 2], collections.deque([1, 2])):
        assert types.as_batch_pair(pair) is pair


@pytest.mark.parametrize("batch", ["ab", b"ab", (1, 2, 3), torch.ones(2), {1, 2}, None])
def test_all_else_is_a_type_error(batch):
    for function in (types.as_batch_dict, types.as_batch_pair):
        with pytest.raises(TypeError, match=function.__name__):
            function(batch)
