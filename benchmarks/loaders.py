"""Epochs through torch's DataLoader."""

import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate

import treetorch as tt

from .batching import arranged_for_a_loader, generator, small_leaves, tabular
from .harness import Case


def cases():
    leaves = small_leaves(3200)
    samples = [{key: leaf[row] for key, leaf in leaves.items()} for row in range(3200)]

    def with_worker(collate_fn):
        loader = DataLoader(
            samples, 64, collate_fn=collate_fn, num_workers=1, persistent_workers=True
        )
        return lambda: (batch for batch in loader)

    yield Case(
        "DataLoader with a worker, 16 small leaves, batch 64",
        with_worker(tt.collate),
        {"default_collate": with_worker(default_collate)},
    )
    yield from datasets()
    if torch.cuda.is_available():
        images = {"image": torch.randint(256, (8192, 3, 224, 224), dtype=torch.uint8)}
        yield transfer("a table", tabular(), 0)
        yield from (transfer("images", images, threads) for threads in (0, 4))


def datasets():
    data = tabular(20_000)
    ours, theirs = tt.data.TreeDataset(data), TensorDataset(*data.values())

    arranged = tt.data.TreeDataset(arranged_for_a_loader(data))

    def order():
        return torch.randperm(len(ours), generator=generator())

    def by_samples(dataset, collate_fn):
        return lambda: iter(
            DataLoader(dataset, 256, sampler=order().tolist(), collate_fn=collate_fn)
        )

    def by_index_tensors(dataset):
        return lambda: iter(DataLoader(dataset, batch_size=None, sampler=order().split(256)))

    def with_batch_sampler():
        sampler = tt.data.BatchSampler(len(ours), 256, shuffle=True, seed=0)
        return iter(DataLoader(arranged, batch_sampler=sampler, collate_fn=tt.collate))

    one_by_one = {"TensorDataset, sample by sample": by_samples(theirs, default_collate)}
    at_once = {"TensorDataset given index tensors": by_index_tensors(theirs)}
    name = "DataLoader over TreeDataset"
    yield Case(f"{name}, batch_size=256", by_samples(ours, tt.collate), one_by_one)
    yield Case(f"{name}, the same against index tensors", by_samples(ours, tt.collate), at_once)
    yield Case(f"{name}, with a BatchSampler", with_batch_sampler, at_once)
    yield Case(f"{name}, given index tensors", by_index_tensors(ours), at_once)


def transfer(name, data, threads):
    """Its limit is the link's rate: the same bytes, sent from pinned memory in one piece."""
    dataset = TensorDataset(*data.values())
    pinned = torch.empty(sum(x.nbytes for x in data.values()), dtype=torch.uint8, pin_memory=True)

    def synchronised(batches):
        yield from batches
        torch.cuda.synchronize()

    def ours():
        options = {"generator": generator(), "device": "cuda", "threads": threads}
        return synchronised(tt.iter_batches(data, 256, shuffle=True, **options))

    def with_dataloader():
        rows = torch.randperm(len(dataset), generator=generator()).split(256)
        for batch in DataLoader(dataset, batch_size=None, sampler=rows, pin_memory=True):
            yield [leaf.to("cuda", non_blocking=True) for leaf in batch]

    return Case(
        f"shuffled epoch of {name} delivered to CUDA, batch 256, {threads} threads",
        ours,
        {"DataLoader(pin_memory=True)": lambda: synchronised(with_dataloader())},
        limit=lambda: synchronised([pinned.to("cuda", non_blocking=True)]),
    )
