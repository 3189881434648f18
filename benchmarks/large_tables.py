"""The memory that tables take in a forked worker, and in an epoch over large files."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader

import treetorch as tt

from .costs import limit_memory, memory
from .tables import BATCH, documents, reviews

HEADROOM, FILES = 1 << 29, 2 * 10**9  # bytes
# For each folder: what makes a file, its rows, those of a row group, and what the loader reads.
FOLDERS = {
    "Reviews, in row groups of 50,000": (reviews, 500_000, 50_000, lambda rows: rows),
    "Reviews, in row groups of a million": (reviews, 10**6, 10**6, lambda rows: rows),
    "Documents, in row groups of 10,000": (documents, 250_000, 10_000, lambda rows: rows),
    "`Packs` of those": (documents, 250_000, 10_000, lambda rows: tt.data.Packs(rows, 2048)),
}


def private_memory(samples):
    with open("/proc/self/smaps_rollup") as lines:
        return next(int(x.split()[1]) * 1024 for x in lines if x.startswith("Private_Dirty"))


def growth_in_a_worker(rows, copy):
    """From its first batch of a shuffled epoch to its last."""
    data = tt.data.TreeDataset(tt.from_table(reviews(rows), ["row", "text"], copy=copy))
    sampler = tt.data.BatchSampler(rows, 1024, shuffle=True)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": private_memory}
    sizes = list(DataLoader(data, batch_sampler=sampler, **options))
    return sizes[-1] - sizes[0]


def write_files(folder, make, rows, group):
    folder.mkdir()
    written = []
    while sum(written) < FILES:
        file = folder / f"{len(written):03}.parquet"
        pq.write_table(make(rows, len(written) * rows), file, row_group_size=group)
        written.append(file.stat().st_size)


def epoch_within_the_limit(name, folder):
    """Run in a process of its own. It checks that each row comes once."""
    files = sorted(Path(folder).iterdir())
    seen = np.ones(sum(pq.read_metadata(file).num_rows for file in files), np.uint8)
    before = memory("RssAnon")
    limit_memory(HEADROOM)
    start, most = time.perf_counter(), 0
    view = FOLDERS[name][3](tt.data.Parquet(folder))
    is_packed = isinstance(view, tt.data.Packs)
    for step, batch in enumerate(tt.BatchLoader(view, 32 if is_packed else BATCH, shuffle=True)):
        seen[(batch.data["row"].values if is_packed else batch["row"]).numpy()] += 1
        most = most if step % 8 else max(most, memory("RssAnon") - before)
    assert (seen == 2).all()
    return sum(file.stat().st_size for file in files), len(seen), time.perf_counter() - start, most


def measure():
    workers = {
        f"{rows:,}": [growth_in_a_worker(rows, copy) for copy in (False, True)]
        for rows in (400_000, 4_000_000)
    }
    epochs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, (make, rows, group, _) in FOLDERS.items():
            folder = Path(scratch) / f"{make.__name__} {group}"
            if not folder.exists():
                write_files(folder, make, rows, group)
            command = [sys.executable, "-m", __spec__.name, name, folder]
            epochs[name] = json.loads(subprocess.check_output(command))
    return {"workers": workers, "epochs": epochs}


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(epoch_within_the_limit(*sys.argv[1:]) if sys.argv[1:] else measure()))
