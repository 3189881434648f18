import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import treetorch as tt

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"

needs_tracing = pytest.mark.skipif(torch.__version__ < "2.13.0.dev0", reason="needs torch 2.13")
needs_kernels = pytest.mark.skipif(not tt.COMPILED, reason="needs the extensions")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def tree_error(call, *fragments, path=None):
    with pytest.raises(tt.TreeError) as caught:
        call()
    for fragment in fragments:
        assert fragment in str(caught.value)
    if path is not None:
        assert caught.value.path == path
    return caught.value


def batches_of(loader):
    """`list(loader)`. After an error it ends the workers. The collector would take seconds."""
    batches = iter(loader)
    try:
        return list(batches)
    finally:
        next(batches, None)


def buffer_of(tensor):
    """The shared memory in which a small leaf of a worker's batch lies."""
    return tensor.untyped_storage().place_in_buffer[0]


@contextlib.contextmanager
def group_of_one_rank(folder, backend=None):
    dist.init_process_group(backend, f"file://{folder / 'store'}", world_size=1, rank=0)
    try:
        yield
    finally:
        dist.destroy_process_group()


def run_python(*arguments, timeout=300):
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=environment,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
