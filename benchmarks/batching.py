"""Whole epochs over data in memory."""

import delu
import torch
from tensordict import TensorDict
from torch.utils.data import DataLoader, TensorDataset

import treetorch as tt

from .harness import Case, cost_of


def tabular(rows=200_000):
    return {
        "x": torch.randn(rows, 32),
        "x_cat": torch.randint(9, (rows, 8)),
        "y": torch.randn(rows),
    }


def small_leaves(rows=65_536):
    widths = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 16, 17)
    return {f"leaf{i:02}": torch.randn(rows, width) for i, width in enumerate(widths)}


def images(rows=10_000):
    pixels = torch.randint(256, (rows, 3, 32, 32), dtype=torch.uint8)
    return {"image": pixels, "label": torch.randint(10, (rows,))}


def wide_rows(rows=10_000):
    return {"x": torch.randn(rows, 3072), "y": torch.randint(10, (rows,))}


def generator():
    return torch.Generator().manual_seed(0)


def arranged_for_a_loader(data):
    """A copy whose first epoch with `seed=0` has the batches that `generator()` gives of `data`."""
    count = tt.num_rows(data)
    [computed] = tt.data.BatchSampler(count, count, shuffle=True, seed=0)
    stored = torch.randperm(count, generator=generator())
    return tt.index(data, stored[torch.tensor(computed).argsort()])


def loops_by_hand(data, batch_size):
    """The ways in which an expert would write a shuffled epoch."""
    count, arrays = tt.num_rows(data), {key: leaf.numpy() for key, leaf in data.items()}

    def with_index_select():
        for rows in torch.randperm(count, generator=generator()).split(batch_size):
            yield {key: leaf.index_select(0, rows) for key, leaf in data.items()}

    def with_take():
        order, from_numpy = torch.randperm(count, generator=generator()).numpy(), torch.from_numpy
        for start in range(0, count, batch_size):
            rows = order[start : start + batch_size]
            yield {key: from_numpy(array.take(rows, 0)) for key, array in arrays.items()}

    def with_one_shuffle():
        order = torch.randperm(count, generator=generator())
        pieces = [leaf.index_select(0, order).split(batch_size) for leaf in data.values()]
        return (dict(zip(data, batch)) for batch in zip(*pieces))  # noqa: B905 (strict= is slow)

    return {
        "index_select by hand": with_index_select,
        "NumPy's take by hand": with_take,
        "one shuffle, then split": with_one_shuffle,
    }


def shuffled(name, data, batch_size):
    count = len(next(iter(data.values())))
    tensordict, dataset = TensorDict(data, [count]), TensorDataset(*data.values())
    arranged = arranged_for_a_loader(data)

    def positions():
        return torch.randperm(count, generator=generator()).split(batch_size)

    def limit():
        # As much at once as stays in the cache, with no batches made of it.
        rows = max(batch_size, 2**20 * count // sum(leaf.nbytes for leaf in data.values()))
        for chunk in torch.randperm(count, generator=generator()).split(rows):
            yield [leaf.index_select(0, chunk) for leaf in data.values()]

    def stored():
        return tt.iter_batches(data, batch_size, shuffle=True, generator=generator())

    peers = {
        **loops_by_hand(data, batch_size),
        "delu": lambda: delu.iter_batches(data, batch_size, shuffle=True, generator=generator()),
        "tensordict": lambda: (tensordict[rows] for rows in positions()),
        # Its fastest use: one index tensor a batch, and no collation.
        "DataLoader": lambda: iter(DataLoader(dataset, batch_size=None, sampler=positions())),
    }
    yield Case(f"shuffled epoch, {name}", stored, peers, limit=limit)
    yield Case(
        f"BatchLoader, {name}",
        lambda: iter(tt.BatchLoader(arranged, batch_size, shuffle=True, seed=0)),
        peers,
        limit=limit,
        others={"iter_batches": stored},
    )


def start_of_an_epoch(rows):
    """The seconds and the peak bytes to build a loader, and to get its first shuffled batch."""
    data = torch.ones(1, 32).expand(rows, 32)

    def start():
        next(iter(tt.BatchLoader(data, 256, shuffle=True, rank=3, world_size=8)))

    return cost_of(start, 101)


def cases():
    data = tabular()
    yield from shuffled("200,000 tabular rows, batch 256", data, 256)
    yield from shuffled("200,000 tabular rows, batch 32", data, 32)
    yield from shuffled("16 small leaves, batch 64", small_leaves(), 64)
    yield from shuffled("10,000 uint8 images, batch 128", images(), 128)
    yield from shuffled("12 KiB float rows, batch 128", wide_rows(), 128)
    arrays = {key: leaf.numpy() for key, leaf in data.items()}

    def views():
        pieces = [leaf.split(256) for leaf in data.values()]
        return (dict(zip(data, batch)) for batch in zip(*pieces))  # noqa: B905

    def with_clone():
        return ({key: leaf.clone() for key, leaf in batch.items()} for batch in views())

    def with_numpy():
        for start in range(0, 200_000, 256):
            yield {k: torch.from_numpy(x[start : start + 256].copy()) for k, x in arrays.items()}

    yield Case(
        "unshuffled epoch of copies, batch 256",
        lambda: tt.iter_batches(data, 256),
        {
            "split and clone by hand": with_clone,
            "NumPy's copy by hand": with_numpy,
            "delu": lambda: delu.iter_batches(data, 256),
        },
        lambda: (part.clone() for leaf in data.values() for part in leaf.split(5120)),
    )
    tensordict = TensorDict(data, [200_000])
    yield Case(
        "unshuffled epoch of views, batch 256",
        lambda: tt.iter_batches(data, 256, copy=False),
        {"split by hand": views, "TensorDict.split": lambda: iter(tensordict.split(256))},
        lambda: [leaf.split(256) for leaf in data.values()],
    )
