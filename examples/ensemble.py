"""Train eight models at once: `stack` their parameters, and `vmap` the training step."""

from dataclasses import dataclass

import torch
from torch import Tensor

import treetorch as tt


@dataclass
class Net:
    hidden: Tensor
    bias: Tensor
    out: Tensor
    activation: str = tt.static(default="tanh")


def predict(net, x):
    return getattr(torch, net.activation)(x[:, None] * net.hidden + net.bias) @ net.out


def step(net, x, y):
    gradient = tt.func.grad(lambda net: (predict(net, x) - y).square().mean())(net)
    return tt.tree.map(lambda p, g: p - 0.03 * g, net, gradient)


def main():
    torch.manual_seed(0)
    x = torch.linspace(-2, 2, 64)
    nets = tt.stack([Net(*torch.randn(2, 16), torch.randn(16) / 4) for _ in range(8)])
    for _ in range(300):
        nets = tt.func.vmap(step, in_dims=(0, None, None))(nets, x, x.sin())

    probes = torch.tensor([1.0, 8.0])
    predictions = tt.func.vmap(predict, in_dims=(0, None))(nets, probes)
    tt.tree.assert_close(predictions[3], predict(tt.index(nets, 3), probes))
    inside, outside = predictions.std(0)
    print(f"spread inside the data: {inside:.3f}")
    print(f"spread outside the data: {outside:.3f}")


if __name__ == "__main__":
    main()
