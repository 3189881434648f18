"""An MLP whose parameters are a frozen dataclass, with one layer held fixed by `partition`."""

from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn import functional

import treetorch as tt


@dataclass(frozen=True)
class Layer:
    weight: Tensor
    bias: Tensor
    activation: str | None


@dataclass(frozen=True)
class MLP:
    first: Layer
    second: Layer
    head: Layer


def new_layer(inputs, outputs, activation=None):
    return Layer(torch.randn(inputs, outputs) / inputs**0.5, torch.zeros(outputs), activation)


def predict(model, x):
    for layer in (model.first, model.second, model.head):
        x = x @ layer.weight + layer.bias
        if layer.activation is not None:
            x = getattr(functional, layer.activation)(x)
    return x


def loss(trained, frozen, batch):
    return functional.cross_entropy(predict(tt.tree.combine(trained, frozen), batch[0]), batch[1])


@torch.compile(fullgraph=True, backend="aot_eager")
def update(params, gradient):
    # The gradient has None opposite each string.
    return tt.tree.map(lambda p, g: p if g is None else p - 0.3 * g, params, gradient)


def main():
    torch.manual_seed(0)
    x, y = tt.from_numpy(load_digits(return_X_y=True))
    train, test = tt.data.train_test_data_split((x.float() / 8 - 1, y), 0.8)
    start = MLP(new_layer(64, 128, "tanh"), new_layer(128, 64, "relu"), new_layer(64, 10))
    trained, frozen = tt.tree.partition(start, MLP(first=False, second=True, head=True))

    for _ in range(15):
        for batch in tt.iter_batches(train, 64, shuffle=True):
            value, gradient = tt.func.value_and_grad(loss)(trained, frozen, batch)
            trained = update(trained, gradient)

    model = tt.tree.combine(trained, frozen)
    print(f"last loss: {value:.3f}")
    print("first layer unchanged:", torch.equal(model.first.weight, start.first.weight))
    print(f"test accuracy: {(predict(model, test[0]).argmax(1) == test[1]).float().mean():.1%}")


if __name__ == "__main__":
    main()
