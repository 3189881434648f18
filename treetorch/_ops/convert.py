"""`pin_memory`, `detach`, `to_numpy` and `from_numpy`."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._engine.classes import ARRAY_TYPES, ATOM_TYPES
from .._engine.errors import Fault, reports_paths
from .._engine.rewrite import Rewriter, TensorRule
from .arrays import as_tensor, is_numeric
from .leaves import refuse_hidden_arrays

T = TypeVar("T")


@reports_paths
def pin_memory(tree: T) -> T:
    """Copy every CPU tensor in `tree` to pinned memory. Needs an accelerator, as in torch."""
    return convert(tree, Tensor, lambda x: x.pin_memory() if x.is_cpu else x, "pin_memory")  # type: ignore[no-any-return]


@reports_paths
def detach(tree: T) -> T:
    """Detach every tensor in `tree` from its graph.

    Examples:
        >>> tt.detach({"loss": torch.ones(1, requires_grad=True)})
        {'loss': tensor([1.])}
    """
    return convert(tree, Tensor, lambda x: x.detach(), "detach")  # type: ignore[no-any-return]


@reports_paths
def to_numpy(tree: Any) -> Any:
    """Turn every tensor into a NumPy array, detached and on the CPU. Shares memory if it can.

    Examples:
        >>> tt.to_numpy({"x": torch.ones(2, requires_grad=True), "name": "a"})
        {'x': array([1., 1.], dtype=float32), 'name': 'a'}
    """
    return convert(tree, Tensor, _to_numpy)


@reports_paths
def from_numpy(tree: Any) -> Any:
    """Turn every numeric NumPy array into a tensor. Arrays of strings and objects stay.

    Memory is shared, unless the array is read-only, reversed or in a foreign byte order.

    Examples:
        >>> tt.from_numpy({"x": np.arange(2), "names": np.array(["a", "b"])})
        {'x': tensor([0, 1]), 'names': array(['a', 'b'], dtype='<U1')}
    """
    return convert(tree, np.ndarray, lambda x: as_tensor(x) if is_numeric(x) else x)


def convert(tree: Any, kind: type, function: Callable[[Any], Any], method: str = "") -> Any:
    """Apply `function` to the arrays of one `kind`. Other leaves may do it by their `method`."""

    def convert_leaf(_: Rewriter, leaf: Any) -> Any:
        if isinstance(leaf, kind):
            return function(leaf)
        if isinstance(leaf, ARRAY_TYPES + ATOM_TYPES):
            return leaf
        if method and callable(getattr(type(leaf), method, None)):
            return getattr(leaf, method)()
        refuse_hidden_arrays(leaf)
        return leaf

    return Rewriter(convert_leaf, TensorRule(function) if kind is Tensor else None).run(tree)


def _to_numpy(tensor: Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        raise Fault(
            "NumPy has no bfloat16",
            "cast first, with tt.to(tree, torch.float32, floating_only=True).",
        )
    return tensor.numpy(force=True)
