"""`jacrev`, `jacfwd` and `hessian`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import torch

from .._arguments import integer
from .._tree.errors import Fault, verb
from .._tree.structure import Structure, leaf_paths
from ._tensors import (
    Argnums,
    Call,
    Chosen,
    Function,
    Pick,
    bundle,
    floating_inputs,
    floating_outputs,
    like,
)

P = ParamSpec("P")


@verb
def jacrev(
    func: Callable[P, object],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[P, Any]:
    """A function that returns the Jacobian of `func` by reverse mode, or `(jacobian, aux)`.

    It has the structure of the result, with a tree like the argument for each floating tensor, and
    None for other leaves. Each block has the dimensions of the output, then those of the input.

    Args:
        func: Takes and returns any trees.
        argnums: The position of the argument to differentiate. Several give tuples of trees.
        has_aux: Whether `func` returns a pair, whose second tree is not differentiated.
        chunk_size: How many rows to compute at once. By default, all.

    Examples:
        >>> scale = lambda p: {"y": p["w"] * torch.tensor([1.0, 2.0]), "unit": p["unit"]}
        >>> tt.func.jacrev(scale)({"w": torch.tensor(3.0), "unit": "m"})
        {'y': {'w': tensor([1., 2.]), 'unit': None}, 'unit': None}
    """
    size = None if chunk_size is None else integer("chunk_size", chunk_size, 1)
    transform = functools.partial(torch.func.jacrev, chunk_size=size)
    return like(func, "jacrev", _jacobian(transform, func, Chosen(argnums), has_aux))


@verb
def jacfwd(
    func: Callable[P, object],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[P, Any]:
    """As `jacrev`, by forward mode, which is faster if there are fewer inputs than outputs.

    `randomness` is as in `vmap`.
    """
    transform = functools.partial(torch.func.jacfwd, randomness=randomness)
    return like(func, "jacfwd", _jacobian(transform, func, Chosen(argnums), has_aux))


@verb
def hessian(func: Callable[P, object], argnums: Argnums = 0) -> Callable[P, Any]:
    """`jacfwd` of `jacrev`. For a scalar, that is a tree like the argument, of such trees.

    Examples:
        >>> tt.func.hessian(lambda p: p["w"] ** p["power"])({"w": torch.tensor(2.0), "power": 3})
        {'w': {'w': tensor(12.), 'power': None}, 'power': None}
    """
    chosen = Chosen(argnums)
    first = _jacobian(torch.func.jacrev, func, chosen, has_aux=False)
    return like(func, "hessian", _jacobian(torch.func.jacfwd, first, chosen, has_aux=False))


def _jacobian(
    transform: Callable[..., Any], func: Function, chosen: Chosen, has_aux: bool
) -> Function:
    def jacobian(*args: object, **kwargs: object) -> object:
        bound, inputs = chosen.bind(func, args, kwargs, _real(floating_inputs, "argument"))
        call = Call(bound, inputs, _real(floating_outputs, "result"), has_aux)
        results = transform(call.on_tensors_with_aux, has_aux=has_aux)(
            bundle(call.inputs.tensors())
        )
        blocks, others = results if has_aux else (results, [])
        rows = [blocks] if len(call.outputs.places) == 1 else blocks
        tree = call.outputs.derivative([chosen.derivative(call.inputs, row) for row in rows])
        return (tree, call.auxiliary(others)) if has_aux else tree

    return jacobian


def _real(pick: Pick, holder: str) -> Pick:
    def pick_real(leaves: list[Any], structure: Structure) -> list[int]:
        places = pick(leaves, structure)
        for place in places:
            if leaves[place].is_complex():
                raise Fault(
                    f"a complex tensor in the {holder}",
                    "torch computes real Jacobians only. Use torch.view_as_real, or jvp and vjp.",
                    leaf_paths(structure)[place],
                )
        return places

    return pick_real
