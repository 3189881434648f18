"""`vmap`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._tree.builds import spread_prefix
from .._tree.errors import Fault, brief, verb
from .._tree.hidden import HiddenArrays
from .._tree.structure import Structure, each_leaf
from ._tensors import Call, Picked, like

P = ParamSpec("P")
R = TypeVar("R")

# For what `Call.on_tensors` returns. Torch checks that the other tensors are not mapped.
_OUT_DIMS: Any = (0, None)


@verb
def vmap(
    func: Callable[P, R],
    in_dims: object = 0,
    out_dims: object = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[P, R]:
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

    def mapped(*args: object, **kwargs: Any) -> object:
        inward, outward = _Dims(prefix), _Dims(out_dims)
        inputs = Picked(args, inward.pick)
        inward.check_sizes(inputs)
        call = Call(functools.partial(func, **kwargs) if kwargs else func, inputs, outward.pick)

        def on_tensors(*tensors: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            return call.on_tensors(tensors)

        dims = tuple([inward.asked[place] for place in inputs.places])
        transform = torch.func.vmap(on_tensors, dims, _OUT_DIMS, randomness, chunk_size=chunk_size)
        tensors, others = transform(*inputs.tensors())
        return call.result(outward.moved(call.outputs, tensors), others)

    return like(func, "vmap", mapped)


class _Dims:
    """`in_dims` or `out_dims`, and once it has picked from a tree, what it asks of each leaf."""

    def __init__(self, prefix: object) -> None:
        self.prefix = prefix

    def pick(self, leaves: list[Any], structure: Structure) -> list[int]:
        self.asked: list[Any] = spread_prefix(self.prefix, structure, _is_none)
        is_mapped = functools.partial(_is_mapped, HiddenArrays())
        flags = each_leaf(structure, is_mapped, leaves, self.asked)
        return [place for place, flag in enumerate(flags) if flag]

    def check_sizes(self, inputs: Picked) -> None:
        sizes = []

        def check(leaf: Any, dim: Any) -> None:
            if dim is None:
                return
            if isinstance(leaf, np.ndarray):
                raise Fault("a NumPy array", "call tt.from_numpy, or give it None in in_dims.")
            if not isinstance(leaf, Tensor):
                return
            if not -leaf.ndim <= dim < leaf.ndim:
                raise Fault(f"no dimension {dim}", f"{brief(leaf)}. Give it None in in_dims.")
            sizes.append(leaf.shape[dim])
            if sizes[-1] != sizes[0]:
                raise Fault("unequal sizes", f"{sizes[-1]} against {sizes[0]}. Check in_dims.")

        each_leaf(inputs.structure, check, inputs.leaves, self.asked)
        if not sizes:
            raise Fault("nothing to map over", "in_dims selects no tensor of the arguments.")

    def moved(self, outputs: Picked, tensors: list[Tensor]) -> list[Tensor]:
        dims = [self.asked[place] for place in outputs.places]
        return [x.movedim(0, dim) if dim else x for x, dim in zip(tensors, dims, strict=True)]


def _is_none(dim: object) -> bool:
    return dim is None


def _is_mapped(hidden: HiddenArrays, leaf: object, dim: object) -> bool:
    if dim is None:
        return False
    if not isinstance(leaf, Tensor):
        hidden.refuse(leaf)
        return False
    if not isinstance(dim, int):
        raise Fault("a bad dimension", f"{brief(dim)} is neither an integer nor None.")
    return True
