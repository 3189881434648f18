"""Epochs over cold mapped files, in a process that is not allowed the memory to hold them."""

import gc
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import treetorch as tt

from .costs import limit_memory

ROWS, WIDTH, SHARDS = 1 << 18, 1 << 10, 8  # 1 GiB of int32
HEADROOM = 1 << 28


def write_numbered_rows(file, numbers):
    """Random values, since a disk may skip zeros. Each row starts with its number."""
    rows = np.random.default_rng(0).integers(2**31, size=(4096, WIDTH), dtype=np.int32)
    with open(file, "wb") as opened:
        for first in numbers[:: len(rows)]:
            rows[:, 0] = np.arange(first, first + len(rows))
            rows.tofile(opened)
        os.fsync(opened.fileno())


def mapped_rows(file, *, is_cold):
    """The cache drops only those pages that no array maps."""
    if is_cold:
        gc.collect()
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return np.memmap(file, np.int32, "r").reshape(-1, WIDTH)


def seconds_for(loader):
    start, seen = time.perf_counter(), []
    for rows in loader:
        seen += (rows.values[::WIDTH] if isinstance(rows, tt.Ragged) else rows[:, 0]).tolist()
    assert sorted(seen) == list(range(ROWS))
    return time.perf_counter() - start


def in_a_worker(data):
    return DataLoader(
        tt.data.TreeDataset(data),
        batch_sampler=tt.data.BatchSampler(ROWS, 256, shuffle=True),
        collate_fn=tt.collate,
        num_workers=1,
        multiprocessing_context="spawn",
    )


def epoch_seconds(folder):
    size, files = ROWS // SHARDS, [folder / f"{n}.bin" for n in range(SHARDS)]
    for number, file in enumerate(files):
        write_numbered_rows(file, range(number * size, (number + 1) * size))
    write_numbered_rows(folder / "tokens.bin", range(ROWS))
    limit_memory(HEADROOM)

    def shards():
        return tt.data.Shards([mapped_rows(file, is_cold=True) for file in files])

    def ragged():
        tokens = mapped_rows(folder / "tokens.bin", is_cold=True).reshape(-1)
        return tt.Ragged(tokens, np.arange(ROWS + 1) * WIDTH)

    loaders = (lambda data: tt.BatchLoader(data, 256, shuffle=True), in_a_worker)
    return {
        name: [seconds_for(loader_of(opened())) for loader_of in loaders]
        for name, opened in {"Shards": shards, "Ragged": ragged}.items()
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(epoch_seconds(Path(folder))))
