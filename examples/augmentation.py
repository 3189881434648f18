"""Train on digits in an HDF5 file, which a thread reads and warps at random while the model steps.

python examples/augmentation.py FOLDER 60     # stops within the third epoch
python examples/augmentation.py FOLDER 300    # goes on, to the losses of an unbroken run
"""

import sys
from pathlib import Path

import h5py
import torch
from sklearn.datasets import load_digits
from torch import nn

import treetorch as tt

HELD_OUT = 300


def write_images(path):
    digits = load_digits()
    with h5py.File(path, "w") as file:
        file["image"], file["label"] = digits.images[:, None].astype("uint8"), digits.target


def prepare(batch):
    batch = tt.from_numpy(batch)
    return batch["image"] / 16, batch["label"]


def augment(batch, generator):
    """All that is random comes from `generator`, which a resumed run gets again for this batch."""
    images, labels = prepare(batch)
    warps = torch.eye(2, 3) + 0.05 * torch.randn(len(images), 2, 3, generator=generator)
    grid = nn.functional.affine_grid(warps, images.shape, align_corners=False)
    return nn.functional.grid_sample(images, grid, align_corners=False), labels


def train(model, loader, checkpoint, last_step):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    parts, step = {"model": model, "optimizer": optimizer, "loader": loader}, 0
    if checkpoint.exists():
        step, states = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(states[name])
    while step < last_step:
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if step % 10 == 0:
                print(f"step {step}: {loss.item():.6f}")
            if step == last_step:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save((step, states), checkpoint)
                break


def main(folder, last_step=300):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "digits.h5").exists():
        write_images(folder / "digits.h5")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10))

    with h5py.File(folder / "digits.h5") as file:
        data = {name: tt.data.Lazy(dataset) for name, dataset in file.items()}
        training = tt.data.Subset(data, slice(HELD_OUT, None))
        loader = tt.BatchLoader(training, 64, shuffle=True, transform=augment, threads=1)
        train(model, loader, folder / "checkpoint.pt", int(last_step))

        held_out = tt.iter_batches(tt.data.Subset(data, slice(HELD_OUT)), 64, transform=prepare)
        is_right = tt.cat(model(images).argmax(1) == labels for images, labels in held_out)
    print(f"test accuracy: {100 * is_right.float().mean():.1f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
