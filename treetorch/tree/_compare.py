"""Comparing two trees in a test."""

from typing import Any

import torch

from .._arrays.interop import is_numeric
from .._arrays.numbers import is_number_type
from .._tree.builds import flatten_many
from .._tree.classes import ARRAY_TYPES
from .._tree.equality import same
from .._tree.errors import Fault, brief
from .._tree.registry import is_node
from .._tree.structure import leaf_paths


def assert_close(actual: object, expected: object, **options: Any) -> None:
    """Raise an `AssertionError` that names the path, unless the trees agree.

    Arrays and numbers go to `torch.testing.assert_close`, with `options` such as `rtol` and
    `atol`. The structures and all other leaves must be equal.

    Examples:
        >>> tt.tree.assert_close([torch.ones(1), "a"], [torch.ones(1) + 1e-7, "a"])
    """
    try:
        pairs, structure = flatten_many([actual, expected])
    except Fault as fault:
        raise AssertionError(f"assert_close: {fault}") from None
    for path, (found, wanted) in zip(leaf_paths(structure), pairs, strict=True):
        where = f"assert_close: the trees differ at {str(path) or 'the root'}"
        if _is_numerical(found) and _is_numerical(wanted):
            try:
                torch.testing.assert_close(found, wanted, **options)
            except (AssertionError, TypeError) as error:
                raise AssertionError(f"{where}: {error}") from None
        elif is_node(wanted) or not same(found, wanted):
            raise AssertionError(f"{where}: {brief(found)} against {brief(wanted)}.")


def _is_numerical(leaf: object) -> bool:
    return is_numeric(leaf) if isinstance(leaf, ARRAY_TYPES) else is_number_type(type(leaf))
