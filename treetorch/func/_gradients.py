"""`grad` and `value_and_grad`."""

from collections.abc import Callable
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, overload

import torch
from torch import Tensor

from .._tree.builds import unflatten
from .._tree.errors import BadArgument, brief, verb
from .._tree.structure import Structure
from ._tensors import Argnums, Call, Chosen, Function, bundle, like

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")


@overload
def value_and_grad(  # type: ignore[overload-overlap]
    func: Callable[Concatenate[T, P], Tensor],
    argnums: Literal[0] = ...,
    has_aux: Literal[False] = ...,
) -> Callable[Concatenate[T, P], tuple[Tensor, T]]: ...
@overload
def value_and_grad(  # type: ignore[overload-overlap]
    func: Callable[Concatenate[T, P], tuple[Tensor, A]],
    argnums: Literal[0] = ...,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[T, P], tuple[tuple[Tensor, A], T]]: ...
@overload
def value_and_grad(
    func: Callable[P, object], argnums: Argnums = ..., has_aux: bool = ...
) -> Callable[P, Any]: ...
@verb
def value_and_grad(
    func: Callable[P, object], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, Any]:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)`.

    The gradient has the structure of its argument, with None for each leaf that is not a
    floating or complex tensor. A module with parameters or a NumPy array of floats is an error.

    Args:
        func: Returns a scalar tensor, or with `has_aux` a pair of that and any tree.
        argnums: The position of the argument to differentiate. Several give a tuple of gradients.
        has_aux: Whether `func` returns a pair.

    Examples:
        >>> loss = lambda params: (params["w"] ** params["power"]).sum()
        >>> tt.func.value_and_grad(loss)({"w": torch.tensor([3.0]), "power": 2})
        (tensor(9.), {'w': tensor([6.]), 'power': None})
    """
    return like(func, "value_and_grad", _with_gradient(func, Chosen(argnums), has_aux))


@overload
def grad(  # type: ignore[overload-overlap]
    func: Callable[Concatenate[T, P], Tensor],
    argnums: Literal[0] = ...,
    has_aux: Literal[False] = ...,
) -> Callable[Concatenate[T, P], T]: ...
@overload
def grad(  # type: ignore[overload-overlap]
    func: Callable[Concatenate[T, P], tuple[Tensor, A]],
    argnums: Literal[0] = ...,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[T, P], tuple[T, A]]: ...
@overload
def grad(
    func: Callable[P, object], argnums: Argnums = ..., has_aux: bool = ...
) -> Callable[P, Any]: ...
@verb
def grad(
    func: Callable[P, object], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, Any]:
    """As `value_and_grad`, but the function returns `gradient`, or `(gradient, aux)`."""
    both = _with_gradient(func, Chosen(argnums), has_aux)

    def differentiated(*args: object, **kwargs: object) -> object:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return like(func, "grad", differentiated)


def _with_gradient(func: Function, chosen: Chosen, has_aux: bool) -> Callable[..., Any]:
    def differentiated(*args: object, **kwargs: object) -> tuple[object, object]:
        call = Call(*chosen.bind(func, args, kwargs), _one_tensor, has_aux)
        transform = torch.func.grad_and_value(call.on_tensors_with_aux, has_aux=has_aux)
        parts, value = transform(bundle(call.inputs.tensors()))
        gradient = chosen.derivative(call.inputs, parts)
        return (value[0], call.auxiliary(value[1])) if has_aux else value, gradient

    return differentiated


def _one_tensor(leaves: list[Any], structure: Structure) -> list[int]:
    """Torch checks that it is a scalar. The error is of the class that torch would raise."""
    if structure is not None or not isinstance(leaves[0], Tensor):
        raise BadArgument(
            RuntimeError,
            f"func must return a scalar tensor, got {brief(unflatten(structure, leaves))}. "
            "Pass has_aux=True to return a second value, or use jacrev.",
        )
    return [0]
