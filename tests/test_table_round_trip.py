"""Any column of Arrow comes back from `from_table` and `to_table` as it went in."""

import decimal
import io
import itertools
import uuid

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import run_python
from hypothesis import given, settings
from hypothesis import strategies as st

import treetorch as tt

NUMBERS = list(map(pa.from_numpy_dtype, map(np.dtype, "?bhiqBHIQefd")))
UNITS = ["s", "ms", "us", "ns"]
TIMES = [
    *(pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *[
        pa.timestamp(unit, zone)
        for unit in UNITS
        for zone in (None, "UTC", "Europe/Oslo", "+05:30")
    ],
    *map(pa.duration, UNITS),
]
TEXT = [pa.string(), pa.large_string(), pa.string_view()]
BYTES = [pa.binary(), pa.large_binary(), pa.binary_view()]
DECIMALS = [pa.decimal128(5, 2), pa.decimal128(38, 0), pa.decimal256(60, 30)]
OTHERS = {
    pa.null(): st.none(),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.month_day_nano_interval(): st.tuples(*[st.integers(-99, 99)] * 3),
}
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


def gaps(draw, count):
    has_any = draw(st.booleans())
    return np.array([has_any and draw(st.booleans()) for _ in range(count)], bool)


def listed(draw, values, count):
    return draw(st.lists(values, min_size=count, max_size=count))


def scalars(draw, count):
    family = draw(st.sampled_from([NUMBERS, NUMBERS, TIMES, TEXT, BYTES, DECIMALS, [*OTHERS]]))
    kind, mask = draw(st.sampled_from(family)), gaps(draw, count)
    if kind == pa.bool_():
        return pa.array(listed(draw, st.booleans(), count), kind, mask=mask)
    if family is NUMBERS or family is TIMES:  # any bits, also those that Arrow calls invalid
        most = 2 ** (kind.bit_width - 1) - 1
        ends = st.sampled_from([-most - 1, most])
        bits = st.integers(-most, most) | st.integers(0, 99).map(lambda n: n * 1000 % most) | ends
        vector = np.array(listed(draw, bits, count), f"i{kind.byte_width}")
        return pa.array(vector, mask=mask).view(kind)
    if family is DECIMALS:
        digits = st.integers(1 - 10**kind.precision, 10**kind.precision - 1)
        values = digits.map(lambda n: decimal.Decimal(f"{n}e{-kind.scale}"))
    else:
        values = st.text() if family is TEXT else st.binary() if family is BYTES else OTHERS[kind]
    entries = listed(draw, values, count)
    return pa.array([None if is_gap else x for x, is_gap in zip(entries, mask, strict=True)], kind)


def validity(draw, count):
    return pa.py_buffer(np.packbits(~gaps(draw, count), bitorder="little"))


def lists(draw, count, depth):
    """A missing list may still take up items."""
    sort, lengths = draw(st.sampled_from(LISTS)), np.array(listed(draw, st.integers(0, 2), count))
    bounds = np.append(0, lengths.cumsum()).astype("i8" if "large" in sort.__name__ else "i4")
    items = arrays(draw, int(bounds[-1]), depth)
    vectors = [bounds[:-1], np.diff(bounds)] if "view" in sort.__name__ else [bounds]
    buffers = [validity(draw, count), *map(pa.py_buffer, vectors)]
    return pa.Array.from_buffers(sort(items.type), count, buffers, children=[items])


def fixed_lists(draw, count, depth):
    size = draw(st.integers(1, 2))
    items = arrays(draw, count * size, depth)
    kind = pa.list_(items.type, size)
    return pa.Array.from_buffers(kind, count, [validity(draw, count)], children=[items])


def structs(draw, count, depth):
    fields = {name: arrays(draw, count, depth) for name in "ab"[: draw(st.integers(0, 2))]}
    kind = pa.struct({name: field.type for name, field in fields.items()})
    return pa.Array.from_buffers(kind, count, [validity(draw, count)], children=[*fields.values()])


def maps(draw, count, depth):
    keys = pa.array(listed(draw, draw(st.sampled_from([st.text(), st.integers(0, 3)])), count + 1))
    offsets = pa.array(range(count + 1), pa.int32())
    values = arrays(draw, count + 1, depth)
    return pa.MapArray.from_arrays(offsets, keys, values, mask=pa.array(gaps(draw, count)))


def categories(draw, count, depth):
    values = arrays(draw, 3, depth, [None, lists, structs])
    codes = pa.array(listed(draw, st.integers(0, 2), count), pa.int8(), mask=gaps(draw, count))
    return pa.DictionaryArray.from_arrays(codes, values)


def runs(draw, count, depth):
    ends = sorted({*listed(draw, st.integers(1, count + 1), 2), count + 1})
    values = scalars(draw, len(ends))
    kind = pa.run_end_encoded(pa.int32(), values.type)
    return pa.Array.from_buffers(kind, count, [None], children=[pa.array(ends, pa.int32()), values])


def unions(draw, count, depth):
    codes = pa.array(listed(draw, st.integers(0, 1), count), pa.int8())
    members = [pa.array(range(count), kind) for kind in (pa.int8(), pa.int64())]
    if draw(st.booleans()):
        return pa.UnionArray.from_sparse(codes, members)
    return pa.UnionArray.from_dense(codes, pa.array(range(count), pa.int32()), members)


def extensions(draw, count, depth):
    mask = gaps(draw, count)
    if draw(st.booleans()):
        ids = [None if x else uuid.UUID(int=n).bytes for n, x in enumerate(mask)]
        return pa.uuid().wrap_array(pa.array(ids, pa.binary(16)))
    kind = pa.fixed_shape_tensor(pa.int16(), [1, 2, 3], permutation=draw(st.permutations(range(3))))
    values = [None if x else [*range(n, n + 6)] for n, x in enumerate(mask)]
    return kind.wrap_array(pa.array(values, kind.storage_type))


NESTED = [None, lists, lists, fixed_lists, structs, maps, categories, runs, extensions]


def arrays(draw, count, depth, sorts=NESTED):
    """Each is a slice, so that its offset is not 0."""
    sort, skipped = draw(st.sampled_from(sorts)) if depth else None, draw(st.integers(0, 1))
    whole = sort(draw, count + skipped, depth - 1) if sort else scalars(draw, count + skipped)
    return whole[skipped:]


@st.composite
def tables(draw):
    count = draw(st.integers(0, 5))
    array = arrays(draw, count, 3, [*NESTED, None, unions])
    cuts = [0, *sorted(draw(st.lists(st.integers(0, count), max_size=2))), count]
    return pa.table({"x": pa.chunked_array([array[a:b] for a, b in itertools.pairwise(cuts)])})


def values_of(array):
    """With times as integers. NaN counts as missing, as does a struct of missing fields."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values_of(chunk)]
    if isinstance(kind, pa.BaseExtensionType):
        return values_of(array.storage)
    if pa.types.is_dictionary(kind):
        values = values_of(array.dictionary)
        return [None if code is None else values[code] for code in array.indices.to_pylist()]
    if pa.types.is_run_end_encoded(kind):
        values, ends = values_of(array.values), array.run_ends.to_numpy()
        return [values[ends.searchsorted(array.offset + n, "right")] for n in range(len(array))]
    if pa.types.is_union(kind):
        return [(value.type_code, value.as_py()) for value in array]
    if pa.types.is_struct(kind) and kind.num_fields:
        fields = zip(*[values_of(array.field(n)) for n in range(kind.num_fields)], strict=True)
        return [
            gap_if_all(x) if ok else None for x, ok in zip(fields, is_valid(array), strict=True)
        ]
    if kind.num_fields:
        rows = [values_of(row.values) if row.is_valid else None for row in array]
        return list(map(gap_if_all, rows)) if pa.types.is_fixed_size_list(kind) else rows
    if kind in TIMES:
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
    return [None if value != value else value for value in array.to_pylist()]


def is_valid(array):
    return array.is_valid().to_pylist()


def gap_if_all(values):
    return None if values is None or all(value is None for value in values) else values


def saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@settings(max_examples=400)
@given(tables(), st.data())
def test_any_type_there_and_back(table, data):
    expected = values_of(table["x"])
    rows = data.draw(st.lists(st.sampled_from(range(len(table))))) if len(table) else []
    tree, view = tt.from_table(table), tt.from_table(table, copy=False)
    again = tt.to_table(tree, schema=table.schema)
    again.validate()
    assert again.schema == table.schema and values_of(again["x"]) == expected
    for source in tree, view, saved(view):
        taken = tt.index(source, rows)
        assert values_of(tt.to_table(taken, schema=table.schema)["x"]) == [
            expected[n] for n in rows
        ]
        assert repr(taken) == repr(tt.index(tree, rows))


WITHOUT_PANDAS = """
import sys, tempfile

class NoPandas:
    def find_spec(self, name, path, target=None):
        if name == "pandas":
            raise ModuleNotFoundError(name)

import numpy as np, treetorch as tt
sys.meta_path.insert(0, NoPandas())
import pyarrow as pa, pyarrow.parquet as pq

times = pa.array([1, 1000, None], pa.timestamp("ns", "UTC"))
names = pa.array(list("aba")).dictionary_encode()
table = pa.table({"time": times, "ids": [[1], [], None], "name": names, "x": [0.5, 1, 2]})
with tempfile.TemporaryDirectory() as folder:
    pq.write_table(table, f"{folder}/0.parquet")
    for data in tt.from_table(table), tt.from_table(table, copy=False), tt.data.Parquet(folder):
        print(tt.to_table(tt.index(data, slice(None)), schema=table.schema).equals(table))
print(tt.to_table(tt.Column([3, np.float16(1.5)]))["value"].type, "pandas" in sys.modules)
"""


@pytest.mark.slow
def test_it_needs_no_pandas():
    assert run_python("-c", WITHOUT_PANDAS).split() == ["True", "True", "True", "double", "False"]
