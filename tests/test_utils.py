import numpy as np
import pytest
import torch
import torchnlp.utils
from corpus import KINDS, Bare, Pair
from helpers import assert_equal
from torch import nn

from treetorch import utils


def ids(tensors):
    return list(map(id, tensors))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_get_tensors_enters_every_kind(kind):
    a, b = torch.zeros(2), torch.ones(2)
    assert sorted(ids(utils.get_tensors(Bare(kind.make(a, b), a)))) == sorted(ids([a, b]))


def test_get_tensors_ends_and_disturbs_nothing():
    on_class, own, hidden, behind_property = (torch.zeros(1) for _ in range(4))

    class Endless:
        shared = on_class

        @property
        def another(self):
            return [Endless(), Endless()]

        @property
        def broken(self):
            raise RuntimeError

        @property
        def found(self):
            return behind_property

    obj, model = Endless(), nn.BatchNorm1d(1)
    obj.own, obj.itself, obj.stream, obj.model = own, obj, iter([hidden]), model
    expected = ids([own, *model.parameters(), *model.buffers(), on_class, behind_property])
    assert ids(utils.get_tensors(obj)) == ids(utils.get_tensors(obj))
    assert sorted(ids(utils.get_tensors(obj))) == sorted(expected)
    assert next(obj.stream) is hidden


@pytest.mark.parametrize(
    "lengths", [([1, 2, 3],), ([1, 2, 2], [2, 1, 3]), (torch.tensor([2, 0]),), (3,), (1, 2)]
)
@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence:UserWarning:torchnlp")
def test_lengths_to_mask_agrees_with_torchnlp(lengths):
    assert_equal(utils.lengths_to_mask(*lengths), torchnlp.utils.lengths_to_mask(*lengths))


def test_lengths_to_mask_broadcasts_a_number_and_honours_the_device():
    assert utils.lengths_to_mask([0, 1], 2).tolist() == [[[False, False]], [[True, True]]]
    assert utils.lengths_to_mask([]).shape == (0, 0)
    assert utils.lengths_to_mask(np.array([1, 2]), device="meta").is_meta


@pytest.mark.parametrize(
    ("first", "second", "ignored", "expected"),
    [
        ([1, 2], [1, 2], None, True),
        ([1, 2], [1, 3], None, False),
        ([1, 0], [1, 3], 0, True),
        ([1, 3], [1, 0], 0, False),
    ],
)
def test_equality_agrees_with_torchnlp(first, second, ignored, expected):
    arguments = torch.tensor(first), torch.tensor(second), ignored
    assert utils.torch_equals_ignore_index(*arguments) is expected
    assert torchnlp.utils.torch_equals_ignore_index(*arguments) == expected


def test_equality_neither_broadcasts_nor_wraps():
    assert not utils.torch_equals_ignore_index(torch.ones(2), torch.ones(1), 0)
    byte = torch.tensor([156], dtype=torch.uint8)
    assert not utils.torch_equals_ignore_index(byte, byte + 1, -100)


def test_to_tensor():
    tensor, array = torch.ones(2), np.ones(2)
    assert utils.to_tensor(tensor, torch.float32) is tensor
    assert np.shares_memory(utils.to_tensor(array, torch.float64).numpy(), array)
    assert_equal(utils.to_tensor(([n, 2.0] for n in [1]), torch.int64), torch.tensor([[1, 2]]))
    assert utils.to_tensor(1, torch.float16, "meta").is_meta


def test_models():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Sequential(nn.GRU(1, 1)))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    assert utils.get_total_parameters(model) == torchnlp.utils.get_total_parameters(model) == 24
    calls = []
    model[2][0].flatten_parameters = lambda: calls.append("GRU")
    utils.flatten_parameters(model)
    assert calls == ["GRU"]


def test_is_namedtuple_and_identity():
    for value, expected in ((Pair(1, 2), True), ((1, 2), False), (Pair, False)):
        assert utils.is_namedtuple(value) is expected
        assert utils.identity(value) is value


@pytest.mark.parametrize(("has_cuda", "names"), [(True, ["cuda", "cuda:0"]), (False, ["cpu"] * 2)])
def test_devices(monkeypatch, has_cuda, names):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    assert [utils.get_gpu_name_if_available(), utils.get_gpu_name_if_available(0)] == names
    assert utils.get_default_device() == torch.device(names[0])
    assert utils.get_device_name(torch.device(names[1])) == names[1]


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda: utils.lengths_to_mask([1, -1])),
        (ValueError, lambda: utils.lengths_to_mask([1.5])),
        (ValueError, lambda: utils.lengths_to_mask([1, 2], [1])),
        (TypeError, lambda: utils.lengths_to_mask()),
        (TypeError, lambda: utils.torch_equals_ignore_index([1], [1])),
        (ValueError, lambda: utils.to_tensor(torch.ones(1), torch.int64)),
        (ValueError, lambda: utils.to_tensor(np.ones(1), torch.float32)),
        (ValueError, lambda: utils.to_tensor([1.7], torch.int64)),
        (ValueError, lambda: utils.to_tensor(300, torch.uint8)),
        (TypeError, lambda: utils.to_tensor("1", torch.int64)),
        (TypeError, lambda: utils.get_total_parameters([torch.ones(1)])),
        (ValueError, lambda: utils.get_gpu_name_if_available(-1)),
        (ValueError, lambda: utils.get_device_name("graphics card")),
    ],
)
def test_bad_arguments(error, call):
    with pytest.raises(error):
        call()
