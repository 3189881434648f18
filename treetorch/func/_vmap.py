"""`vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._rows.guesses import listings, sequences_as_long_as
from .._tree.builds import spread_prefix
from .._tree.column import Column
from .._tree.errors import Fault, brief, verb
from .._tree.hidden import HiddenArrays
from .._tree.structure import Structure, each_leaf
from ._tensors import Call, Picked, like, unbundle

P = ParamSpec("P")
R = TypeVar("R")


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
        in_dims: An integer, None, or a prefix of the tuple of arguments with those as leaves. A
            column cannot be mapped, and needs None.
        out_dims: The same for the result.
        randomness: As in `torch.func.vmap`.
        chunk_size: As in `torch.func.vmap`.

    Examples:
        >>> norm = lambda row, scale: {"norm": row["x"].norm() * scale, "unit": row["unit"]}
        >>> tt.func.vmap(norm, in_dims=(0, None))({"x": torch.eye(2), "unit": "m"}, 3)
        {'norm': tensor([3., 3.]), 'unit': 'm'}
    """
    prefix = tuple(in_dims) if isinstance(in_dims, list) else in_dims

    # Without a None in `out_dims` there are no other tensors, and torch is faster without them.
    maps_all = isinstance(out_dims, int)

    def mapped(*args: object, **kwargs: Any) -> object:
        inward, outward = _Dims(prefix), _Dims(out_dims)
        inputs = Picked(args, inward.pick_arguments)
        call = Call(functools.partial(func, **kwargs) if kwargs else func, inputs, outward.pick)

        def on_each(*tensors: Tensor) -> object:
            results = call.on_tensors(tensors)
            return results[0] if maps_all else results

        # Torch checks that the other tensors are not mapped.
        dims: Any = 0 if maps_all else (0, None)
        transform = torch.func.vmap(on_each, 0, dims, randomness, chunk_size=chunk_size)
        results: Any = transform(*inward.to_front(inputs.tensors()))
        tensors, others = (results, []) if maps_all else results
        return call.result(outward.from_front(unbundle(tensors)), others)

    return like(func, "vmap", mapped)


class _Dims:
    """`in_dims` or `out_dims`, and once it has picked from a tree, the dimension of each tensor."""

    def __init__(self, prefix: object) -> None:
        self.prefix = prefix

    def pick(self, leaves: list[Any], structure: Structure) -> list[int]:
        return self._pick(leaves, structure, self._is_mapped)

    def pick_arguments(self, leaves: list[Any], structure: Structure) -> list[int]:
        places = self._pick(leaves, structure, self._is_mapped_argument)
        if not places:
            raise Fault("nothing to map over", "in_dims selects no tensor of the arguments.")
        self._refuse_columns(leaves, structure)
        return places

    def _refuse_columns(self, leaves: list[Any], structure: Structure) -> None:
        """Torch maps only tensors, so each row would get all the entries of a column."""
        found = listings(structure, lambda cls, _: issubclass(cls, Column))
        mapped = zip(leaves, self.asked, strict=True)
        if any(dim is not None and not isinstance(leaf, Tensor) for leaf, dim in mapped):
            found += sequences_as_long_as(self.size, structure, leaves)
        for listing in found:
            if any(self.asked[place] is not None for place in listing.places()):
                raise listing.refused(
                    structure,
                    f"a {listing.cls.__name__} that could hold one entry a row",
                    "each row would get all of it. Make it a tensor to map it. If it is a "
                    "constant, give it None in in_dims, or make it a tt.static field.",
                )

    def _pick(
        self, leaves: list[Any], structure: Structure, is_mapped: Callable[[Any, Any], bool]
    ) -> list[int]:
        # Both start anew, since with `chunk_size` there is a result for each chunk.
        self.dims: list[int] = []
        self.hidden = HiddenArrays()
        if isinstance(self.prefix, int):
            asked: list[Any] = [self.prefix] * len(leaves)
        else:
            asked = spread_prefix(self.prefix, structure, _is_none)
        self.asked = asked
        flags = each_leaf(structure, is_mapped, leaves, asked)
        return [place for place, flag in enumerate(flags) if flag]

    def _is_mapped(self, leaf: object, dim: object) -> bool:
        if dim is None:
            return False
        if not isinstance(leaf, Tensor):
            self.hidden.refuse(leaf)
            return False
        if not isinstance(dim, int):
            raise Fault("a bad dimension", f"{brief(dim)} is neither an integer nor None.")
        self.dims.append(dim)
        return True

    def _is_mapped_argument(self, leaf: Any, dim: Any) -> bool:
        if dim is None:
            return False
        if isinstance(leaf, np.ndarray):
            raise Fault("a NumPy array", "call tt.from_numpy, or give it None in in_dims.")
        if not self._is_mapped(leaf, dim):
            return False
        shape = leaf.shape
        if not -len(shape) <= dim < len(shape):
            raise Fault(f"no dimension {dim}", f"{brief(leaf)}. Give it None in in_dims.")
        if len(self.dims) == 1:
            self.size = shape[dim]
        elif shape[dim] != self.size:
            raise Fault("unequal sizes", f"{shape[dim]} against {self.size}. Check in_dims.")
        return True

    def to_front(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if not any(self.dims):
            return tensors
        return [x.movedim(dim, 0) for x, dim in zip(tensors, self.dims, strict=True)]

    def from_front(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if not any(self.dims):
            return tensors
        return [x.movedim(0, dim) for x, dim in zip(tensors, self.dims, strict=True)]


def _is_none(dim: object) -> bool:
    return dim is None
