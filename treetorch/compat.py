"""Thin spellings for code that is being ported from delu, torchnlp and the like."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._engine.errors import brief, kind_differs, reports_paths
from ._engine.flatten import flatten, flatten_many
from ._engine.nodes.base import RESHAPE
from ._engine.registry import node_of
from ._engine.rewrite import Rewriter
from ._engine.treedef import each_leaf, leaf_paths, unflatten
from ._ops.arguments import inputs
from ._ops.collate_leaf import LeafCollator
from ._ops.join import cat
from ._ops.move import to
from ._ops.target import Target

__all__ = ["collate_tensors", "concat", "convert_data_to_device", "tensors_to"]

T = TypeVar("T")


def concat(trees: Iterable[T], /, dim: int = 0, **options: Any) -> T:
    """`tt.cat`, with a `DeprecationWarning`."""
    warnings.warn("concat is deprecated. Use treetorch.cat.", DeprecationWarning, stacklevel=2)
    return cat(trees, dim, **options)


@reports_paths
def tensors_to(tensors: T, *args: Any, **kwargs: Any) -> T:
    """`tt.to` for the tensors in nodes alone. Modules and other objects stay as they are."""
    target = Target(args, kwargs, floating_only=False)
    rewriter = Rewriter(lambda _, x: target.move(x) if isinstance(x, Tensor) else x)
    return rewriter.run(tensors)  # type: ignore[no-any-return]


@reports_paths
def convert_data_to_device(data: T, device: torch.device | str) -> T:
    """`tt.to(data, device)`, with a `TypeError` for a leaf that is not a tensor."""
    leaves, treedef = flatten(data)
    for position, leaf in enumerate(leaves):
        if not isinstance(leaf, Tensor):
            where = str(leaf_paths(treedef)[position]) or "the root"
            raise TypeError(
                f"convert_data_to_device: {brief(leaf)} at {where} is not a tensor. "
                "tt.to passes such leaves along."
            )
    return to(data, device)


@reports_paths
def collate_tensors(
    batch: Iterable[Any], stack_tensors: Callable[[list[Tensor]], Any] = torch.stack
) -> Any:
    """Like `tt.collate`, but tensors go through `stack_tensors` and all other leaves stay lists.

    Examples:
        >>> tt.compat.collate_tensors([{"x": torch.ones(1), "n": 1}, {"x": torch.ones(1), "n": 2}])
        {'x': tensor([[1.], [1.]]), 'n': [1, 2]}
    """
    if not callable(stack_tensors):
        raise TypeError(f"collate_tensors: cannot call stack_tensors={brief(stack_tensors)}.")

    def kind(value: Any) -> tuple[bool, bool]:
        return isinstance(value, Tensor), node_of(type(value)) is None

    def gather(values: Sequence[Any]) -> Any:
        for position, value in enumerate(values):
            if kind(value) != kind(values[0]):
                raise kind_differs(position, value, values[0])
        return stack_tensors(list(values)) if isinstance(values[0], Tensor) else list(values)

    is_leaf = LeafCollator(None, ragged=False, defers=False).is_leaf
    columns, treedef = flatten_many(inputs("collate_tensors", batch), is_leaf, RESHAPE)
    return unflatten(treedef, each_leaf(treedef, gather, columns))
