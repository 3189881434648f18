"""From numbers, text and times to an Arrow array that holds them exactly."""

import datetime
import importlib
import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from .._tree.classes import NumPyArray, derives_from, package_of
from .._tree.errors import Fault
from .layouts import dtype_of, is_number, take
from .values import ArrowValue

_UNITS = ("s", "ms", "us", "ns")
# The classes whose instances all have one type in Arrow, unlike those with a zone or a unit.
_ONE_SORT = {bool, int, float, str, bytes, datetime.date, datetime.timedelta}


class Overfull(Fault):
    """One array of that type cannot count so many values, but several may."""

    def __init__(self, kind: Any) -> None:
        super().__init__("a value does not fit", f"{kind} cannot count so far. Use a wider type.")


def counts_as(counts: NumPyArray, kind: Any, mask: NumPyArray | None = None) -> Any:
    """Offsets, the ends of runs or the codes of categories, in the integers that `kind` says."""
    if counts.max(initial=0) > np.iinfo(dtype_of(kind)).max:
        raise Overfull(kind)
    return pa.array(counts, mask=mask).cast(kind)


def unwritable(detail: str) -> Fault:
    return Fault("Arrow cannot hold it", f"{detail}. Convert it, or leave it out.")


def of_vector(vector: NumPyArray, kind: Any) -> Any:
    """`kind` is the type that a schema asks for, or None."""
    if vector.dtype.kind in "SUT":  # pyarrow would end each at its first zero byte
        text = pa.binary() if vector.dtype.kind == "S" else pa.string()
        return conformed(_in_one_piece(pa.array(vector.tolist(), text), kind), kind)
    return conformed(_of_times(vector) if vector.dtype.kind in "Mm" else pa.array(vector), kind)


def _of_times(times: NumPyArray) -> Any:
    """Arrow has a few units only, and none that is a multiple."""
    sort, (unit, _) = times.dtype.kind, np.datetime_data(times.dtype)
    if unit not in _UNITS:
        is_date = sort == "M" and unit in ("Y", "M", "W", "D")
        unit = "D" if is_date else "ns" if unit in ("ps", "fs", "as") else "s"
    converted = times.astype(f"{sort}8[{unit}]")
    is_monthly = sort == "m" and np.datetime_data(times.dtype)[0] in ("Y", "M")
    if is_monthly or not np.array_equal(converted.astype(times.dtype), times, equal_nan=True):
        raise unwritable(f"{times.dtype} is not exact in any of its units")
    if unit != "D":
        return pa.array(converted)
    days = pa.array(converted.view(np.int64), mask=np.isnat(converted))
    return days.cast(pa.int32()).view(pa.date32())


def conformed(array: Any, kind: Any) -> Any:
    """Cast an array to that type, if its values survive. A float may round, as in any cast."""
    if kind is None or array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if is_number(array.type) and is_number(kind):  # Arrow refuses some integers that a float holds
        cast = array.cast(kind, safe=False)
        if pa.types.is_floating(array.type) and pa.types.is_floating(kind):
            return cast
        is_exact = cast.cast(array.type, safe=False).equals(array) and _signs_agree(array, cast)
    else:
        cast = array.cast(kind)
        is_exact = cast.cast(array.type).equals(array)
    if not is_exact:
        detail = f"{kind} cannot hold every one of these values of {array.type}. Use a wider type."
        raise Fault("a value does not fit", detail)
    return cast


def _signs_agree(one: Any, other: Any) -> bool:
    """A cast between signed and unsigned wraps around, and so does the cast back."""
    return np.array_equal(*[x.drop_null().to_numpy(zero_copy_only=False) < 0 for x in (one, other)])


def of_scalars(entries: list[Any], kind: Any) -> Any:
    """pyarrow would coerce a mix to the type of the first, so each sort is converted by itself."""
    if not (classes := set(map(type, entries)) - {type(None)}):
        return pa.nulls(len(entries), kind)
    if len(classes) == 1 and classes < _ONE_SORT:
        return conformed(_of_one_sort(entries, classes.pop(), kind), kind)
    rows: dict[object, list[int]] = defaultdict(list)
    for row, entry in enumerate(entries):
        if not is_gap(entry):
            rows[_sort_of(entry)].append(row)
    sorts = [[entries[row] for row in own] for own in rows.values()]
    arrays = [_of_one_sort(own, type(own[0]), kind) for own in sorts]
    if kind is None:
        own = [x.type for x, of in zip(arrays, sorts, strict=True) if type(of[0]) is ArrowValue]
        kind = _common_type([array.type for array in arrays], own)
    places = np.full(len(entries), -1)
    places[[row for own in rows.values() for row in own]] = range(sum(map(len, arrays)))
    joined = pa.concat_arrays([pa.nulls(0, kind), *[conformed(array, kind) for array in arrays]])
    return take(joined, pa.array(places, mask=places < 0))


def is_gap(entry: object) -> bool:
    cls = type(entry)
    return entry is None or (cls.__name__ in ("NAType", "NaTType") and package_of(cls) == "pandas")


def _sort_of(entry: Any) -> object:
    if type(entry) is ArrowValue:
        return ArrowValue, entry._array.type
    if isinstance(entry, np.generic):
        return entry.dtype if entry.dtype.kind in "Mm" else type(entry)
    if isinstance(entry, datetime.datetime | datetime.time | datetime.timedelta):
        return type(entry), getattr(entry, "tzinfo", None) is None, getattr(entry, "unit", None)
    return type(entry)


def _of_one_sort(entries: list[Any], cls: type, kind: Any) -> Any:
    first = entries[0]
    if cls is ArrowValue:
        return pa.concat_arrays([entry._array for entry in entries])
    if issubclass(cls, np.generic) and not issubclass(cls, str | bytes):
        return of_vector(np.array(entries), None)
    if issubclass(cls, datetime.time) and first.tzinfo is not None:
        raise unwritable("its times of day have no zone")
    if derives_from(cls, "pandas", "Timestamp") or derives_from(cls, "pandas", "Timedelta"):
        times = _of_times(np.array([entry.asm8 for entry in entries]))  # with their nanoseconds
        is_zoned = getattr(first, "tzinfo", None) is not None
        return times.view(pa.timestamp(times.type.unit, first.tzinfo)) if is_zoned else times
    if package_of(cls) == "pandas":  # a period or an interval
        return pa.array(importlib.import_module("pandas").array(entries))
    if (cls, kind) in ((str, pa.string_view()), (bytes, pa.binary_view())):
        return pa.array(entries, kind)  # pyarrow 17 cannot cast to these
    # These units reach further than the microseconds that pyarrow would choose.
    is_coarse = cls is datetime.timedelta and kind in (pa.duration("s"), pa.duration("ms"))
    if is_coarse and (array := pa.array(entries, kind)).to_pylist() == entries:
        return array
    try:
        return _in_one_piece(pa.array(entries), kind)
    except OverflowError:
        return pa.array(entries, pa.uint64())


def _in_one_piece(array: Any, kind: Any) -> Any:
    """Over 2 GiB of text come in chunks."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.type == kind:
        raise Overfull(kind)
    wide = pa.large_string() if array.type == pa.string() else pa.large_binary()
    return array.cast(wide).combine_chunks()


def _common_type(kinds: list[Any], of_arrow_values: list[Any]) -> Any:
    """The type for scalars of those `kinds`.

    Values that came from Arrow tell that of their column.
    """
    if len(set(kinds)) < 2:
        return kinds[0] if kinds else pa.null()
    if all(is_number(kind) and kind != pa.bool_() for kind in kinds):
        return pa.from_numpy_dtype(np.result_type(*map(dtype_of, kinds)))
    # The letters that begin the name of a type are those of its family: date, time, decimal...
    families = {(re.split("[^a-z]", str(x))[0], getattr(x, "tz", None) is None) for x in kinds}
    if len(families) > 1:
        raise unwritable(f"its values have the types {' and '.join(sorted(map(str, set(kinds))))}")
    if of_arrow_values:
        return of_arrow_values[0]
    if hasattr(kinds[0], "unit"):
        return max(kinds, key=lambda kind: _UNITS.index(kind.unit))
    schemas = [pa.schema([("value", kind)]) for kind in kinds]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]
