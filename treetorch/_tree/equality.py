"""Whether two constants, keys or static values are the same."""

from typing import Any

import numpy as np
import torch

from .classes import ARRAY_TYPES, SCALAR_TYPES
from .tracing import Memo, identical


def same(first: object, second: object) -> bool:
    """Equality that never raises, takes arrays whole, has NaN equal to NaN, and ends on cycles."""
    if first is second:
        return True
    if type(first) in SCALAR_TYPES:
        return _same_value(first, second)
    pending = [(first, second)]
    partners: Memo[tuple[object, ...]] = Memo()
    while pending:
        left, right = pending.pop()
        if identical(left, right):
            continue
        parts = _paired_parts(left, right)
        if parts is None:
            return False
        if parts and not any(other is right for other in partners.get(left, ())):
            partners.put(left, (*partners.get(left, ()), right))
            pending += parts
    return True


def _paired_parts(first: object, second: object) -> list[tuple[object, object]] | None:
    """The pairs that are left to compare, or None if the two differ already."""
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        is_alike = isinstance(first, list) == isinstance(second, list) and len(first) == len(second)
        return list(zip(first, second, strict=True)) if is_alike else None
    if isinstance(first, dict) and isinstance(second, dict):
        is_alike = len(first) == len(second) and all(key in second for key in first)
        return [(value, second[key]) for key, value in first.items()] if is_alike else None
    return [] if _same_value(first, second) else None


def _same_value(first: object, second: object) -> bool:
    if isinstance(first, ARRAY_TYPES) or isinstance(second, ARRAY_TYPES):
        return type(first) is type(second) and _same_array(first, second)
    try:
        return bool(first == second or (first != first and second != second))
    except (RuntimeError, TypeError, ValueError):  # an `==` that meets an array inside
        return False


def _same_array(first: Any, second: Any) -> bool:
    if first.shape != second.shape:
        return False
    if isinstance(first, torch.Tensor):
        if first.is_meta or second.is_meta:
            return True
        second = second.to(first.device)
    equal = (first == second) | ((first != first) & (second != second))
    return bool(equal.all() if isinstance(equal, torch.Tensor) else np.all(equal))
