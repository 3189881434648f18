"""Epochs over data that comes in pieces."""

import torch

import treetorch as tt

from .batching import tabular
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

    return Case(
        f"shuffled epoch over 100 shards of {name}, batch {batch_size}",
        epoch(tt.data.Shards(pieces_of(data))),
        {"the same in one tree": epoch(data)},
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

    yield Case(
        "rebatch, 100 such pieces into batches of 256",
        lambda: tt.rebatch(pieces, 256),
        {"cat and split by hand": by_hand},
    )
