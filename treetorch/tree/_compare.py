"""Comparing two trees in a test."""

from typing import Any

import torch

from .._engine.classes import ARRAY_TYPES
from .._engine.errors import Fault, brief
from .._engine.flatten import flatten_many
from .._engine.metadata import same
from .._engine.registry import node_of
from .._engine.treedef import leaf_paths
from .._ops.arrays import is_numeric
from .._ops.numbers import is_number_type


def assert_close(actual: Any, expected: Any, **options: Any) -> None:
    """Raise an `AssertionError` that names the path, unless the trees agree.

    Arrays and numbers go to `torch.testing.assert_close`, with `options` such as `rtol` and
    `atol`. The structures and all other leaves must be equal.

    Examples:
        >>> tt.tree.assert_close([torch.ones(1), "a"], [torch.ones(1) + 1e-7, "a"])
    """
    try:
        pairs, treedef = flatten_many([actual, expected])
    except Fault as fault:
        raise AssertionError(f"assert_close: {fault}") from None
    for path, (found, wanted) in zip(leaf_paths(treedef), pairs, strict=True):
        where = f"assert_close: the trees differ at {str(path) or 'the root'}"
        if _is_numerical(found) and _is_numerical(wanted):
            try:
                torch.testing.assert_close(found, wanted, **options)
            except (AssertionError, TypeError) as error:
                raise AssertionError(f"{where}: {error}") from None
        elif node_of(type(wanted)) is not None or not same(found, wanted):
            raise AssertionError(f"{where}: {brief(found)} against {brief(wanted)}.")


def _is_numerical(leaf: Any) -> bool:
    return is_numeric(leaf) if isinstance(leaf, ARRAY_TYPES) else is_number_type(type(leaf))
