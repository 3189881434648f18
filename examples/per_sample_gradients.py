"""Clip each sample's gradient before averaging, as differentially private SGD does."""

from dataclasses import dataclass

import torch
from torch import Tensor

import treetorch as tt

MAX_NORM = 1.0


@dataclass
class Linear:
    weight: Tensor
    bias: Tensor
    name: str


def loss(model, sample):
    return (sample["x"] @ model.weight + model.bias - sample["y"]) ** 2


def norm(tree):
    return tt.tree.ravel(tree)[0].norm()


def clipped_gradient(model, sample):
    gradient = tt.func.grad(loss)(model, sample)
    scale = (MAX_NORM / norm(gradient)).clamp(max=1)
    return tt.tree.map(lambda g: g * scale, gradient)


def main():
    torch.manual_seed(0)
    model = Linear(torch.randn(5), torch.zeros(()), "regression")
    batch = {"x": torch.randn(32, 5), "y": torch.randn(32)}

    gradients = tt.func.vmap(clipped_gradient, in_dims=(None, 0))(model, batch)
    looped = tt.stack([clipped_gradient(model, sample) for sample in tt.uncollate(batch)])
    tt.tree.assert_close(gradients, looped)

    print(f"largest norm: {tt.func.vmap(norm)(gradients).max():.3f}")
    print("mean:", tt.tree.map(lambda g: g.mean(0), gradients))


if __name__ == "__main__":
    main()
