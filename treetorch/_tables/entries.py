"""From Arrow's values to the Python values of a `Column`, exactly."""

import json
import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._arrays.numbers import PYTHON_DTYPES
from .._arrays.segments import offsets_in_numpy
from .layouts import decoded, fields_of, is_list, is_number, is_present, items_of, lengths_of
from .values import ArrowValue, KeyValue

_TEXT = (pa.string().id, pa.large_string().id)
# What pyarrow, pandas and datetime raise about a value that they cannot convert.
_REFUSALS = (pa.ArrowException, ArithmeticError, ValueError, TypeError, NotImplementedError)


class Style(NamedTuple):
    """How the entries of one column are made."""

    number: Any = None  # for a missing number
    fills_lists: bool = False  # whether a missing list becomes an empty one
    # In lists of numbers, NumPy's scalars keep a dtype that Python lacks for the padded batches.
    keeps_dtype: bool = False
    parses_json: bool = False


def entries_of(array: Any, style: Style) -> list[Any]:
    kind = array.type
    if kind.id in _TEXT:
        return _exactly(array, may_change=False)
    if pa.types.is_dictionary(kind) and _has_few_categories(array):
        categories = np.array([*entries_of(array.dictionary, style), style.number], object)
        codes = array.indices.cast(pa.int64()).fill_null(-1)
        return categories.take(codes.to_numpy()).tolist()  # type: ignore[no-any-return]
    array = decoded(array)
    kind = array.type
    if is_number(kind):
        return _numbers(array, style)
    if kind.num_fields or pa.types.is_struct(kind):
        return _nested(array, style)
    if isinstance(kind, pa.BaseExtensionType):
        return _of_extension(array, style)
    return _times_by_numpy(array) or _exactly(array, _may_change(array))


def _has_few_categories(array: Any) -> bool:
    """Whether to make each category once, and let its rows share it. No list or dict is shared."""
    return array.type.value_type.id in _TEXT and 4 * len(array.dictionary) < len(array)


def _with_gaps(present: list[Any], array: Any, gap: object = None) -> list[Any]:
    if not array.null_count:
        return present
    entries = iter(present)
    return [next(entries) if has_one else gap for has_one in is_present(array).tolist()]


def _numbers(array: Any, style: Style) -> list[Any]:
    values = (array.drop_null() if array.null_count else array).to_numpy(zero_copy_only=False)
    is_typed = style.keeps_dtype and values.dtype not in PYTHON_DTYPES
    gap = style.number
    if gap is not None and array.null_count:
        gap = values.dtype.type(gap) if is_typed else values.dtype.type(gap).item()
    return _with_gaps(list(values) if is_typed else values.tolist(), array, gap)


def _nested(array: Any, style: Style) -> list[Any]:
    kind = array.type
    if is_list(kind):
        return _lists(array, entries_of(items_of(array), style), style)
    inner = Style(parses_json=style.parses_json)
    if pa.types.is_map(kind):
        pairs, buffers = array.values, array.buffers()[:2]
        lists = pa.Array.from_buffers(
            pa.list_(pairs.type), len(array), buffers, offset=array.offset, children=[pairs]
        )
        keys, values = (entries_of(side, inner) for side in fields_of(items_of(lists)))
        return _lists(lists, list(map(KeyValue, keys, values)), style)
    names = [field.name for field in kind]
    # A Python value would not tell which member of a union it is.
    if pa.types.is_union(kind) or len(set(names)) < len(names):
        return [ArrowValue(array.slice(row, 1)) for row in range(len(array))]
    fields = [entries_of(field, inner) for field in fields_of(array)]
    rows = zip(is_present(array).tolist(), *fields, strict=True)
    return [dict(zip(names, own, strict=True)) if has_one else None for has_one, *own in rows]


def _lists(array: Any, items: list[Any], style: Style) -> list[Any]:
    bounds = offsets_in_numpy(lengths_of(array)).tolist()
    rows: list[Any] = [items[start:stop] for start, stop in pairwise(bounds)]
    has_any_length = not isinstance(array.type, pa.FixedSizeListType)
    if array.null_count and not (style.fills_lists and has_any_length):
        for row in np.flatnonzero(~is_present(array)).tolist():
            rows[row] = None
    return rows


def _of_extension(array: Any, style: Style) -> list[Any]:
    kind = array.type
    if kind.extension_name.startswith("pandas."):  # or a period would be its ordinal
        return _with_gaps(list(array.drop_null().to_pandas()), array)
    if kind.extension_name == "arrow.json" and style.parses_json:
        return [text and json.loads(text) for text in array.storage.to_pylist()]
    if has_own_values(kind):
        return array.to_pylist()  # type: ignore[no-any-return]
    return entries_of(array.storage, style)


def has_own_values(kind: Any) -> bool:
    """Whether an extension type gives other Python values than its storage, as a UUID does."""
    return kind.__arrow_ext_scalar_class__().as_py is not pa.ExtensionScalar.as_py


def _times_by_numpy(array: Any) -> list[Any] | None:
    """Times as Python values, thirty times as fast as by pyarrow.

    It knows no zones or nanoseconds.
    """
    kind = array.type
    is_plain = pa.types.is_timestamp(kind) and kind.tz is None and kind.unit != "ns"
    if not (is_plain or pa.types.is_date32(kind)):
        return None
    times: list[Any] = array.to_numpy(zero_copy_only=False).tolist()
    # Beyond Python's years it gives integers, and the least integer is its NaT.
    is_exact = int not in set(map(type, times)) and times.count(None) == array.null_count
    return times if is_exact else None


def _may_change(array: Any) -> bool:
    """Whether pyarrow may give other values without a word, or some that it does not take back."""
    kind = array.type
    if pa.types.is_timestamp(kind):  # pandas takes the least integer for NaT
        return bool(pc.min(array.view(pa.int64())).as_py() == -(2**63))
    return bool(pa.types.is_temporal(kind) or pa.types.is_decimal(kind))


def _exactly(array: Any, may_change: bool) -> list[Any]:
    """pyarrow's values, where they give the array back. It cuts some times, and refuses others."""
    try:
        entries: list[Any] = array.to_pylist()
        if not may_change:
            return entries
        again = pa.array(entries, array.type)
    except _REFUSALS:
        if len(array) == 1:
            return [ArrowValue(array)]
        step = math.ceil(len(array) / 16)
        return [
            x
            for n in range(0, len(array), step)
            for x in _exactly(array.slice(n, step), may_change)
        ]
    if not again.equals(array):
        for row, (written, given) in enumerate(zip(again, array, strict=True)):
            entries[row] = entries[row] if written == given else ArrowValue(array.slice(row, 1))
    return entries
