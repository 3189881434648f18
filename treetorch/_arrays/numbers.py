"""Python and NumPy numbers, and lists of them, as tensors."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._tree.builds import flatten
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import ARRAY_ERRORS, Fault, brief, kind_differs
from . import kernels
from .dtypes import fits
from .interop import as_tensor, is_numeric, refuse_strided_nested

# The dtypes that Python's own numbers stand for. Any other is kept only by NumPy's scalars.
PYTHON_DTYPES = (np.bool_, np.int64, np.float64)
_NUMBER_TYPES = (int, float, complex, np.number, np.bool_)
_WHOLE_TYPES = (int, np.integer, np.bool_)

_NESTING_TYPES = frozenset({list, tuple})
# Nested lists of more numbers or dimensions than these are first held to the limits of a tree.
_UNCHECKED_NUMBERS, _UNCHECKED_DIMENSIONS = 1 << 20, 8


def is_number_type(cls: type) -> bool:
    return issubclass(cls, _NUMBER_TYPES) and not issubclass(cls, np.timedelta64)


def numbers_to_tensor(values: list[Any]) -> Tensor:
    """A vector in a dtype that holds them all."""
    [vector], declined = kernels.collate([values])
    return _as_vector(values, set(map(type, values))) if declined else vector


def _as_vector(values: list[Any], kinds: set[type]) -> Tensor:
    whole_kinds = [kind for kind in kinds if issubclass(kind, _WHOLE_TYPES)]
    is_whole = len(whole_kinds) == len(kinds)
    if whole_kinds and not is_whole:
        _check_integers_among_floats(values)
    if not (kinds <= {bool, int, float} or is_dynamo_compiling()):
        array = np.array(values)
        if array.dtype.kind in ("biu" if is_whole else "fc"):
            return as_tensor(array).clone()  # which torch aligns, and can resize
        # NumPy falls back on floats or objects where no integer dtype suits all the types.
        values = [int(x) if is_whole else x for x in values]
    dtype = torch.float64 if not is_whole else None if values else torch.int64
    try:
        return torch.tensor(values, dtype=dtype, device="cpu")
    except ARRAY_ERRORS:
        raise Fault("an integer does not fit in 64 bits", "keep such ids as strings.") from None


def _check_integers_among_floats(values: list[Any]) -> None:
    """NumPy and torch choose a narrower dtype than float64 only for integers that it holds."""
    for value in values:
        if isinstance(value, (int, np.integer)) and not fits(int(value), torch.float64):
            raise Fault(
                "a value does not fit",
                f"{brief(value)} is among floats, and torch.float64 cannot hold it. "
                "Make them all integers, or all floats.",
            )


def sample_tensors(samples: Sequence[Any], takes_lists: bool) -> list[Tensor]:
    """A tensor for each array or number, and with `takes_lists` for each list of numbers."""
    tensors = []
    for position, sample in enumerate(samples):
        if isinstance(sample, ARRAY_TYPES) and is_numeric(sample):
            tensors.append(as_tensor(sample))
        elif is_number_type(type(sample)):
            tensors.append(numbers_to_tensor([sample])[0])
        elif not (takes_lists and type(sample) is list):
            raise kind_differs(position, sample, samples[0])
        elif (tensor := join_number_lists([sample])) is not None:
            tensors.append(tensor)
        else:
            raise Fault(
                f"input {position} is not a sequence of numbers",
                f"{brief(sample)}. Wrap it in a tt.Column to gather it as it is. To pad lists in a "
                "list, give the field a tt.Pad(dim=...) that names their dimension.",
            )
    refuse_strided_nested(tensors)
    return tensors


def check_nesting(lists: object) -> None:
    """Have the walk refuse lists that contain themselves, or go beyond its limits."""
    flatten(lists, lambda value: type(value) not in _NESTING_TYPES)


def is_number_list(values: list[object], *, even: bool = True) -> bool:
    """Whether `values` holds numbers, or lists or tuples of them that are equally long."""
    if even:
        return _as_array([values]) is not None
    numbers, _ = flatten(values, lambda value: type(value) is not list)
    return all(map(is_number_type, set(map(type, numbers))))


def join_number_lists(lists: Sequence[list[object]]) -> Tensor | None:
    """The lists end to end as one tensor, or None unless all hold numbers nested alike."""
    array = _as_array(lists)
    return None if array is None else numbers_to_tensor(array[0]).view(array[1])


def _as_array(lists: Sequence[list[object]]) -> tuple[list[object], list[int]] | None:
    """The numbers in the lists, and the shape of the array that they make.

    None if they make none.
    """
    values = _chained(lists)
    shape, is_checked = [len(values)], False
    while (kinds := set(map(type, values))) and kinds <= _NESTING_TYPES:
        widths = set(map(len, values))
        if len(widths) > 1:
            return None
        shape.append(widths.pop())
        is_large = len(shape) > _UNCHECKED_DIMENSIONS or math.prod(shape) > _UNCHECKED_NUMBERS
        if is_large and not is_checked:
            for nested in lists:
                check_nesting(nested)
            is_checked = True
        values = _chained(values)
    return (values, shape) if all(map(is_number_type, kinds)) else None


def _chained(lists: Iterable[Iterable[object]]) -> list[Any]:
    return functools.reduce(list.__iadd__, lists, [])
