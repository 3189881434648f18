"""A training loop whose images are augmented, against its steps alone. Torch has one thread."""

import json
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import treetorch as tt

from .harness import Case, measure

IMAGES, BATCH = 2048, 64


def augment(batch, generator):
    """A random affine warp to a smaller size, a change of contrast, and noise."""
    images = batch["image"].float()
    count = len(images)
    warps = torch.eye(2, 3) + 0.1 * torch.randn(count, 2, 3, generator=generator)
    grid = nn.functional.affine_grid(warps, [count, 3, 48, 48], align_corners=False)
    images = nn.functional.grid_sample(images, grid, align_corners=False)
    images *= (0.8 + 0.4 * torch.rand(count, 1, 1, 1, generator=generator)) / 255
    images += 0.02 * torch.randn(images.shape, generator=generator)
    return images, batch["label"]


class Augmented(Dataset):
    """An item is a whole batch, which is the fastest way to use a `DataLoader`."""

    def __init__(self, data, rows, seeds):
        self.data, self.rows, self.seeds = data, rows, seeds

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, step):
        batch = {name: x.index_select(0, self.rows[step]) for name, x in self.data.items()}
        return augment(batch, torch.Generator().manual_seed(self.seeds[step]))


def on_a_thread(batches):
    with ThreadPoolExecutor(1) as pool:
        ahead = deque(pool.submit(batches.__getitem__, step) for step in range(2))
        for step in range(2, len(batches) + 2):
            if step < len(batches):
                ahead.append(pool.submit(batches.__getitem__, step))
            yield ahead.popleft().result()


def case():
    data = {
        "image": torch.randint(256, (IMAGES, 3, 64, 64), dtype=torch.uint8),
        "label": torch.randint(10, (IMAGES,)),
    }
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 12 * 12, 10)),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0)  # so that all runs have the same losses

    def train(batches):
        losses = []
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    def loader(data, transform, threads=0):
        return tt.BatchLoader(
            data, BATCH, shuffle=True, seed=0, transform=transform, threads=threads
        )

    plan = loader(torch.arange(IMAGES), lambda rows, generator: (rows, generator.initial_seed()))
    by_hand = Augmented(data, *zip(*plan, strict=True))
    ready = [by_hand[step] for step in range(len(by_hand))]
    worker = DataLoader(by_hand, batch_size=None, num_workers=1, persistent_workers=True)
    return Case(
        "training",
        lambda: train(loader(data, augment, 1)),
        {
            "By hand, with a thread pool": lambda: train(on_a_thread(by_hand)),
            "`DataLoader` with a persistent worker": lambda: train(worker),
            "By hand, in turn": lambda: train(map(by_hand.__getitem__, range(len(by_hand)))),
            "`BatchLoader(transform=..., threads=0)`": lambda: train(loader(data, augment)),
        },
        limit=lambda: train(ready),
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(json.dumps(measure(case(), 21)))
