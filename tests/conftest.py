import gc
import os
import sys
from unittest import mock

import pytest
import torch
from hypothesis import settings

from treetorch._arrays import kernels
from treetorch._tree import torch_private

os.environ["TOKENIZERS_PARALLELISM"] = "false"
if sys.platform == "linux":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each full collection would otherwise walk the million objects of the imported libraries.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", params=["both", "dlpack", "keys", "neither"])
def each_way_to_read_a_tensor(request):
    """Runs a test with the shortcuts that each release of torch may have."""
    keys, capsule = kernels.shortcuts()
    has_keys, has_dlpack = request.param in ("both", "keys"), request.param in ("both", "dlpack")
    if (has_keys and keys is None) or (has_dlpack and capsule is None):
        pytest.skip("this torch lacks that shortcut")
    kernels._compiled.use_shortcuts(keys if has_keys else None, capsule if has_dlpack else None)
    words = torch_private.storage_words if has_keys else lambda _: None
    with mock.patch.object(torch_private, "storage_words", words):
        yield request.param
    kernels._compiled.use_shortcuts(keys, capsule)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
