"""Python and NumPy numbers, and lists of them, as tensors."""

import functools
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._engine.errors import Fault

NUMBER_TYPES = (int, float, complex, np.number, np.bool_)

# Narrowest first. `struct` packs numbers several times faster than `torch.tensor` reads them.
_PACKED = {bool: ("?", np.bool_), int: ("q", np.int64), float: ("d", np.float64)}


def is_number_type(cls: type) -> bool:
    return issubclass(cls, NUMBER_TYPES) and not issubclass(cls, np.timedelta64)


def numbers_to_tensor(values: Sequence[Any], kinds: set[type]) -> Tensor:
    """A vector in a dtype that holds them all. `kinds` is the set of their types."""
    if is_dynamo_compiling():
        return torch.tensor(values, dtype=torch.float64 if float in kinds else None)
    if not kinds <= _PACKED.keys():
        array = np.array(values)
        is_whole = all(issubclass(kind, (int, np.integer, np.bool_)) for kind in kinds)
        if array.dtype.kind in ("biu" if is_whole else "fc"):
            return torch.from_numpy(array)
        # NumPy falls back on floats or objects where no integer dtype suits all the types.
        values, kinds = [int(x) if is_whole else x for x in values], {int if is_whole else float}
    code, dtype = _PACKED[float if float in kinds else bool if kinds == {bool} else int]
    array = np.empty(len(values), dtype)
    try:
        struct.pack_into(f"{len(values)}{code}", array.data, 0, *values)
    except (struct.error, OverflowError):
        raise Fault("an integer does not fit in 64 bits", "keep such ids as strings.") from None
    return torch.from_numpy(array)


def is_number_list(values: list[Any]) -> bool:
    """Whether `values` holds numbers, or equally long lists or tuples of them."""
    kinds = set(map(type, values))
    if kinds and kinds <= {list, tuple}:
        return len(set(map(len, values))) == 1 and is_number_list(_joined(values))
    return all(map(is_number_type, kinds))


def _joined(lists: Iterable[Any]) -> list[Any]:
    return functools.reduce(list.__iadd__, lists, [])


def join_number_lists(lists: Sequence[list[Any]]) -> Tensor | None:
    """The lists end to end as one tensor, or None unless all hold numbers nested alike."""
    values = _joined(lists)
    shape = [len(values)]
    while (kinds := set(map(type, values))) and kinds <= {list, tuple}:
        widths = set(map(len, values))
        if len(widths) > 1:
            return None
        shape.append(widths.pop())
        values = _joined(values)
    if not all(map(is_number_type, kinds)):
        return None
    return numbers_to_tensor(values, kinds).view(shape)
