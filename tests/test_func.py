"""`tt.func`, against plain autograd and loops."""

import dataclasses
from typing import Any

import numpy as np
import pytest
import torch
from corpus import Bare, Plain
from helpers import tree_error
from torch.testing import assert_close

import treetorch as tt


@dataclasses.dataclass(frozen=True)
class Model:
    weight: torch.Tensor
    picks: torch.Tensor
    activation: str = "tanh"
    power: int = 2
    bias: Any = None


def new_model():
    return Model(torch.randn(3, 4), torch.tensor([2, 0]))


def loss(model, x):
    assert model.bias is None
    return (
        getattr(torch, model.activation)(x @ model.weight)[..., model.picks] ** model.power
    ).sum()


def by_autograd(model, x):
    weight, x = model.weight.clone().requires_grad_(), x.clone().requires_grad_()
    return torch.autograd.grad(loss(dataclasses.replace(model, weight=weight), x), (weight, x))


def test_grad_has_none_for_other_leaves():
    model, x = new_model(), torch.randn(5, 3)
    value, gradient = tt.func.value_and_grad(loss)(model, x=x)
    assert_close((value, gradient.weight), (loss(model, x), by_autograd(model, x)[0]))
    assert dataclasses.astuple(gradient)[1:] == (None,) * 4


def test_argnums_and_aux():
    model, x = new_model(), torch.randn(5, 3)

    def with_aux(model, x):
        return loss(model, x), Plain(x * 2, "note")

    (for_x, for_model), aux = tt.func.grad(with_aux, (-1, 0), has_aux=True)(model, x)
    assert_close((for_model.weight, for_x), by_autograd(model, x))
    assert_close(aux.a, x * 2)
    assert aux.b == "note"


def test_second_derivatives():
    first = tt.func.grad(lambda p: p.a**3)
    assert tt.func.grad(lambda p: first(p).a)(Plain(torch.tensor(2.0), "x")).a == 12


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_vmap_of_grad_equals_the_loop(chunk_size):
    model, x = new_model(), torch.randn(5, 3)
    gradients = tt.func.vmap(tt.func.grad(loss), (None, 0), chunk_size=chunk_size)(model, x)
    assert_close(gradients.weight, torch.stack([by_autograd(model, row)[0] for row in x]))


def test_grad_of_vmap():
    model, x = new_model(), torch.randn(5, 3)
    gradient = tt.func.grad(lambda m: tt.func.vmap(loss, (None, 0))(m, x).sum())(model)
    assert_close(gradient.weight, by_autograd(model, x)[0])


def test_dims_are_tree_prefixes():
    a, b, shared = torch.randn(2, 5), torch.randn(5), torch.randn(2)

    def function(tree):
        return {
            "sum": [tree.a + tree.b["b"] + tree.b["shared"]],
            "shared": tree.b["shared"],
            "n": 1,
        }

    mapped = tt.func.vmap(
        function, (Plain(-1, {"shared": None, "b": 0}),), {"sum": 1, "shared": None, "n": 0}
    )
    result = mapped(Plain(a, {"b": b, "shared": shared}))
    assert_close(result, {"sum": [a + b + shared[:, None]], "shared": shared, "n": 1})


def test_vmap_nests():
    x, y = torch.randn(2), torch.randn(3)
    inner = tt.func.vmap(lambda p, q: Plain(p.a * q.a, p.b), (None, 0))
    result = tt.func.vmap(inner, (0, None))(Plain(x, "x"), Plain(y, "y"))
    assert_close(result.a, x.outer(y))
    assert result.b == "x"


def test_bad_input():
    def call_vmap(tree, in_dims=0):
        return lambda: tt.func.vmap(lambda x: x, in_dims)(tree)

    x = torch.zeros(2)
    tree_error(call_vmap(Plain(x, torch.zeros(3))), "3 against 2", path=(0, "b"))
    tree_error(call_vmap(Plain(x, x[0])), "no dimension 0", path=(0, "b"))
    tree_error(call_vmap(Plain(x, np.zeros(2))), "from_numpy", path=(0, "b"))
    tree_error(call_vmap(Plain(x, Bare(x, x))), "tt.register", path=(0, "b"))
    tree_error(call_vmap(Plain(x, x), ({"a": 0},)), "Plain", path=(0,))
    tree_error(call_vmap("text"), "nothing to map over")
    tree_error(lambda: tt.func.grad(torch.sum)(torch.arange(2)), "no floating tensor")
    with pytest.raises(ValueError, match="argnums"):
        tt.func.grad(torch.sum, 1)(x)
    with pytest.raises(TypeError, match="pair"):
        tt.func.grad(torch.sum, has_aux=True)(x)
    with pytest.raises(ValueError, match="out_dim"):
        tt.func.vmap(torch.neg, out_dims=None)(x)
