"""Epochs over memory-mapped data, in a process that is not allowed the memory to hold it."""

import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import treetorch as tt

from .costs import memory

ROWS, WIDTH, SHARDS = 1 << 14, 1 << 14, 8  # 1 GiB of int32, nearly all of it holes in the files
HEADROOM = 1 << 28


def numbered_rows(file, start, count):
    rows = np.lib.format.open_memmap(file, "w+", np.int32, (count, WIDTH))
    rows[:, 0] = np.arange(start, start + count)
    return np.load(file, mmap_mode="r")


def limit_memory(too_large):
    """Private memory counts against this limit, and a file's pages do not. Workers inherit it."""
    limit = memory("VmData") + HEADROOM
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    try:
        np.array(too_large)
    except MemoryError:
        return
    raise AssertionError("the limit has no effect")


def seconds_for(loader):
    start, seen = time.perf_counter(), []
    for rows in loader:
        seen += (rows.values[::WIDTH] if isinstance(rows, tt.Ragged) else rows[:, 0]).tolist()
    assert sorted(seen) == list(range(ROWS))
    return time.perf_counter() - start


def epoch_seconds(folder):
    size, times = ROWS // SHARDS, {}
    arrays = [numbered_rows(folder / f"{n}.npy", n * size, size) for n in range(SHARDS)]
    tokens = numbered_rows(folder / "tokens.npy", 0, ROWS).reshape(-1)
    limit_memory(tokens)
    for data in (tt.data.Shards(arrays), tt.Ragged(tokens, np.arange(ROWS + 1) * WIDTH)):
        in_a_worker = DataLoader(
            tt.data.TreeDataset(data),
            batch_sampler=tt.data.BatchSampler(ROWS, 64, shuffle=True),
            collate_fn=tt.collate,
            num_workers=1,
            multiprocessing_context="spawn",
        )
        loaders = (tt.BatchLoader(data, 64, shuffle=True), in_a_worker)
        times[type(data).__name__] = list(map(seconds_for, loaders))
    return times


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(epoch_seconds(Path(folder))))
