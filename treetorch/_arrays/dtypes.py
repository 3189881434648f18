"""Whether a value survives a dtype: the one rule for `to`, joins, writes, `ravel` and fills.

An integer must stay exact, and a complex number complex. A float may round, as in any cast.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._tree.classes import Array, NumPyArray
from .._tree.equality import same
from .._tree.errors import Fault
from .._tree.value_checks import TracedPlace, require
from .interop import as_tensor, has_values, torch_dtype

DType = torch.dtype | np.dtype[np.generic]

# The binary digits that each floating dtype keeps of a number.
_DIGITS = {
    **dict.fromkeys([torch.float64, torch.complex128], 53),
    **dict.fromkeys([torch.float32, torch.complex64], 24),
    **dict.fromkeys([torch.float16, torch.complex32], 11),
    torch.bfloat16: 8,
    **dict.fromkeys([torch.float8_e4m3fn, torch.float8_e4m3fnuz], 4),
    **dict.fromkeys([torch.float8_e5m2, torch.float8_e5m2fnuz], 3),
}
_INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
# Each dtype holds every integer from the first of its two numbers to the second.
_EXACT: dict[torch.dtype, tuple[int, int]] = {
    torch.bool: (0, 1),
    **{dtype: (torch.iinfo(dtype).min, torch.iinfo(dtype).max) for dtype in _INTEGERS},
    **{dtype: (-(2**digits), 2**digits) for dtype, digits in _DIGITS.items()},
}


def _leaves_doubt(source: torch.dtype, target: torch.dtype) -> bool:
    if source.is_complex:
        return not target.is_complex
    if source.is_floating_point:
        return target in _INTEGERS
    (least, most), (low, high) = _EXACT[source], _EXACT[target]
    return least < low or most > high


# For each dtype, those that have a value which it does not hold. No other's values are read.
_DOUBTFUL: dict[torch.dtype | None, frozenset[torch.dtype]] = {
    target: frozenset(source for source in _EXACT if _leaves_doubt(source, target))
    for target in _EXACT
}


def doubtful_for(dtype: torch.dtype | None) -> frozenset[torch.dtype]:
    return _DOUBTFUL.get(dtype, frozenset())


def fits(number: complex, dtype: torch.dtype) -> bool:
    """Whether one number survives. A float may round, but not overflow or be truncated."""
    if isinstance(number, complex):
        return dtype.is_complex
    if not (dtype.is_floating_point or dtype.is_complex):
        low, high = _EXACT.get(dtype, (0, 0))
        return bool(low <= number <= high and number == int(number))
    if torch.finfo(dtype).max < abs(number) < math.inf:
        return False
    is_whole = isinstance(number, (int, np.integer))
    return not is_whole or _digits_of(abs(int(number))) <= _DIGITS.get(dtype, 1)


def _digits_of(number: int) -> int:
    """Its binary digits, without the zeros at its end, which a float keeps in its exponent."""
    return number and (number // (number & -number)).bit_length()


def check_survives(array: Array, dtype: DType, advice: str, place: TracedPlace = None) -> None:
    """Refuse an array of numbers that a cast to `dtype` would spoil."""
    if isinstance(dtype, np.dtype) and dtype.char in "gG":  # torch has no long double
        return
    source = array.dtype if isinstance(array, Tensor) else torch_dtype(array.dtype)
    target = dtype if isinstance(dtype, torch.dtype) else torch_dtype(dtype)
    if source not in doubtful_for(target) or not has_values(array):
        return
    if source.is_complex:
        raise _does_not_fit(f"{dtype} would drop the imaginary part of {array.dtype}. {advice}")
    values = _stored_values(array)
    if not _lies_within(values, *_EXACT[target]):
        detail = f"{dtype} cannot hold every value of this {array.dtype} array. {advice}"
        require(_which_survive(as_tensor(values), target), "a value does not fit", detail, place)


def _stored_values(array: Array) -> Array:
    if not isinstance(array, Tensor) or (array.layout is torch.strided and not array.is_nested):
        return array
    return (array.coalesce() if array.is_sparse else array).values()


def _lies_within(array: Array, low: int, high: int) -> bool:
    """Whether one quick pass shows all values to lie within the bounds.

    False only leaves it open.
    """
    if isinstance(array, np.ndarray):
        return bool(low <= array.min().item() and array.max().item() <= high)
    if not is_compiling():
        with contextlib.suppress(RuntimeError):  # under `vmap`, or for a dtype without this kernel
            least, most = array.detach().aminmax()
            return bool(low <= least.item() and most.item() <= high)
    return False


def _which_survive(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`fits` for each value. A cast there and back would not do, since a compiler may drop it."""
    low, high = _EXACT[dtype]
    if values.is_floating_point():
        wide = values if values.dtype == torch.float64 else values.float()
        return (wide.trunc() >= float(low)) & (wide < float(high + 1))
    whole = values.long()
    if dtype in _DIGITS:
        digits = whole // torch.where(whole == 0, 1, whole & -whole)
        survive = (digits.abs() <= high) & (
            whole.float().abs() <= min(torch.finfo(dtype).max, 1e19)
        )
    else:
        survive = (whole >= low) & (whole <= min(high, _EXACT[torch.int64][1]))
    if values.dtype != torch.uint64:
        return survive
    # Those from 2**63 up have become negative. They have 64 digits, less the zeros at their end.
    may_hold = dtype in _DIGITS and torch.finfo(dtype).max >= 2.0**64
    zeros = 64 - _DIGITS[dtype] if may_hold else 0
    return torch.where(whole >= 0, survive, (whole % 2**zeros == 0) & may_hold)


def cast(array: Array, dtype: Any, advice: str, place: TracedPlace = None) -> Any:
    """An array of numbers in that dtype of its own library, if it survives."""
    if array.dtype == dtype:
        return array
    check_survives(array, dtype, advice, place)
    if isinstance(array, np.ndarray):
        return array.astype(dtype) if array.size else np.empty(array.shape, dtype)
    # Torch warns about the imaginary part even if there is no value to have one.
    return (array.real if array.is_complex() and not dtype.is_complex else array).to(dtype)


def common_dtype(arrays: Sequence[Any]) -> Any:
    """The dtype of their join. An array without values has no say, unless none has any."""
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) > 1:
        dtypes = {array.dtype for array in arrays if has_values(array)} or dtypes
    if not isinstance(arrays[0], Tensor):
        return np.result_type(*dtypes)
    try:
        return functools.reduce(torch.promote_types, dtypes)
    except RuntimeError:
        raise Fault(
            "no common dtype",
            f"torch has none for {sorted(map(str, dtypes))}. Cast them alike with tt.to, or where "
            "they are padded, with tt.Pad(dtype=...).",
        ) from None


def in_common_dtype(arrays: Sequence[Any], place: TracedPlace = None) -> Sequence[Any]:
    """Arrays of numbers, all of one library, ready to be joined."""
    if len({array.dtype for array in arrays}) == 1:
        return arrays
    dtype = common_dtype(arrays)
    return [cast(x, dtype, advice_on_joining(n), place) for n, x in enumerate(arrays)]


def advice_on_joining(position: int) -> str:
    return f"It is input {position}, and others have that dtype. Cast them alike first."


def cast_exactly(array: NumPyArray, dtype: np.dtype[np.generic]) -> NumPyArray:
    """Cast text, times or records, unless NumPy would cut a text or wrap a time in a finer unit."""
    with contextlib.suppress(OverflowError):  # NumPy 2.5 finds some of these by itself
        result = array.astype(dtype, copy=False)
        if result is array or _is_whole(array, result):
            return result
    raise out_of_range(dtype)


def _is_whole(array: NumPyArray, result: NumPyArray) -> bool:
    if array.dtype.names and result.dtype.names:  # or a NaN in one field would excuse the others
        names = zip(array.dtype.names, result.dtype.names, strict=True)
        return all(_is_whole(array[old], result[new]) for old, new in names)
    if array.dtype.kind in "iu" and result.dtype.kind in "fc":
        check_survives(array, result.dtype, "Cast them alike first.")
    return array.dtype.kind not in "MmUTV" or same(result.astype(array.dtype), array)


def out_of_range(dtype: DType) -> Fault:
    return _does_not_fit(f"it is out of the range of {dtype}. Use a wider dtype.")


def _does_not_fit(detail: str) -> Fault:
    return Fault("a value does not fit", detail)
