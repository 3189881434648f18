"""`jvp` and `vjp`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tree.builds import flatten_many
from .._tree.equality import same
from .._tree.errors import BadArgument, Fault, brief, located, verb
from .._tree.metadata import Metadata
from .._tree.nodes.base import TREE
from .._tree.structure import Group, Structure, each_leaf, leaf_paths
from .._tree.tracing import one_of
from ._tensors import (
    Call,
    Function,
    Picked,
    bundle,
    floating_inputs,
    floating_outputs,
    is_floating_tensor,
    unbundle,
)


@verb
def jvp(
    func: Function,
    primals: Sequence[object],
    tangents: Sequence[object],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)` and its derivative along `tangents`, by forward mode. With `has_aux`, `aux`.

    The derivative has the structure of the result, with None for each leaf that is not a floating
    or complex tensor.

    Args:
        func: Takes and returns any trees.
        primals: A tuple of the arguments.
        tangents: A tuple of as many trees, such as gradients. None stands for zeros.
        strict: Raise if a result does not depend on the arguments.
        has_aux: Whether `func` returns a pair, whose second tree is not differentiated.

    Examples:
        >>> power = lambda p: p["w"] ** p["n"]
        >>> params = {"w": torch.tensor(3.0), "n": 2}
        >>> tt.func.jvp(power, (params,), ({"w": torch.tensor(1.0), "n": None},))
        (tensor(9.), tensor(6.))
    """
    if not (type(primals) in (tuple, list) and type(tangents) in (tuple, list)):
        raise BadArgument(
            TypeError,
            "primals and tangents are tuples of arguments, such as (params,). "
            f"Got {brief(primals)} and {brief(tangents)}.",
        )
    if len(primals) != len(tangents):
        raise BadArgument(
            ValueError,
            f"{len(tangents)} tangents for {len(primals)} primals. Pass None for one of zeros.",
        )
    arguments = tuple(primals)
    pairs, structure = _side_by_side(arguments, tuple(tangents))
    inputs = Picked(arguments, floating_inputs, ([primal for primal, _ in pairs], structure))
    if len(inputs.places) < len(pairs):
        each_leaf(structure, functools.partial(_refuse_lost_tangent, one_of(list(primals))), pairs)
    directions = _directions(inputs, pairs, structure)
    call = Call(func, inputs, floating_outputs, has_aux)
    tensors, parts, others = torch.func.jvp(  # type: ignore[misc]
        call.on_each, tuple(inputs.tensors()), tuple(directions), strict=strict, has_aux=True
    )
    results = call.result(tensors, others), call.outputs.derivative(unbundle(parts))
    return (*results, call.auxiliary(others)) if has_aux else results


@verb
def vjp(func: Function, *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, a function that pulls a cotangent back, and with `has_aux`, `aux`.

    That function takes a tree like the result, where None stands for zeros, and torch's options
    `retain_graph` and `create_graph`. It returns a gradient for each of the `primals`.

    Examples:
        >>> result, pull_back = tt.func.vjp(lambda x: {"y": x**2, "n": 1}, torch.tensor(3.0))
        >>> result, pull_back({"y": torch.tensor(1.0), "n": None})
        ({'y': tensor(9.), 'n': 1}, (tensor(6.),))
    """
    call = Call(func, Picked(primals, floating_inputs), floating_outputs, has_aux)
    tensors, pull_back_tensors, others = torch.func.vjp(  # type: ignore[misc]
        call.on_each, *call.inputs.tensors(), has_aux=True
    )

    def pull_back(
        cotangents: object, retain_graph: bool = True, create_graph: bool | None = None
    ) -> object:
        directions = _directions(call.outputs, *_side_by_side(call.outputs.tree, cotangents))
        parts = pull_back_tensors(bundle(directions), retain_graph, create_graph)
        return call.inputs.derivative(parts)

    results = call.result(tensors, others), verb(pull_back, "vjp")
    return (*results, call.auxiliary(others)) if has_aux else results


def _side_by_side(primal: object, tangent: object) -> tuple[list[Group], Structure]:
    return flatten_many([primal, tangent], None, TREE, None, _spread_none)


def _spread_none(
    node: object, metadata: Metadata[object], arity: int, tangent: object
) -> list[object] | None:
    return [None] * arity if tangent is None else None


def _directions(primal: Picked, pairs: list[Group], structure: Structure) -> list[Tensor]:
    """The tangent of each picked tensor."""
    directions = []
    for place in primal.places:
        tensor, tangent = pairs[place]
        if tangent is None:
            tangent = torch.zeros_like(tensor)
        elif not (is_floating_tensor(tangent) and tangent.shape == tensor.shape):
            advice = (
                f"{brief(tangent)} against {brief(tensor)}. Pass a floating tensor of that shape."
            )
            raise located(Fault("a bad tangent", advice), leaf_paths(structure)[place])
        directions.append(tangent)
    return directions


def _refuse_lost_tangent(is_argument: Callable[[object], bool], pair: Group) -> None:
    """A float that a mapping of the tensors has carried over from the primal is no tangent."""
    primal, tangent = pair
    if is_floating_tensor(primal):
        return
    if _is_floating(tangent) and (
        is_argument(primal) or not (_is_floating(primal) and same(primal, tangent))
    ):
        raise Fault(
            "a tangent that would be ignored",
            f"{brief(primal)} is not differentiated. Make it a floating tensor, or give it None.",
        )


def _is_floating(value: object) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "fc"
    return is_floating_tensor(value) or isinstance(value, (float, complex))
