"""`torch.func` transforms over any tree, with no registration.

They transform the tensors, and carry strings, numbers and None past them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._tree.builds import flatten, spread_prefix, unflatten
from ._tree.errors import BadArgument, Fault, brief, verb
from ._tree.hidden import HiddenArrays
from ._tree.structure import each_leaf

__all__ = ["grad", "value_and_grad", "vmap"]


@verb
def value_and_grad(
    func: Callable[..., object], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)`.

    The gradient has the structure of its argument, with None for each leaf that is not a
    floating or complex tensor.

    Args:
        func: Returns a scalar tensor, or with `has_aux` a pair of that and any tree.
        argnums: The position of the argument to differentiate. Several give a tuple of gradients.
        has_aux: Whether `func` returns a pair.

    Examples:
        >>> loss = lambda params: (params["w"] ** params["power"]).sum()
        >>> tt.func.value_and_grad(loss)({"w": torch.tensor([3.0]), "power": 2})
        (tensor(9.), {'w': tensor([6.]), 'power': None})
    """
    return _differentiated(_value_and_grad, func, argnums, has_aux)


@verb
def grad(
    func: Callable[..., object], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `value_and_grad`, but the function returns `gradient`, or `(gradient, aux)`."""
    both = _differentiated(_grad, func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: object, **kwargs: object) -> object:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


@verb
def vmap(
    func: Callable[..., object],
    in_dims: object = 0,
    out_dims: object = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that maps `func` over a dimension of the tensors in its positional arguments.

    Args:
        func: Takes and returns any trees. Keyword arguments reach it unmapped, as in torch.
        in_dims: An integer, None, or a prefix of the tuple of arguments with those as leaves.
        out_dims: The same for the result.
        randomness: As in `torch.func.vmap`.
        chunk_size: As in `torch.func.vmap`.

    Examples:
        >>> norm = lambda row, scale: {"norm": row["x"].norm() * scale, "unit": row["unit"]}
        >>> tt.func.vmap(norm, in_dims=(0, None))({"x": torch.eye(2), "unit": "m"}, 3)
        {'norm': tensor([3., 3.]), 'unit': 'm'}
    """
    prefix = tuple(in_dims) if isinstance(in_dims, list) else in_dims

    @functools.wraps(func, updated=())
    def mapped(*args: object, **kwargs: object) -> object:
        return _vmap(func, args, kwargs, (prefix, out_dims), randomness, chunk_size)

    return mapped


def _differentiated(
    differentiate: Callable[..., tuple[Any, tuple[object, ...]]],
    func: Callable[..., object],
    argnums: int | Sequence[int],
    has_aux: bool,
) -> Callable[..., tuple[Any, object]]:
    numbers = (argnums,) if isinstance(argnums, int) else tuple(argnums)
    if not numbers or not all(isinstance(number, int) for number in numbers):
        raise BadArgument(TypeError, f"argnums must be an integer or several, got {argnums!r}.")

    @functools.wraps(func, updated=())
    def differentiated(*args: object, **kwargs: object) -> tuple[object, object]:
        value, gradients = differentiate(func, args, kwargs, numbers, has_aux)
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return differentiated


class _Tensors:
    """A tree with the tensors that a transform handles picked out of it."""

    def __init__(self, tree: object, dims: object = 0, *, differentiable: bool = False) -> None:
        self.leaves, self.structure = flatten(tree)
        self.asked = spread_prefix(dims, self.structure, lambda dim: dim is None)
        self.dims = each_leaf(
            self.structure, functools.partial(_dim_of, HiddenArrays()), self.leaves, self.asked
        )
        self.positions = [
            position
            for position, leaf in enumerate(self.leaves)
            if self.dims[position] is not None
            and (not differentiable or leaf.is_floating_point() or leaf.is_complex())
        ]

    def picked(self) -> list[Tensor]:
        return [self.leaves[position] for position in self.positions]

    def rebuild(self, tensors: Sequence[Tensor], others: Sequence[object] | None = None) -> Any:
        leaves = list(self.leaves if others is None else others)
        for position, tensor in zip(self.positions, tensors, strict=True):
            leaves[position] = tensor
        return unflatten(self.structure, leaves)


def _dim_of(hidden: HiddenArrays, leaf: object, dim: object) -> int | None:
    """The dimension to transform, or None for a leaf that is carried past."""
    if not isinstance(leaf, Tensor):
        if dim is not None:
            hidden.refuse(leaf)
        return None
    if not (dim is None or isinstance(dim, int)):
        raise Fault("a bad dimension", f"{brief(dim)} is neither an integer nor None.")
    return dim


def _differentiate(
    func: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    argnums: tuple[int, ...],
    has_aux: bool,
) -> tuple[object, tuple[object, ...]]:
    places = [number % len(args) for number in argnums if -len(args) <= number < len(args)]
    if len(set(places)) != len(argnums):
        raise BadArgument(
            ValueError, f"argnums {argnums} must be distinct among {len(args)} arguments."
        )
    chosen = tuple(arg if place in places else None for place, arg in enumerate(args))
    inputs = _Tensors(chosen, differentiable=True)
    if not inputs.positions:
        raise Fault("nothing to differentiate", "the argument holds no floating tensor.")
    auxiliaries = []

    def on_tensors(tensors: list[Tensor]) -> tuple[object, list[Tensor]]:
        rebuilt = inputs.rebuild(tensors)
        result: Any = func(
            *[rebuilt[i] if i in places else arg for i, arg in enumerate(args)], **kwargs
        )
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise BadArgument(
                TypeError, f"with has_aux, func must return a pair, got {brief(result)}."
            )
        auxiliaries.append(_Tensors(result[1] if has_aux else None))
        return result[0] if has_aux else result, auxiliaries[0].picked()

    gradients, (value, aux) = torch.func.grad_and_value(on_tensors, has_aux=True)(inputs.picked())
    trees = inputs.rebuild(gradients, [None] * len(inputs.leaves))
    value = (value, auxiliaries[0].rebuild(aux)) if has_aux else value
    return value, tuple(trees[place] for place in places)


def _map_over(
    func: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    dims: tuple[object, object],
    randomness: str,
    chunk_size: int | None,
) -> object:
    inputs = _Tensors(args, dims[0])
    _check_sizes(inputs)
    results = []

    def on_tensors(*tensors: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        outputs = _Tensors(func(*inputs.rebuild(tensors), **kwargs), dims[1])
        results.append(outputs)
        # torch checks that these do not depend on the mapped dimension.
        pairs = zip(outputs.leaves, outputs.dims, strict=True)
        return outputs.picked(), [x for x, dim in pairs if dim is None and isinstance(x, Tensor)]

    in_dims = tuple(inputs.dims[position] for position in inputs.positions)
    mapped_then_shared: Any = (0, None)
    transform = torch.func.vmap(
        on_tensors, in_dims, mapped_then_shared, randomness, chunk_size=chunk_size
    )
    mapped, shared = transform(*inputs.picked())
    outputs, unmapped = results[0], iter(shared)
    leaves = [
        next(unmapped) if dim is None and isinstance(leaf, Tensor) else leaf
        for leaf, dim in zip(outputs.leaves, outputs.dims, strict=True)
    ]
    out_dims = [dim for dim in outputs.dims if dim is not None]
    return outputs.rebuild([x.movedim(0, d) for x, d in zip(mapped, out_dims, strict=True)], leaves)


def _check_sizes(inputs: _Tensors) -> None:
    sizes = []

    def check(leaf: Any, dim: int | None, asked: object) -> None:
        if isinstance(leaf, np.ndarray) and asked is not None:
            raise Fault("a NumPy array", "call tt.from_numpy, or give it None in in_dims.")
        if dim is None:
            return
        if not -leaf.ndim <= dim < leaf.ndim:
            raise Fault(f"no dimension {dim}", f"{brief(leaf)}. Give it None in in_dims.")
        sizes.append(leaf.shape[dim])
        if sizes[-1] != sizes[0]:
            raise Fault("unequal sizes", f"{sizes[-1]} against {sizes[0]}. Check in_dims.")

    each_leaf(inputs.structure, check, inputs.leaves, inputs.dims, inputs.asked)
    if not sizes:
        raise Fault("nothing to map over", "in_dims selects no tensor of the arguments.")


_grad = verb(_differentiate, "grad")
_value_and_grad = verb(_differentiate, "value_and_grad")
_vmap = verb(_map_over, "vmap")
