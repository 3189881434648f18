"""The many ways in which Arrow lays out the same values, brought down to a few."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._arrays.segments import places_in_numpy
from .._tree.classes import NumPyArray
from .._tree.errors import Fault

# The name of a column, and then those of the fields of its structs.
Keys = tuple[Hashable, ...]

LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType, pa.FixedSizeListType)


_DTYPES = {
    pa.from_numpy_dtype(x).id: x
    for x in map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}


def is_list(kind: Any) -> bool:
    return isinstance(kind, LISTS) and not isinstance(kind, pa.MapType)


def is_number(kind: Any) -> bool:
    return kind.id in _DTYPES


def dtype_of(number: Any) -> np.dtype[Any]:
    """The NumPy dtype of a type of numbers. Unlike `to_pandas_dtype`, it needs no pandas."""
    return _DTYPES[number.id]


def decoded_type(kind: Any) -> Any:
    """The type of the values of a categorical or run-length column."""
    is_encoded = isinstance(kind, (pa.DictionaryType, pa.RunEndEncodedType))
    return decoded_type(kind.value_type) if is_encoded else kind


def decoded(array: Any) -> Any:
    """The values of categories and runs, and tensors as lists in lists."""
    kind = array.type
    if is_number(kind):
        return array
    if pa.types.is_dictionary(kind):
        return decoded(take(array.dictionary, array.indices))
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return decoded(take(array.values, array.run_ends.to_numpy().searchsorted(rows, "right")))
    if isinstance(kind, pa.FixedShapeTensorType):
        return _with_axes(array.storage, kind)
    return array.storage if _is_array_of_datasets(kind) else array


def _is_array_of_datasets(kind: Any) -> bool:
    return hasattr(kind, "ndims") and kind.extension_name.startswith("datasets.")


def tensor_shape(kind: Any) -> tuple[int, ...]:
    """The `shape` of Arrow's tensor type is that of its memory."""
    return tuple(kind.shape[axis] for axis in kind.permutation or range(len(kind.shape)))


def stored_places(kind: Any, rows: int) -> NumPyArray:
    """Where each value of that many tensors lies, in the order of their axes."""
    places = np.arange(rows * math.prod(kind.shape)).reshape(rows, *kind.shape)
    return places.transpose(0, *[axis + 1 for axis in kind.permutation]).ravel()


def _with_axes(flat: Any, kind: Any) -> Any:
    shape, size = tensor_shape(kind), flat.type.list_size
    array = flat.values.slice(flat.offset * size, len(flat) * size)
    array = array.take(stored_places(kind, len(flat))) if kind.permutation else array
    for axis in reversed(range(len(shape))):
        count, nested = len(flat) * math.prod(shape[:axis]), pa.list_(array.type, shape[axis])
        validity = None if axis or not flat.null_count else bits_of(is_present(flat))
        array = pa.Array.from_buffers(nested, count, [validity], children=[array])
    return array


def bits_of(flags: NumPyArray) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def is_present(array: Any) -> NumPyArray:
    return array.is_valid().to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]


def lengths_of(lists: Any) -> NumPyArray:
    """The length of each list, and 0 for a missing one."""
    kind = lists.type
    if isinstance(kind, pa.FixedSizeListType):
        lengths = np.full(len(lists), kind.list_size)
    elif not len(lists):  # it need not have any offsets
        lengths = np.empty(0, np.int64)
    else:
        is_view = isinstance(kind, pa.ListViewType | pa.LargeListViewType)
        lengths = lists.sizes.to_numpy() if is_view else np.diff(lists.offsets.to_numpy())
    return lengths * is_present(lists) if lists.null_count else lengths


def items_of(lists: Any) -> Any:
    """The items of the lists that are not missing, end to end."""
    try:
        return lists.flatten()
    except pa.ArrowNotImplementedError:  # it cannot join the pieces of every type
        if isinstance(lists.type, pa.FixedSizeListType):
            starts = (np.arange(len(lists)) + lists.offset) * lists.type.list_size
        else:
            starts = lists.offsets.to_numpy()[: len(lists)]
        return take(lists.values, places_in_numpy(starts, lengths_of(lists)))


def contains(kind: Any, is_it: Callable[[Any], bool]) -> bool:
    """Whether that type, or one inside it, passes the test."""
    inner = [kind.field(n).type for n in range(kind.num_fields)]
    inner += [kind.value_type] if pa.types.is_dictionary(kind) else []
    return is_it(kind) or any(contains(x, is_it) for x in inner)


def take(array: Any, positions: Any) -> Any:
    """`array.take`, also for views of text and for runs, which lack it."""
    if not (array.type.num_fields and contains(array.type, pa.types.is_run_end_encoded)):
        with contextlib.suppress(pa.ArrowNotImplementedError):
            return array.take(positions)
    gap, rows = pa.nulls(1, array.type), pa.array(positions).to_pylist()
    return pa.concat_arrays([array[:0], *[gap if n is None else array.slice(n, 1) for n in rows]])


def fields_of(structs: Any) -> list[Any]:
    """Missing where the struct is. `flatten` cannot say so of runs or of a union."""
    fields = structs.flatten()
    for place, field in enumerate(structs.type):
        if pa.types.is_run_end_encoded(field.type) or pa.types.is_union(field.type):
            rows = pa.array(np.arange(len(structs)), mask=~is_present(structs))
            fields[place] = take(decoded(structs.field(place)), rows)
    return fields  # type: ignore[no-any-return]


def without_structs(keys: Keys, column: Any) -> Iterator[tuple[Keys, Any]]:
    """The column, or the fields of its structs. Those of a missing struct are missing."""
    kind = decoded_type(getattr(column, "type", pa.null()))
    if not (pa.types.is_struct(kind) and kind.num_fields):
        yield keys, column
        return
    names = [field.name for field in kind]
    chunks = [fields_of(decoded(chunk)) for chunk in column.chunks]
    for place, field in enumerate(kind):
        if names.count(field.name) > 1:
            raise name_clash((*keys, field.name), names.count(field.name))
        own = pa.chunked_array([fields[place] for fields in chunks], None if chunks else field.type)
        yield from without_structs((*keys, field.name), own)


def name_clash(keys: Keys, count: int) -> Fault:
    return Fault("a name clash", f"{count} columns have it. Rename them.", keys)


class Gaps(NamedTuple):
    """What is missing in a column of numbers."""

    lists: bool = False  # whole lists, of those that have no fixed size
    numbers: bool = False

    def among(self, others: "Gaps") -> bool:
        return (self.lists and others.lists) or (self.numbers and others.numbers)


class Numbers(NamedTuple):
    """The type of a column of numbers, or of lists of them."""

    dtype: np.dtype[Any]
    shape: tuple[Any, ...]  # of a row, with None where its lists may have any length

    @classmethod
    def of_type(cls, kind: Any, shape: tuple[Any, ...] = ()) -> "Numbers | None":
        kind = decoded_type(kind)
        if is_number(kind):
            return cls(dtype_of(kind), shape)
        if isinstance(kind, pa.FixedShapeTensorType):
            return cls.of_type(kind.value_type, (*shape, *tensor_shape(kind)))
        if _is_array_of_datasets(kind):
            stored = cls.of_type(kind.storage_type)
            return stored and cls(stored.dtype, (*shape, *kind.shape))
        if is_list(kind):
            return cls.of_type(kind.value_type, (*shape, getattr(kind, "list_size", None)))
        return None

    def gaps_in(self, column: Any) -> Gaps:
        found = set()
        for array in column.chunks:
            for size in self.shape:
                array = decoded(array)
                found.add(("lists" if size is None else "numbers", array.null_count > 0))
                array = items_of(array) if is_list(array.type) else array[:0]
            found.add(("numbers", decoded(array).null_count > 0))
        return Gaps(("lists", True) in found, ("numbers", True) in found)


def as_bytes(column: Any) -> bytes:
    """A column in Arrow's own format, which every later pyarrow reads."""
    table, sink = pa.table({"value": column}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()  # type: ignore[no-any-return]


def of_bytes(stored: bytes) -> Any:
    return pa.ipc.open_stream(stored).read_all().column(0)
