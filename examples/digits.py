"""Train a classifier on digits that live in nested dataclasses, which know nothing of treetorch."""

from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from tqdm import tqdm

import treetorch as tt


@dataclass
class Inputs:
    pixels: Tensor
    ink: Tensor


@dataclass
class Digits:
    inputs: Inputs
    label: Tensor
    name: list[str]


@dataclass
class Predictions:
    logits: Tensor
    label: Tensor
    name: list[str]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(65, 128), nn.ReLU(), nn.Linear(128, 10))

    def forward(self, inputs):
        return self.layers(torch.cat([inputs.pixels.flatten(1), inputs.ink[:, None]], 1))


def load():
    digits = load_digits()
    pixels = digits.images / 16
    names = [f"digit-{row:04}" for row in range(len(pixels))]
    data = Digits(Inputs(pixels, pixels.mean((1, 2))), digits.target, names)
    return tt.to(tt.from_numpy(data), torch.float32, floating_only=True)


def main():
    torch.manual_seed(0)
    device = tt.utils.get_default_device()
    train, test = tt.data.train_test_data_split(load(), 0.8)
    model, train = tt.to((Classifier(), train), device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    for epoch in range(20):
        for batch in tqdm(tt.iter_batches(train, 32, shuffle=True), f"epoch {epoch}", leave=False):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch.inputs), batch.label).backward()
            optimizer.step()

    loader = tt.BatchLoader(test, 100, device=device)
    with torch.no_grad():
        result = loader.collect(Predictions(model(b.inputs), b.label, b.name) for b in loader)

    is_right = result.logits.argmax(1) == result.label
    print("compiled build:", tt.COMPILED)
    print(tt.describe(result))
    print("mistakes:", *tt.index(result, ~is_right).name)
    print(f"test accuracy: {is_right.float().mean():.1%}")


if __name__ == "__main__":
    main()
