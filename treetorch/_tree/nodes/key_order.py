"""One order for the keys of equal mappings, however they were written."""

import enum
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import torch

from ..metadata import Keys


def sorted_keys(keys: Collection[Any]) -> Keys:
    """The keys sorted, or failing that sorted within each type, or else as they are."""
    if set(map(type, keys)) in ({str}, {int}):
        return tuple(sorted(keys))
    for rank in (_plain, _rank_within_type):
        try:
            ranked = sorted([(rank(key), key) for key in keys], key=lambda pair: pair[0])
            # Sets and NaN sort without an error, into an order that depends on the one given.
            if all(ranked[i - 1][0] < ranked[i][0] for i in range(1, len(ranked))):
                return tuple([key for _, key in ranked])
        except (TypeError, ValueError, RuntimeError):
            continue
    return tuple(keys)


def _plain(key: Hashable) -> Any:
    """A NumPy scalar is the same key as the Python value that it equals."""
    return key.item() if isinstance(key, (np.number, np.bool_, np.character)) else key


def _rank_within_type(key: Hashable) -> tuple[str, object]:
    key = _plain(key)
    return type(key).__qualname__, _rank(key)


def _rank(key: Hashable) -> object:
    if isinstance(key, enum.Enum) and not isinstance(key, (int, str)):
        names = list(type(key).__members__)
        # A combination of flags is not among the members.
        return (names.index(key.name), 0) if key.name in names else (len(names), key.value)
    if isinstance(key, tuple):
        return [_rank_within_type(part) for part in key]
    if isinstance(key, frozenset):
        return sorted([_rank_within_type(member) for member in key])
    if isinstance(key, complex):
        return key.real, key.imag
    return str(key) if isinstance(key, (type, torch.dtype, torch.device)) else key
