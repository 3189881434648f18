"""What a node keeps beside its children, and how two such records are compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from .classes import ARRAY_TYPES
from .paths import Attr

_NO_STATIC: dict[str, Any] = {}


class Metadata:
    """All of a node but its children, which are its items followed by its attributes.

    `keys` names the items, or is None if they go by position. `attrs` names the attributes.
    `static` holds the values that must agree between trees. `order` (the keys or attributes as
    inserted) and `extra` serve only to rebuild, and are left out of comparisons.
    """

    __slots__ = ("attrs", "extra", "keys", "order", "static")

    def __init__(
        self,
        keys: tuple[Any, ...] | None = None,
        attrs: tuple[str, ...] = (),
        static: dict[str, Any] = _NO_STATIC,
        order: tuple[Any, ...] | None = None,
        extra: Any = None,
    ) -> None:
        self.keys = keys
        self.attrs = attrs
        self.static = static
        self.order = order
        self.extra = extra

    def path_keys(self, arity: int) -> Sequence[Any]:
        items = range(arity - len(self.attrs)) if self.keys is None else self.keys
        return [*items, *map(Attr, self.attrs)]

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Metadata)
            and self.attrs == other.attrs
            and same(self.keys, other.keys)
            and same(self.static, other.static)
        )

    def __hash__(self) -> int:
        return hash((self.keys, self.attrs))

    def __repr__(self) -> str:
        return f"Metadata(keys={self.keys}, attrs={self.attrs}, static={self.static})"


POSITIONAL = Metadata()


def identical(first: Any, second: Any) -> bool:
    """`is`. Dynamo keeps no identity for tuples and lists, so there it goes by their items."""
    if is_dynamo_compiling() and type(first) in (list, tuple):
        return type(first) is type(second) and (
            len(first) == len(second)
            and all(identical(left, right) for left, right in zip(first, second, strict=True))
        )
    return first is second


def same(first: Any, second: Any) -> bool:
    """Equality that never raises, takes arrays whole, and has NaN equal to NaN."""
    if identical(first, second):
        return True
    if isinstance(first, ARRAY_TYPES) or isinstance(second, ARRAY_TYPES):
        return _same_array(first, second)
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return (
            isinstance(first, list) == isinstance(second, list)
            and len(first) == len(second)
            and all(same(left, right) for left, right in zip(first, second, strict=True))
        )
    if isinstance(first, dict) and isinstance(second, dict):
        return len(first) == len(second) and all(
            key in second and same(value, second[key]) for key, value in first.items()
        )
    try:
        return bool(first == second or (first != first and second != second))
    except (RuntimeError, TypeError, ValueError):  # an `==` that meets an array inside
        return False


def _same_array(first: Any, second: Any) -> bool:
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    if isinstance(first, torch.Tensor):
        if first.is_meta or second.is_meta:
            return True
        second = second.to(first.device)
    equal = (first == second) | ((first != first) & (second != second))
    return bool(equal.all() if isinstance(equal, torch.Tensor) else np.all(equal))
