import gc
import os
import sys

import pytest
import torch
from hypothesis import settings

os.environ["TOKENIZERS_PARALLELISM"] = "false"
if sys.platform == "linux":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each full collection would otherwise walk the million objects of the imported libraries.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
