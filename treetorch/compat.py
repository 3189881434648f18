"""Thin spellings for code that is being ported from delu, torchnlp and the like."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._arguments import inputs
from ._arrays.dtypes import in_common_dtype
from ._collate.leaf import LeafCollator
from ._move.move import to
from ._move.target import Target
from ._rows.join import cat
from ._tree.builds import flatten, flatten_many, unflatten
from ._tree.conversion import Conversion, TensorRule
from ._tree.errors import BadArgument, brief, kind_differs, unnamed, verb
from ._tree.graph import convert_tree
from ._tree.nodes.base import RESHAPE
from ._tree.registry import is_node
from ._tree.structure import each_leaf, leaf_paths

__all__ = ["collate_tensors", "concat", "convert_data_to_device", "tensors_to"]

T = TypeVar("T")

_cat, _to = unnamed(cat), unnamed(to)


@verb
def concat(trees: Iterable[T], /, dim: int = 0, **options: Any) -> T:
    """`tt.cat`, with a `DeprecationWarning`."""
    warnings.warn("concat is deprecated. Use treetorch.cat.", DeprecationWarning, stacklevel=3)
    return _cat(trees, dim, **options)


@verb
def tensors_to(tensors: T, *args: object, **kwargs: object) -> T:
    """`tt.to` for the tensors in nodes alone. Modules and other objects stay as they are."""
    return convert_tree(tensors, _MoveTensors(Target(args, kwargs, floating_only=False)))


class _MoveTensors(Conversion):
    def __init__(self, target: Target) -> None:
        self.target = target

    def convert(self, leaf: object) -> object:
        return self.target.move(leaf, self.place) if isinstance(leaf, Tensor) else leaf

    def rule(self) -> TensorRule:
        return self.target.rule()


@verb
def convert_data_to_device(data: T, device: torch.device | str) -> T:
    """`tt.to(data, device)`, with a `TypeError` for a leaf that is not a tensor."""
    leaves, structure = flatten(data)
    for position, leaf in enumerate(leaves):
        if not isinstance(leaf, Tensor):
            where = str(leaf_paths(structure)[position]) or "the root"
            raise BadArgument(
                TypeError,
                f"{brief(leaf)} at {where} is not a tensor. tt.to passes such leaves along.",
            )
    return _to(data, device)


@verb
def collate_tensors(
    batch: Iterable[object], stack_tensors: Callable[[list[Tensor]], object] = torch.stack
) -> Any:
    """Like `tt.collate`, but tensors go through `stack_tensors` and all other leaves stay lists.

    Examples:
        >>> tt.compat.collate_tensors([{"x": torch.ones(1), "n": 1}, {"x": torch.ones(1), "n": 2}])
        {'x': tensor([[1.], [1.]]), 'n': [1, 2]}
    """
    if not callable(stack_tensors):
        raise BadArgument(TypeError, f"cannot call stack_tensors={brief(stack_tensors)}.")

    def kind(value: object) -> tuple[bool, bool]:
        return isinstance(value, Tensor), is_node(value)

    def gather(values: Sequence[Any]) -> object:
        for position, value in enumerate(values):
            if kind(value) != kind(values[0]):
                raise kind_differs(position, value, values[0])
        if not isinstance(values[0], Tensor):
            return list(values)
        # A function of the user's gets the tensors as they are.
        return stack_tensors(
            list(in_common_dtype(values) if stack_tensors is torch.stack else values)
        )

    is_leaf = LeafCollator(None, ragged=False, shares=False).is_leaf
    groups, structure = flatten_many(inputs(batch), is_leaf, RESHAPE)
    return unflatten(structure, each_leaf(structure, gather, groups))
