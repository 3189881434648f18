"""Epochs over data that comes in pieces."""

import numpy as np
import torch

import treetorch as tt

from .batching import arranged_for_a_loader, loops_by_hand, tabular
from .harness import Case


def sequences(rows=50_000):
    offsets = torch.randint(8, 129, (rows + 1,)).cumsum(0)
    return {
        "ids": tt.Ragged(torch.randint(999, (int(offsets[-1]),)), offsets),
        "y": torch.rand(rows),
    }


def pieces_of(data):
    return [tt.to(piece, copy=True) for piece in tt.split(data, tt.num_rows(data) // 100)]


def in_shards(name, data, batch_size, **options):
    def epoch(rows):
        return lambda: iter(tt.BatchLoader(rows, batch_size, shuffle=True, seed=0, **options))

    # The loops by hand are given all rows in one piece, and so is the peer that shows our cost.
    arranged, by_hand = (
        arranged_for_a_loader(data),
        {} if options else loops_by_hand(data, batch_size),
    )
    return Case(
        f"shuffled epoch over 100 shards of {name}, batch {batch_size}",
        epoch(tt.data.Shards(pieces_of(arranged))),
        {"the same in one tree": epoch(arranged), **by_hand},
    )


def cases():
    data = tabular()
    pieces = pieces_of(data)
    yield in_shards("tabular rows", data, 256)
    yield in_shards("tabular rows", data, 32)
    yield in_shards("padded sequences", sequences(), 32, pad=0)

    def by_hand():
        left = {key: leaf[:0] for key, leaf in data.items()}
        for piece in pieces:
            *batches, rest = zip(
                *[torch.cat([left[key], piece[key]]).split(256) for key in data], strict=True
            )
            yield from (dict(zip(data, batch, strict=True)) for batch in batches)
            left = dict(zip(data, rest, strict=True))
        yield left

    def with_clones():
        return ({key: leaf.clone() for key, leaf in batch.items()} for batch in by_hand())

    def with_numpy():
        """Copies each row once: only the batch that spans two pieces is joined."""
        left, from_numpy = None, torch.from_numpy
        for piece in pieces:
            arrays, first = {key: leaf.numpy() for key, leaf in piece.items()}, 0
            if left is not None:
                first = 256 - len(left["y"])
                yield {
                    k: from_numpy(np.concatenate([left[k], x[:first]])) for k, x in arrays.items()
                }
            end = first + (len(arrays["y"]) - first) // 256 * 256
            for start in range(first, end, 256):
                yield {k: from_numpy(x[start : start + 256].copy()) for k, x in arrays.items()}
            left = {key: x[end:].copy() for key, x in arrays.items()}
        yield {key: from_numpy(x) for key, x in left.items()}

    yield Case(
        "rebatch, 100 such pieces into batches of 256",
        lambda: tt.rebatch(pieces, 256),
        {"cat, split and clone by hand": with_clones, "NumPy by hand": with_numpy},
        others={"cat and split by hand, which gives views": by_hand},
    )
