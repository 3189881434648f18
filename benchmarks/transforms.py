"""What `tt.func` adds to `torch.func`, on a model so small that the calls are most of the time."""

import dataclasses
import itertools

import torch

import treetorch as tt

from .harness import Case

WIDTHS, BATCH = (8, 16, 16, 4), 32


@dataclasses.dataclass
class Dense:
    bias: torch.Tensor
    weight: torch.Tensor


def forward(layers, x):
    for bias, weight in layers:
        x = torch.tanh(x @ weight + bias)
    return x


def on_dataclasses(layers, x):
    return forward([(layer.bias, layer.weight) for layer in layers], x)


def by_loop(step, carry, xs):
    ys = []
    for x in xs.unbind():
        carry, y = step(carry, x)
        ys.append(y)
    return carry, torch.stack(ys)


def calls(func, scan, predict, layers, x):
    """The same work for either library. The functions are transformed beforehand."""

    def loss(layers, x):
        return predict(layers, x).square().mean()

    def of_layers(layers):
        return predict(layers, x)

    def pulled_back():
        result, pull_back = func.vjp(of_layers, layers)
        return pull_back(result)

    def step(hidden, x):
        hidden = predict(layers, x + hidden.mean())
        return hidden, hidden

    def bound(transformed, *arguments):
        return lambda: transformed(*arguments)

    return {
        "grad": bound(func.grad(loss), layers, x),
        "vmap": bound(func.vmap(predict, (None, 0)), layers, x),
        "vmap of grad": bound(func.vmap(func.grad(loss), (None, 0)), layers, x),
        "jvp": bound(func.jvp, of_layers, (layers,), (layers,)),
        "vjp": pulled_back,
        "jacrev": bound(func.jacrev(predict), layers, x[0]),
        "jacfwd": bound(func.jacfwd(predict, 1), layers, x[0]),
        "hessian": bound(func.hessian(loss, 1), layers, x[0]),
        "scan": bound(scan, step, torch.zeros(WIDTHS[-1]), x),
    }


def cases():
    pairs = [(torch.randn(n), torch.randn(m, n) / m) for m, n in itertools.pairwise(WIDTHS)]
    x = torch.randn(BATCH, WIDTHS[0])
    ours = calls(tt.func, tt.func.scan, on_dataclasses, [Dense(*pair) for pair in pairs], x)
    theirs = calls(torch.func, by_loop, forward, pairs, x)
    for name in ours:
        peer = "a loop by hand" if name == "scan" else "torch.func"
        yield Case(f"{name}, a small MLP", ours[name], {peer: theirs[name]})
