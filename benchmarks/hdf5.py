"""Shuffled epochs over an HDF5 file that is in the system's cache."""

import tempfile

import h5py
import numpy as np
import torch

import treetorch as tt

from .batching import generator
from .harness import Case

IMAGES, BATCH = 4096, 64


def cases():
    images = np.random.randint(0, 256, (IMAGES, 3, 32, 32), np.uint8)
    layouts = {"in one piece": None, "a chunk for each": (1, 3, 32, 32)}
    with tempfile.NamedTemporaryFile() as temporary:
        with h5py.File(temporary.name, "w") as file:
            for name, chunks in layouts.items():
                file.create_dataset(name, data=images, chunks=chunks)
            file["tokens"] = np.arange(2**21, dtype=np.int32)
        file = h5py.File(temporary.name)  # h5py is fastest where it cannot write
    yield from (of_images(name, file[name]) for name in layouts)
    yield of_windows(file["tokens"])


def of_images(layout, dataset):
    def batches():
        return torch.randperm(IMAGES, generator=generator()).numpy().reshape(-1, BATCH)

    def by_sorted_positions():
        for rows in batches():
            order = rows.argsort()
            yield dataset[rows[order]].take(order.argsort(), 0)

    def row_by_row():
        return (np.stack([dataset[row] for row in rows]) for rows in batches().tolist())

    return Case(
        f"`Lazy` images of HDF5, {layout}, batch {BATCH}",
        lambda: tt.iter_batches(tt.data.Lazy(dataset), BATCH, shuffle=True, generator=generator()),
        {"sorted positions by hand": by_sorted_positions, "row by row by hand": row_by_row},
        most_rounds=11,
    )


def of_windows(tokens, length=1024):
    windows = tt.data.Windows(tt.data.Lazy(tokens), length, stride=length)
    starts = tt.BatchLoader(np.arange(len(windows)) * length, 8, shuffle=True, seed=0)
    starts = [batch.tolist() for batch in starts]
    return Case(
        f"`Windows` of {length:,} `Lazy` tokens of HDF5, batch 8",
        lambda: iter(tt.BatchLoader(windows, 8, shuffle=True, seed=0)),
        {"slices by hand": lambda: (np.stack([tokens[a : a + length] for a in x]) for x in starts)},
    )
