"""The fast path of `to` and the conversions, for trees of tensors and scalars."""

from collections.abc import Callable
from operator import countOf
from typing import Any

import numpy as np
from torch import Tensor, nn

from .._engine.classes import SCALAR_TYPES
from .._engine.errors import ARRAY_ERRORS
from .._engine.native import flatten_natively

NOT_SIMPLE: Any = object()

_SIMPLE_LEAVES = SCALAR_TYPES | {Tensor, nn.Parameter, np.ndarray}


def convert_simple_tree(
    tree: Any,
    convert: Callable[[Tensor], Any],
    select: Callable[[list[Tensor]], list[Tensor]] = list,
) -> Any:
    """`tree` with its selected tensors converted once each, or `NOT_SIMPLE` for a `Rewriter`."""
    flat = flatten_natively(tree)
    if flat is None:
        return NOT_SIMPLE
    leaves, spec = flat
    if countOf(map(type, leaves), Tensor) == len(leaves):
        tensors = select(leaves)
    elif _SIMPLE_LEAVES.issuperset(map(type, leaves)):
        tensors = select([leaf for leaf in leaves if isinstance(leaf, Tensor)])
    else:
        return NOT_SIMPLE
    try:
        if len(set(map(id, tensors))) == len(leaves):
            return spec.unflatten(map(convert, leaves))
        if tensors:
            distinct = dict(zip(map(id, tensors), tensors, strict=True))
            results = dict(zip(distinct, map(convert, distinct.values()), strict=True))
            leaves = list(map(results.get, map(id, leaves), leaves))
    except ARRAY_ERRORS:  # a `Rewriter` meets the same error, and knows its path
        return NOT_SIMPLE
    return spec.unflatten(leaves)
