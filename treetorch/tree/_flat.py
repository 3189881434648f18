"""A tree as one vector, or as one dict of dotted names."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._engine.classes import ARRAY_TYPES
from .._engine.errors import Fault, brief, reports_paths
from .._engine.flatten import flatten
from .._engine.treedef import TreeDef, each_leaf, leaf_paths, unflatten
from .._ops.arrays import common_dtype

T = TypeVar("T")


@reports_paths
def ravel(tree: T) -> tuple[Tensor, Callable[[Tensor], T]]:
    """All tensors of `tree` as one vector, and the function that makes a tree of such a vector.

    The vector has their common dtype, and `unravel` restores each one's own. Other leaves are
    carried past. Gradients flow both ways.

    Examples:
        >>> vector, unravel = tt.tree.ravel({"w": torch.ones(1, 2), "b": torch.zeros(1)})
        >>> vector, unravel(vector + 1)
        (tensor([0., 1., 1.]), {'w': tensor([[2., 2.]]), 'b': tensor([1.])})
    """
    leaves, treedef = flatten(tree)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    dtype = common_dtype(tensors) if tensors else torch.get_default_dtype()
    pieces = [x for x in each_leaf(treedef, lambda x: _piece(x, dtype), leaves) if x is not None]
    sizes = [tensor.numel() for tensor in tensors]

    def unravel(vector: Tensor) -> T:
        if vector.shape != (sum(sizes),):
            raise ValueError(f"unravel: expected shape ({sum(sizes)},), got {tuple(vector.shape)}.")
        parts = iter(vector.split_with_sizes(sizes))
        values = [
            next(parts).reshape(x.shape).to(x.dtype) if isinstance(x, Tensor) else x for x in leaves
        ]
        return unflatten(treedef, values)  # type: ignore[no-any-return]

    return torch.cat(pieces) if pieces else torch.empty(0), unravel


def _piece(leaf: Any, dtype: torch.dtype) -> Tensor | None:
    if not isinstance(leaf, Tensor):
        return None
    piece = leaf.reshape(-1).to(dtype)
    may_round = dtype.is_floating_point and not leaf.is_floating_point()
    if may_round and not torch.equal(piece.to(leaf.dtype), leaf.reshape(-1)):
        raise Fault(f"integers do not fit {dtype}", "leave them out with tt.tree.partition.")
    return piece


@reports_paths
def to_flat_dict(tree: Any) -> dict[str, Any]:
    """The leaves by dotted name, for safetensors and loggers. A name clash is an error.

    Examples:
        >>> tt.tree.to_flat_dict({"train": {"loss": 0.5}, "lr": [0.1]})
        {'lr.0': 0.1, 'train.loss': 0.5}
    """
    leaves, treedef = flatten(tree)
    return dict(zip(_names(treedef), leaves, strict=True))


@reports_paths
def from_flat_dict(flat: Mapping[str, Any], like: T) -> T:
    """A tree with the structure of `like`, and the leaves that `flat` has under their names.

    Every array of `like` must be in `flat`, with the same shape. Other leaves that are missing
    come from `like`. A name that `like` lacks is an error.

    Examples:
        >>> tt.tree.from_flat_dict({"a.0": 5}, like={"a": [0, "kept"]})
        {'a': [5, 'kept']}
    """
    leaves, treedef = flatten(like)
    names = _names(treedef)
    if unknown := flat.keys() - set(names):
        raise Fault(
            "unknown names", f"like has no leaf for {sorted(unknown, key=str)}. Remove them."
        )

    def pick(name: str, model: Any) -> Any:
        if not isinstance(model, ARRAY_TYPES):
            return flat.get(name, model)
        if name not in flat:
            raise Fault(
                "a missing array", f"the dict has no {name!r}. Add it, or put None in like."
            )
        if getattr(flat[name], "shape", None) != model.shape:
            raise Fault("another shape", f"{brief(flat[name])} against {brief(model)} in like.")
        return flat[name]

    return unflatten(treedef, each_leaf(treedef, pick, names, leaves))  # type: ignore[no-any-return]


def _names(treedef: TreeDef) -> list[str]:
    paths: dict[str, Any] = {}
    for path in leaf_paths(treedef):
        name = path.dotted()
        if name in paths:
            raise Fault("a name clash", f"{paths[name]} is {name!r} too. Rename one key.", path)
        paths[name] = path
    return list(paths)
