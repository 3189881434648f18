"""From leaves to Arrow columns: with exact values, and in a schema's types if there is one."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from .._arrays.interop import is_number_sequence, numpy_copy, refuse_masked
from .._arrays.segments import Segments, offsets_in_numpy
from .._rows.leaf import Leaf
from .._rows.ragged import Ragged
from .._rows.rows import Rows, as_rows
from .._rows.selection import rows_at
from .._tree.builds import are_scalars, flatten
from .._tree.classes import ARRAY_TYPES, Array, NumPyArray
from .._tree.errors import BadArgument, Fault, brief
from .._tree.nodes.base import RESHAPE
from .._tree.registry import is_node
from .._tree.structure import Structure, children_of, each_leaf, keys_of
from .entries import has_own_values
from .layouts import bits_of, is_list, stored_places, take, tensor_shape
from .scalars import Overfull, conformed, counts_as, is_gap, of_scalars, of_vector, unwritable
from .values import KeyValue


class Records(NamedTuple):
    """The values of each field, for that many rows."""

    fields: dict[Hashable, Any]
    rows: int
    is_present: NumPyArray | None = None


class Lists(NamedTuple):
    """The items of all rows, end to end."""

    items: Any
    lengths: NumPyArray
    is_present: NumPyArray | None
    # Unless a schema says: their type, from that of the items, and whether they are maps instead.
    type_of: Callable[[Any], Any]
    is_map: bool = False


def write_table(tree: object, schema: Any) -> Any:
    if not isinstance(schema, pa.Schema | None):
        raise BadArgument(TypeError, f"schema must be a pyarrow.Schema, got {brief(schema)}.")
    return _in_chunks(as_rows(tree, purpose=RESHAPE), schema)


def _in_chunks(rows: Rows, schema: Any) -> Any:
    """The rows in as many chunks as the schema needs.

    One array of text, for example, ends at 2 GiB.
    """
    try:
        return _table_of(rows, schema)
    except Overfull:
        if rows.count < 2:
            raise
    halves = range(rows.count // 2), range(rows.count // 2, rows.count)
    parts = [rows.like(rows.take(rows_at(half, copies=False)), len(half)) for half in halves]
    return pa.concat_tables([_in_chunks(part, schema) for part in parts])


def _table_of(rows: Rows, schema: Any) -> Any:
    def values_of(leaf: Leaf) -> Any:
        if not (arrays := leaf.arrays()):
            return finite(list(leaf.value)) if leaf.has_rows else [leaf.value] * rows.count
        return _of_segments(Segments(*arrays)) if arrays[1:] else _on_host(arrays[0])

    def nest(structure: Structure, leaves: Iterator[Any]) -> Any:
        if structure is None:
            return next(leaves)
        children = [nest(child, leaves) for child in children_of(structure)]
        return Records(dict(zip(keys_of(structure), children, strict=True)), rows.count)

    root = nest(rows.structure, iter(each_leaf(rows.structure, values_of, rows.leaves)))
    columns = _columns(root if rows.structure else Records({"value": root}, rows.count), schema)
    if schema is None:
        return pa.table(columns)
    return pa.Table.from_arrays(list(columns.values()), schema=schema)


def finite(entries: list[Any]) -> list[Any]:
    """The walk refuses entries that contain themselves, which would be taken apart for ever."""
    if not are_scalars(entries):
        try:
            flatten(entries, None, RESHAPE)
        except Fault as fault:
            raise Fault(fault.problem, fault.detail) from None  # its path counts the rows
    return entries


def _on_host(array: Array) -> NumPyArray:
    """A copy, since Arrow takes its memory to be constant."""
    refuse_masked([array])
    if isinstance(array, Tensor):
        is_foreign = array.is_floating_point() and array.itemsize < 4 and array.dtype != torch.half
        return numpy_copy((array.float() if is_foreign else array).contiguous())
    return np.array(
        array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C"
    )


def _of_segments(stored: Segments) -> Lists:
    return Lists(_on_host(stored.values), np.diff(_on_host(stored.offsets)), None, pa.large_list)


def _columns(records: Records, fields: Any) -> dict[str, Any]:
    """The columns by name, in the order of the `fields` of a schema or a struct, if any."""
    keys: dict[str, Hashable] = {}
    for key in records.fields:
        if keys.setdefault(str(key), key) is not key:
            raise Fault("a name clash", f"another key is {str(key)!r} too. Rename one.", [key])
    kinds = dict.fromkeys(keys) if fields is None else {x.name: x.type for x in fields}
    for name in keys.keys() - kinds.keys():
        raise Fault("a field that the schema lacks", f"it has {[*kinds][:20]}.", [keys[name]])
    columns = {}
    for name, kind in kinds.items():
        try:
            if name not in keys and records.is_present is None:
                raise Fault("a field of the schema is missing", f"there are {[*keys][:20]}.")
            values = records.fields[keys[name]] if name in keys else [None] * records.rows
            columns[name] = array_of(values, kind)
        except Fault as fault:
            fault.prepend([keys.get(name, name)])
            raise
    return columns


def array_of(values: Any, kind: Any) -> Any:
    """`values` are a list of entries, a NumPy array, `Records` or `Lists`."""
    try:
        if kind is not None and (encoded := _encoded(values, kind)) is not None:
            return encoded
        values = _taken_apart(values, kind)
        if isinstance(values, Records):
            return _structs(values, kind)
        if isinstance(values, Lists):
            return _lists(values, kind)
        return (of_scalars if isinstance(values, list) else of_vector)(values, kind)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise unwritable(str(error)) from error


def _taken_apart(values: Any, kind: Any) -> Any:
    """`Records` or `Lists`, if that is what the rows are."""
    if isinstance(values, np.ndarray):
        if values.ndim > 1:
            rows, size, *shape = values.shape
            items = values.reshape(rows * size, *shape)
            return Lists(items, np.full(rows, size), None, lambda item: pa.list_(item, size))
        if values.dtype.names:
            return Records({name: values[name] for name in values.dtype.names}, len(values))
        values = values.tolist() if values.dtype == object else values
    if not isinstance(values, list):
        return values
    one_of_each = dict(zip(map(type, values), values, strict=True)).values()
    samples = [value for value in one_of_each if value is not None]
    if any(isinstance(x, (*ARRAY_TYPES, Ragged)) or _is_container(x) for x in samples):
        return _of_entries(list(map(_in_python, values)), kind)
    # `pa.nulls` would make an invalid array of some nested types.
    is_nested = kind is not None and (_has_lists(kind) or pa.types.is_struct(kind))
    return _of_entries(values, kind) if is_nested and not samples else values


def _has_lists(kind: Any) -> bool:
    return is_list(kind) or pa.types.is_map(kind)


def _is_container(entry: object) -> bool:
    """pyarrow's intervals, such as `MonthDayNano`, are named tuples but single values."""
    is_value = entry is None or type(entry) is getattr(pa, type(entry).__name__, None)
    return not is_value and is_node(entry)


def _in_python(entry: Any) -> Any:
    """A list, a dict, a NumPy array or a scalar."""
    if type(entry) in (list, dict):
        return entry
    if isinstance(entry, ARRAY_TYPES):
        return _on_host(entry)[()]
    if isinstance(entry, Ragged):
        return list(entry)
    if not _is_container(entry):
        return None if is_gap(entry) else entry
    children, structure = flatten(entry, lambda value: value is not entry, RESHAPE)
    keys = list(keys_of(structure))
    is_sequence = keys == list(range(len(keys))) and not isinstance(entry, Mapping)
    return children if is_sequence else dict(zip(keys, children, strict=True))


def _of_entries(entries: list[Any], kind: Any) -> Any:
    is_present = np.array([entry is not None for entry in entries], bool)
    present = [entry for entry in entries if entry is not None]
    classes = set(map(type, present))
    if classes and not classes & {list, dict, np.ndarray}:
        return entries
    if classes == {dict} or (not classes and kind is not None and pa.types.is_struct(kind)):
        keys = dict.fromkeys(chain.from_iterable(present))
        is_named = all(isinstance(key, str) for key in keys)
        if is_named if kind is None else not pa.types.is_map(kind):
            fields = {key: [x.get(key) if x else None for x in entries] for key in keys}
            return Records(fields, len(entries), is_present)
        present = [[*map(KeyValue._make, entry.items())] for entry in present]
    elif not classes <= {list, np.ndarray}:
        raise unwritable(f"it mixes {' and '.join(sorted(cls.__name__ for cls in classes))}")
    lengths = np.zeros(len(entries), np.int64)
    lengths[is_present] = list(map(len, present))
    if isinstance(kind, pa.FixedSizeListType):  # a missing list takes up its size too
        lengths[~is_present] = kind.list_size
        present = [[None] * kind.list_size if entry is None else entry for entry in entries]
    are_arrays = all(map(is_number_sequence, present))
    if are_arrays and len({(array.dtype, array.shape[1:]) for array in present}) == 1:
        return Lists(np.concatenate(present), lengths, is_present, pa.large_list)
    items = list(chain.from_iterable(present))
    is_map = set(map(type, items)) == {KeyValue}
    return Lists(
        items, lengths, is_present, pa.list_ if len(items) < 2**31 else pa.large_list, is_map
    )


def _validity(is_present: NumPyArray | None) -> Any:
    return None if is_present is None or is_present.all() else bits_of(is_present)


def _structs(records: Records, kind: Any) -> Any:
    if kind is not None and not pa.types.is_struct(kind):
        if not records.fields and records.is_present is None:
            return pa.nulls(records.rows, kind)
        raise _other_type("fields", kind)
    columns = _columns(records, kind)
    if kind is None and not columns and records.is_present is None:  # a node such as None
        return pa.nulls(records.rows)
    kind = pa.struct({name: x.type for name, x in columns.items()}) if kind is None else kind
    buffers = [_validity(records.is_present)]
    return pa.Array.from_buffers(kind, records.rows, buffers, children=[*columns.values()])


def _other_type(found: str, kind: Any) -> Fault:
    return Fault("not the schema's type", f"it has {found}, against {kind}.")


def _lists(lists: Lists, kind: Any) -> Any:
    items, lengths, is_present, type_of, is_map = lists
    if kind is not None and not _has_lists(kind):
        raise _other_type("lists", kind)
    if is_map if kind is None else pa.types.is_map(kind):
        child = _pairs(items, kind)
        kind = pa.map_(child.type[0].type, child.type[1].type) if kind is None else kind
    else:
        child = array_of(items, None if kind is None else kind.value_type)
        kind = type_of(child.type) if kind is None else kind
    buffers = [_validity(is_present)]
    if isinstance(kind, pa.FixedSizeListType):
        if (is_other := lengths != kind.list_size).any():
            raise _other_type(f"a list of {lengths[is_other.argmax()]}", kind)
    else:
        is_large = isinstance(kind, pa.LargeListType | pa.LargeListViewType)
        offsets, width = offsets_in_numpy(lengths), pa.int64() if is_large else pa.int32()
        is_view = isinstance(kind, pa.ListViewType | pa.LargeListViewType)
        vectors = [offsets[:-1], lengths] if is_view else [offsets]
        buffers += [counts_as(vector, width).buffers()[1] for vector in vectors]
    return pa.Array.from_buffers(kind, len(lengths), buffers, children=[child])


def _pairs(items: Any, kind: Any) -> Any:
    """The keys and the values of a map."""
    if not all(isinstance(x, tuple | list) and len(x) == 2 and x[0] is not None for x in items):
        raise unwritable("a map takes pairs of a value and a key other than None")
    sides = [[pair[side] for pair in items] for side in range(2)]
    if kind is not None:
        fields = [kind.key_field, kind.item_field]
        arrays = [array_of(side, field.type) for side, field in zip(sides, fields, strict=True)]
    else:
        arrays = [array_of(side, None) for side in sides]
        fields = [pa.field("key", arrays[0].type, False), pa.field("value", arrays[1].type)]
    return pa.StructArray.from_arrays(arrays, fields=fields)


def _encoded(values: Any, kind: Any) -> Any:
    """An array of a type that stores values of another type, or None if `kind` is no such type."""
    if pa.types.is_dictionary(kind):
        return _categories(array_of(values, kind.value_type), kind)
    if pa.types.is_run_end_encoded(kind):
        array = array_of(values, kind.value_type)
        ends = counts_as(np.arange(len(array)) + 1, kind.run_end_type)
        return pa.Array.from_buffers(kind, len(array), [None], children=[ends, array])
    if not isinstance(kind, pa.BaseExtensionType):
        return None
    if isinstance(kind, pa.FixedShapeTensorType):
        storage = _tensors(values, kind)
    elif kind.extension_name.startswith("pandas.") and isinstance(values, list):
        array = of_scalars(values, None)
        storage = conformed(getattr(array, "storage", array), kind.storage_type)
        if array.type not in (kind, pa.null()):
            raise _other_type(str(array.type), kind)
    elif has_own_values(kind) and isinstance(values, list):
        storage = array_of([getattr(x, "bytes", x) for x in values], kind.storage_type)  # a UUID
    else:
        storage = array_of(values, kind.storage_type)
    return pa.ExtensionArray.from_storage(kind, storage)


def _tensors(values: Any, kind: Any) -> Any:
    nested, shape = kind.value_type, tensor_shape(kind)
    for size in reversed(shape):
        nested = pa.list_(nested, size)
    flat = rows = array_of(values, nested)
    for _ in shape:
        flat = flat.values
    flat = flat.slice(0, len(rows) * math.prod(shape))
    flat = flat.take(stored_places(kind, len(rows)).argsort()) if kind.permutation else flat
    return pa.Array.from_buffers(kind.storage_type, len(rows), rows.buffers()[:1], children=[flat])


def _categories(array: Any, kind: Any) -> Any:
    """A type does not list its categories, so they are the distinct values. Ordered ones rise."""
    stored = getattr(array, "storage", array)
    try:
        codes = stored.dictionary_encode().indices.fill_null(-1).to_numpy()
    except pa.ArrowNotImplementedError:  # lists and structs
        numbers: dict[Any, int] = {}
        codes = np.array(
            [numbers.setdefault(x, len(numbers)) if x.is_valid else -1 for x in stored]
        )
    distinct, firsts = np.unique(codes.astype(np.int64), return_index=True)
    firsts = firsts[distinct >= 0]
    order = np.arange(len(firsts))
    if kind.ordered:
        values = take(stored, firsts)
        table = pa.table(values) if pa.types.is_struct(values.type) else pa.table([values], ["x"])
        keys = [(name, "ascending") for name in table.column_names]
        order = pc.sort_indices(table, keys).to_numpy().astype(np.int64)
    ranks = np.append(order.argsort(), -1).take(codes.astype(np.int64))
    indices = counts_as(ranks, kind.index_type, mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, take(array, firsts[order]), ordered=kind.ordered)
