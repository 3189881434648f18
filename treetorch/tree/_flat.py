"""A tree as one vector, or as one dict of dotted names."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._arrays.basics import common_dtype
from .._tree.builds import flatten, unflatten
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import Fault, brief, verb
from .._tree.hidden import HiddenArrays
from .._tree.paths import Path
from .._tree.structure import Structure, each_leaf, leaf_paths

T = TypeVar("T")


@verb
def ravel(tree: T) -> tuple[Tensor, Callable[[Tensor], T]]:
    """All tensors of `tree` as one vector, and the function that makes a tree of such a vector.

    The vector has their common dtype, and `unravel` restores each one's own. Other leaves are
    carried past. Gradients flow both ways.

    Examples:
        >>> vector, unravel = tt.tree.ravel({"w": torch.ones(1, 2), "b": torch.zeros(1)})
        >>> vector, unravel(vector + 1)
        (tensor([0., 1., 1.]), {'w': tensor([[2., 2.]]), 'b': tensor([1.])})
    """
    leaves, structure = flatten(tree)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    dtype = common_dtype(tensors) if tensors else torch.get_default_dtype()
    as_piece = functools.partial(_piece, dtype, HiddenArrays())
    pieces = [piece for piece in each_leaf(structure, as_piece, leaves) if piece is not None]
    sizes = [tensor.numel() for tensor in tensors]

    def unravel(vector: Tensor) -> T:
        if vector.shape != (sum(sizes),):
            raise ValueError(f"unravel: expected shape ({sum(sizes)},), got {tuple(vector.shape)}.")
        parts = iter(vector.split_with_sizes(sizes))
        values = [
            next(parts).reshape(x.shape).to(x.dtype) if isinstance(x, Tensor) else x for x in leaves
        ]
        return unflatten(structure, values)  # type: ignore[no-any-return]

    return torch.cat(pieces) if pieces else torch.empty(0), unravel


def _piece(dtype: torch.dtype, hidden: HiddenArrays, leaf: object) -> Tensor | None:
    if not isinstance(leaf, Tensor):
        hidden.refuse(leaf)
        return None
    piece = leaf.reshape(-1).to(dtype)
    may_round = dtype.is_floating_point and not leaf.is_floating_point()
    if may_round and not torch.equal(piece.to(leaf.dtype), leaf.reshape(-1)):
        raise Fault(f"integers do not fit {dtype}", "leave them out with tt.tree.partition.")
    return piece


@verb
def to_flat_dict(tree: object) -> dict[str, Any]:
    """The leaves by dotted name, for safetensors and loggers. A name clash is an error.

    Examples:
        >>> tt.tree.to_flat_dict({"train": {"loss": 0.5}, "lr": [0.1]})
        {'lr.0': 0.1, 'train.loss': 0.5}
    """
    leaves, structure = flatten(tree)
    return dict(zip(_names(structure), leaves, strict=True))


@verb
def from_flat_dict(flat: Mapping[str, object], like: T) -> T:
    """A tree with the structure of `like`, and the leaves that `flat` has under their names.

    Every array of `like` must be in `flat`, with the same shape. Other leaves that are missing
    come from `like`. A name that `like` lacks is an error.

    Examples:
        >>> tt.tree.from_flat_dict({"a.0": 5}, like={"a": [0, "kept"]})
        {'a': [5, 'kept']}
    """
    leaves, structure = flatten(like)
    names = _names(structure)
    if unknown := flat.keys() - set(names):
        raise Fault(
            "unknown names", f"like has no leaf for {sorted(unknown, key=str)}. Remove them."
        )

    hidden = HiddenArrays()

    def pick(name: str, model: object) -> object:
        if not isinstance(model, ARRAY_TYPES):
            if name not in flat:
                hidden.refuse(model)
            return flat.get(name, model)
        if name not in flat:
            raise Fault(
                "a missing array", f"the dict has no {name!r}. Add it, or put None in like."
            )
        if getattr(flat[name], "shape", None) != model.shape:
            raise Fault("another shape", f"{brief(flat[name])} against {brief(model)} in like.")
        return flat[name]

    return unflatten(structure, each_leaf(structure, pick, names, leaves))  # type: ignore[no-any-return]


def _names(structure: Structure) -> list[str]:
    paths: dict[str, Path] = {}
    for path in leaf_paths(structure):
        name = path.dotted()
        if name in paths:
            raise Fault("a name clash", f"{paths[name]} is {name!r} too. Rename one key.", path)
        paths[name] = path
    return list(paths)
