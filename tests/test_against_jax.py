"""Each transform gives what JAX's gives on the same trees, alone and inside the others."""

import dataclasses
import types
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import treetorch as tt

# Optimising these tiny programs takes far longer than running them.
jax.config.update("jax_disable_most_optimizations", True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dense:
    weight: Any
    bias: Any


class Output(NamedTuple):
    hidden: Any
    total: Any


def library(transforms, arrays, convert, scan, **more):
    names = ("grad", "value_and_grad", "vmap", "jvp", "vjp", "jacrev", "jacfwd", "hessian")
    found = {name: getattr(transforms, name) for name in names}
    return types.SimpleNamespace(**found, tanh=arrays.tanh, convert=convert, scan=scan, **more)


OURS = library(tt.func, torch, torch.tensor, tt.func.scan, map=tt.tree.map)
JAX = library(jax, jnp, jnp.asarray, jax.lax.scan, map=jax.tree.map)


def inputs(lib, seed):
    random = np.random.default_rng(seed)

    def draw(*shape):
        return lib.convert(np.asarray(random.normal(size=shape) / 2, np.float32))

    layers = [Dense(draw(3, 2), draw(2)), Dense(draw(2, 3), None)]
    return {"scale": draw(), "layers": layers}, draw(4, 3)


def programs(lib):
    def predict(params, x):
        first, second = params["layers"]
        hidden = lib.tanh(x @ first.weight + first.bias)
        return Output({"h": hidden, "none": None}, (hidden @ second.weight) * params["scale"])

    def loss(params, x):
        return (predict(params, x).total ** 2).sum()

    def with_aux(params, x):
        return predict(params, x), [Dense(x * params["scale"], None)]

    def doubled(tree):
        return lib.map(lambda x: x * 2, tree)

    def pushed(function, *primals, **options):
        return lib.jvp(function, primals, doubled(primals), **options)

    def pulled(function, *primals, **options):
        result, pull_back, *aux = lib.vjp(function, *primals, **options)
        return result, pull_back(doubled(result)), aux

    def recur(params, xs, reverse=False):
        def step(carry, x):
            output = predict(params, x + carry.bias)
            return Dense(carry.weight + output.total.sum(), output.total), output

        return lib.scan(step, Dense(params["scale"], xs[0]), xs, reverse=reverse)

    return {
        "grad": lib.grad(loss),
        "value_and_grad of both": lib.value_and_grad(loss, (1, 0)),
        "vmap": lib.vmap(predict, (None, 0), -1),
        "vmap over columns": lambda p, x: lib.vmap(predict, (None, 1))(p, x.T),
        "jvp": lambda p, x: pushed(predict, p, x),
        "jvp with aux": lambda p, x: pushed(with_aux, p, x, has_aux=True),
        "jvp of one tensor": lambda p, x: pushed(lib.tanh, x),
        "vjp": lambda p, x: pulled(predict, p, x),
        "vjp with aux": lambda p, x: pulled(with_aux, p, x, has_aux=True),
        "vjp of one tensor": lambda p, x: pulled(lib.tanh, x),
        "jacrev": lib.jacrev(predict),
        "jacrev of both, with aux": lib.jacrev(with_aux, (0, 1), has_aux=True),
        "jacrev of one tensor": lib.jacrev(predict, 1),
        "jacfwd": lib.jacfwd(predict),
        "jacfwd of both, with aux": lib.jacfwd(with_aux, (1, 0), has_aux=True),
        "jacfwd of a scalar": lib.jacfwd(loss, (1,)),
        "hessian": lib.hessian(loss),
        "hessian of both": lib.hessian(loss, (0, 1)),
        "hessian of a tree": lib.hessian(predict, 1),
        "scan": recur,
        "scan in reverse": lambda p, x: recur(p, x, reverse=True),
        "scan of a tree": lambda p, x: lib.scan(
            lambda total, row: (total + row.weight @ row.bias, None), p["scale"], Dense(x, x * 2)
        ),
        "scan of no rows": lambda p, x: lib.scan(lambda c, row: (c, predict(c, row)), p, x[:0]),
        "jvp of grad": lambda p, x: pushed(lambda q: lib.grad(loss)(q, x), p),
        "vjp of jvp": lambda p, x: pulled(lambda q: pushed(predict, q, x), p),
        "vmap of jacrev": lib.vmap(lib.jacrev(predict), (None, 0)),
        "vmap of jvp": lib.vmap(lambda p, x: pushed(predict, p, x), (None, 0)),
        "vmap of vjp": lib.vmap(lambda p, x: pulled(predict, p, x), (None, 0)),
        "vmap of hessian": lib.vmap(lib.hessian(loss, 1), (None, 0)),
        "jacfwd of vmap": lib.jacfwd(lib.vmap(predict, (None, 0))),
        "jacrev of jacrev": lib.jacrev(lib.jacrev(loss)),
        "grad of jacfwd": lib.grad(lambda p, x: (lib.jacfwd(loss, 1)(p, x) ** 2).sum()),
        "grad of scan": lib.grad(lambda p, x: recur(p, x)[1].total.sum()),
        "jacfwd of scan": lib.jacfwd(recur, 1),
        "vmap of scan": lambda p, x: lib.vmap(recur, (None, 0))(p, x.reshape(2, 2, 3)),
        "scan of grad": lambda p, xs: lib.scan(
            lambda q, x: (lib.map(lambda a, g: a - g, q, lib.grad(loss)(q, x)), loss(q, x)), p, xs
        ),
    }


@pytest.mark.parametrize("name", programs(OURS))
def test_the_same_program_gives_the_same_tree(name):
    in_jax = jax.jit(programs(JAX)[name])  # one compilation, and not one for each operation
    for seed in range(2):
        ours, theirs = programs(OURS)[name](*inputs(OURS, seed)), in_jax(*inputs(JAX, seed))
        expected = jax.tree.map(lambda x: torch.tensor(np.asarray(x)), theirs)
        assert jax.tree.structure(ours) == jax.tree.structure(expected)
        assert jax.tree.leaves(ours)
        torch.testing.assert_close(
            jax.tree.leaves(ours), jax.tree.leaves(expected), rtol=1e-4, atol=1e-5
        )
