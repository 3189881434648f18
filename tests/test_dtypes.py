"""The verbs that copy rows, on dtypes that NumPy has and on those it lacks."""

import ml_dtypes  # noqa: F401  (JAX imports it, and then NumPy 2.5 accepts more dtypes than torch)
import pytest
import torch
from helpers import assert_equal, seeded

import treetorch as tt

NAMES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
    *("bfloat16", "float8_e4m3fn", "float8_e5m2", "complex32"),
]

pytestmark = [
    pytest.mark.parametrize("dtype", [getattr(torch, name) for name in NAMES], ids=NAMES),
    pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental"),
]


def assert_same_bytes(actual, expected):
    assert actual.dtype == expected.dtype
    assert_equal(actual.view(torch.uint8), expected.view(torch.uint8))


def test_shuffled_epoch(dtype):
    values = torch.randint(5, (5000, 4), generator=seeded())
    order = torch.randperm(5000, generator=seeded())
    batches = tt.iter_batches(values.to(dtype), 100, shuffle=True, generator=seeded())
    for batch, rows in zip(batches, order.split(100), strict=True):
        assert_same_bytes(batch, values[rows].to(dtype))


@pytest.mark.parametrize(
    "idx", [1, [2, 0], torch.tensor([True, False, True]), ([0, 1], [1, 1])], ids=str
)
def test_index_and_assign(dtype, idx):
    if "float8" in str(dtype) and torch.__version__ < "2.13":
        pytest.skip("an older torch may have no kernel to index float8")
    values = torch.arange(6).view(3, 2) % 5
    tree = {"x": values.to(dtype)}
    assert_same_bytes(tt.index(tree, idx)["x"], values[idx].to(dtype))
    tt.assign_(tree, idx, {"x": (4 - values[idx]).to(dtype)})
    values[idx] = 4 - values[idx]
    assert_same_bytes(tree["x"], values.to(dtype))


def test_padding(dtype):
    samples = [torch.tensor(values).to(dtype) for values in ([2], [3, 4, 2], [4, 3])]
    expected = torch.tensor([[2, 0, 0], [3, 4, 2], [4, 3, 0]]).to(dtype)
    assert_same_bytes(tt.collate(samples, pad=0), expected)
