"""Each kernel equals its plain form, runs on what is plain, and declines the rest."""

import contextlib
import math

import numpy as np
import pytest
import torch
from helpers import needs_kernels, seeded
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.overrides import BaseTorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode
from twins import always_ran, assert_identical, outcome_of, ran, watching

import treetorch as tt
from treetorch._arrays import kernels
from treetorch._arrays.matrix import fill_matrix

pytestmark = [needs_kernels, pytest.mark.usefixtures("each_way_to_read_a_tensor")]
thorough = settings(max_examples=200)

SHARED = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905
SHARED += ["complex64", "complex128"]
SORTS = [("numpy", name) for name in SHARED]
SORTS += [("torch", name) for name in (*SHARED, "bfloat16", "float8_e4m3fn", "float8_e5m2")]

sorts = st.sampled_from(SORTS)
rows_of = st.lists(st.sampled_from([0, 1, 1, 2, 3, 5, 17]), max_size=3).map(tuple)


@st.composite
def arrays(draw, sort, shape, steps=(1, 1, 2, 3, -1, 0)):
    """Random bytes. The rows are contiguous, but start anywhere and lie any step apart."""
    library, name = sort
    step = draw(st.sampled_from([s for s in steps if s >= 0 or library == "numpy"]))
    count, skip = shape[0] if shape else 1, draw(st.integers(0, 2))
    whole = (skip + max(count * abs(step), 1), *shape[1:])
    dtype = getattr(torch, name)
    size, generator = math.prod(whole) * dtype.itemsize, seeded(draw(st.integers(0, 99)))
    noise = torch.randint(2 if name == "bool" else 256, (size + 16,), generator=generator)
    if "float" in name or "complex" in name:
        noise %= 64  # no NaN, whose bits a copy need not keep
    base = noise.to(torch.uint8).view(dtype)[: math.prod(whole)].view(whole)[skip:]
    base = base.numpy() if library == "numpy" else base
    if not shape:
        return base[0, ...]
    if step:
        return base[::step][:count]
    return (np.broadcast_to if library == "numpy" else torch.broadcast_to)(base[:1], shape)


@st.composite
def tables(draw, steps=(1, 1, 2, 3, -1, 0)):
    count = draw(st.integers(1, 40))
    leaves = range(draw(st.integers(1, 3)))
    return count, [draw(arrays(draw(sorts), (count, *draw(rows_of)), steps)) for _ in leaves]


def positions(count, unique=False):
    entries = st.integers(0, count - 1) if unique else st.integers(-count, count - 1)
    forms = [list, np.array, torch.tensor, lambda x: torch.tensor(x).repeat_interleave(2)[::2]]
    lists = st.lists(entries, min_size=1, max_size=70, unique=unique)
    return st.builds(lambda form, x: form(x), st.sampled_from(forms), lists)


@pytest.mark.parametrize("count", [3, 60])
def test_rows_of_every_short_length(count):
    rows = torch.randint(50, (count,))
    leaves = [torch.randint(256, (50, size), dtype=torch.uint8) for size in range(1, 140)]
    assert always_ran("gather", lambda: tt.index(leaves, rows))


@thorough
@given(st.data(), tables())
def test_index(data, table):
    count, leaves = table
    empty = st.just(torch.empty(0, dtype=torch.int64))
    basic = st.integers(-count, count - 1) | st.slices(count).filter(lambda s: (s.step or 1) > 0)
    idx = data.draw(positions(count) | empty | basic)
    assert always_ran("gather", lambda: tt.index(leaves, idx))


@thorough
@given(tables(), st.integers(1, 50), st.booleans(), st.booleans())
def test_an_epoch(table, batch_size, shuffle, copy):
    def epoch():
        order = {"shuffle": True, "generator": seeded()} if shuffle else {"copy": copy}
        return list(tt.iter_batches(table[1], batch_size, **order))

    assert always_ran("gather", epoch)


@thorough
def assert_joins(arrays, verb, way):
    """Without both shortcuts, more than a few tensors are left to torch."""
    pays = way == "both" or len(arrays) <= 4 or not isinstance(arrays[0], torch.Tensor)
    assert ran("join", lambda: verb(arrays)) == [pays]


@given(st.data(), sorts, rows_of, st.lists(st.integers(0, 5), min_size=1, max_size=9))
def test_cat(each_way_to_read_a_tensor, data, sort, row, counts):
    pieces = [data.draw(arrays(sort, (count, *row))) for count in counts]
    assert_joins(pieces, tt.cat, each_way_to_read_a_tensor)


@thorough
@given(st.data(), sorts, rows_of, st.integers(1, 9), st.sampled_from([tt.stack, tt.collate]))
def test_stack_and_collate(each_way_to_read_a_tensor, data, sort, shape, count, verb):
    samples = [data.draw(arrays(sort, shape)) for _ in range(count)]
    assert_joins(samples, verb, each_way_to_read_a_tensor)


@pytest.mark.parametrize("alias", [np.longlong, np.ulonglong, np.intc])
def test_other_names_of_a_numpy_dtype(alias):
    assert always_ran("join", lambda: tt.collate([(np.ones(2, alias), alias(3))] * 2))


def test_collate_of_tensors_among_numpy_arrays():
    samples = [np.arange(3), torch.arange(3) + 3]
    assert always_ran("join", lambda: tt.collate(samples))
    assert always_ran("join", lambda: tt.collate(samples[::-1]))
    assert ran("join", lambda: tt.cat(samples)) == [False]


int64s = st.integers(-(2**63), 2**63 - 1)
python_numbers = [st.booleans(), int64s, st.floats(allow_nan=False)]
# Among floats, any other integer is an error.
exact_in_a_float = int64s.map(lambda n: int(float(n))).filter(lambda n: n < 2**63)
numbers = st.sampled_from(
    [
        *python_numbers,
        st.booleans() | exact_in_a_float | st.floats(allow_nan=False),
        st.one_of(python_numbers[:2]),
        exact_in_a_float.map(np.int64)
        | st.floats(allow_nan=False).map(np.float64)
        | exact_in_a_float,
        int64s.map(np.int64) | int64s,
        *(st.integers(0, 100).map(np.dtype(name).type) for name in SHARED),
    ]
)


@thorough
@given(numbers.flatmap(lambda number: st.lists(number, min_size=1, max_size=20)))
def test_numbers(values):
    assert always_ran("join", lambda: tt.collate(values))


paddings = st.fixed_dictionaries(
    {
        "pad": st.sampled_from([0, 1, {(): 1}]),
        "pad_side": st.sampled_from(["left", "right"]),
        "pad_to_multiple_of": st.sampled_from([None, 4]),
        "return_lengths": st.just(True),
    }
)


@thorough
@given(st.data(), sorts, rows_of, st.lists(st.integers(0, 6), min_size=1, max_size=6), paddings)
def test_padding_arrays(data, sort, row, lengths, options):
    samples = [data.draw(arrays(sort, (length, *row))) for length in lengths]
    assert always_ran("pad", lambda: tt.collate(samples, **options))


@thorough
@given(st.data(), numbers, st.lists(st.integers(1, 3), max_size=2), paddings)
def test_padding_lists(data, entry, widths, options):
    for width in widths:
        lists = st.lists(entry, min_size=width, max_size=width)
        entry = lists | lists.map(tuple)
    samples = data.draw(st.lists(st.lists(entry, max_size=4), min_size=1, max_size=5).filter(any))
    assert always_ran("pad", lambda: tt.collate(samples, **options))


@st.composite
def shards(draw, is_ragged):
    sort, row, parts = draw(sorts), draw(rows_of), []
    for count in draw(st.lists(st.integers(0, 6), min_size=1, max_size=5).filter(any)):
        if is_ragged:
            offsets = np.cumsum(
                [0, *draw(st.lists(st.integers(0, 4), min_size=count, max_size=count))]
            )
            parts.append(tt.Ragged(draw(arrays(sort, (offsets[-1], *row))), offsets))
        else:
            parts.append(draw(arrays(sort, (count, *row))))
    return parts


@thorough
@given(st.data(), st.booleans(), st.integers(1, 20))
def test_rows_of_shards(data, is_ragged, batch_size):
    pooled = tt.data.Shards(data.draw(shards(is_ragged)))
    kernel, idx = "segments" if is_ragged else "gather", data.draw(positions(len(pooled)))
    assert always_ran(kernel, lambda: tt.index(pooled, idx))
    assert always_ran(kernel, lambda: list(tt.iter_batches(pooled, batch_size)))
    assert always_ran(
        kernel, lambda: list(tt.BatchLoader(pooled, batch_size, shuffle=True, seed=0))
    )


def test_a_thousand_shards():
    pooled = tt.data.Shards(torch.arange(3000).split(3))
    assert always_ran("gather", lambda: list(tt.BatchLoader(pooled, 999, shuffle=True, seed=0)))


pads = st.builds(tt.Pad, st.sampled_from([0, 1]), side=st.sampled_from(["left", "right"]))
pads |= st.sampled_from([1, tt.Pad(1, multiple_of=3), tt.Pad(1, side="left", length=5)])


@thorough
@given(st.data(), shards(is_ragged=True), st.none() | pads, st.booleans())
def test_ragged_rows(data, parts, pad, is_pooled):
    rows = tt.data.Shards(parts) if is_pooled else max(parts, key=len)
    idx = data.draw(positions(len(rows)))
    assert always_ran("segments", lambda: list(tt.iter_batches(rows, 7, indices=idx, pad=pad)))


@pytest.mark.parametrize("make", [torch.arange, np.arange])
def test_long_ragged_rows(make):
    ragged = tt.Ragged(make(3000), [0, 1000, 1000, 3000])
    assert always_ran("segments", lambda: ragged[[2, 1, 0]])


def assigned(leaves, idx, values):
    """Each call starts from the same targets, and puts them back."""
    before = [x.copy() if isinstance(x, np.ndarray) else x.detach().clone() for x in leaves]

    def call():
        error = outcome_of(lambda: tt.assign_(leaves, idx, values) and None)
        after = [x.copy() if isinstance(x, np.ndarray) else x.detach().clone() for x in leaves]
        for leaf, saved in zip(leaves, before, strict=True):
            (leaf if isinstance(leaf, np.ndarray) else leaf.data)[...] = saved
        return error, after

    return call


@thorough
@given(st.data(), tables(steps=(1, 2, -1)))
def test_assign(data, table):
    count, leaves = table
    slices = st.slices(count).filter(lambda s: (s.step or 1) > 0 and range(count)[s])
    idx = data.draw(st.integers(-count, count - 1) | slices | positions(count, unique=True))
    values = []
    for leaf, selected in zip(leaves, tt.index(leaves, idx), strict=True):
        name = str(leaf.dtype).removeprefix("torch.")
        library = data.draw(st.sampled_from([lib for lib, own in SORTS if own == name]))
        shape = tuple(selected.shape)[data.draw(st.integers(0, 2)) :]
        values.append(data.draw(arrays((library, name), shape)))
    assert always_ran("write", assigned(leaves, idx, values))


EDGES = [True, 0, -1, 1, 127, 128, -128, -129, 255, 256, 2**15, 2**16, 2**31 - 1, 2**31, 2**32]
EDGES += [-(2**31) - 1, 2**24 + 1, 2**53 + 2**29 + 1, 2**63 - 1, -(2**63), 2**63, 2**70]
EDGES += [0.1, 3.4028235e38, 3.5e38, -1e39, math.inf, 1e-50, np.float32(0.1), np.int32(-7), 1j]
EDGES += [np.uint8(200), np.array([0.1, 1e39]), np.array([1, 300]), torch.tensor([True, False])]


def is_cast_by_the_kernel(value, name):
    """It takes a value of the same dtype, and casts the common ones to integers and wide floats."""
    array = np.asarray(value)
    if array.dtype.name == name and not isinstance(value, complex) and type(value) is not int:
        return True
    if array.dtype.name not in ("bool", "uint8", "int32", "int64", "float32", "float64"):
        return False
    numbers = array.ravel().tolist()
    if "int" in name:
        limits = np.iinfo(name)
        return array.dtype.kind != "f" and all(limits.min <= n <= limits.max for n in numbers)
    if name not in ("float32", "float64"):
        return False
    casts = torch.tensor(numbers, dtype=torch.float64).to(getattr(torch, name)).tolist()
    if array.dtype.kind == "f":
        return list(map(math.isinf, casts)) == list(map(math.isinf, numbers))
    return casts == numbers


@pytest.mark.parametrize(("library", "name"), SORTS)
def test_assign_casts_what_fits_and_nothing_else(library, name):
    target = torch.zeros(3, 2, dtype=getattr(torch, name))
    leaves = [torch.zeros(3), target.numpy() if library == "numpy" else target]
    assert always_ran("write", assigned(leaves, 1, [5, torch.ones(2).to(target.dtype)]))
    for value in EDGES:
        was_cast = always_ran("write", assigned(leaves, 1, [5, value]))
        assert was_cast == is_cast_by_the_kernel(value, name), value


@pytest.mark.parametrize("width", [1, 100, 50_000])
@pytest.mark.parametrize("as_numpy", [False, True])
def test_assign_reads_every_value_before_it_writes(width, as_numpy):
    a, b = (torch.arange(3.0 * width).view(3, width) + start for start in (0, 0.5))
    a, b = (a.numpy(), b.numpy()) if as_numpy else (a, b)
    assert always_ran("write", assigned([a, b], slice(1, 3), [b[:2], a[:2]]))
    assert always_ran("write", assigned([a, b], slice(1, 3), [b[:2] + 1, a[:2] + 1]))
    assert always_ran("write", assigned([a, b], [2, 0], [b[:2] + 1, a[:2] + 1]))


def test_assign_with_a_column_and_a_constant():
    tree = {"x": torch.zeros(2), "name": ["a", "b"], "unit": "m"}
    with watching() as outcomes:
        tt.assign_(tree, 1, {"x": 3, "name": "c", "unit": "m"})
    assert outcomes["write"][-1]
    assert_identical(tree, {"x": torch.tensor([0.0, 3]), "name": ["a", "c"], "unit": "m"})


def test_backward_notices_a_write():
    buffer, weight = torch.ones(2), torch.ones(2, requires_grad=True)
    loss = (buffer * weight).sum()
    with watching() as outcomes:
        tt.assign_(buffer, 0, 5.0)
    assert outcomes["write"] == [True]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_tensors_are_written_in_inference_mode_alone():
    with torch.inference_mode():
        buffer = torch.zeros(2)
        assert always_ran("write", assigned([buffer], 0, [1.0]))
        assert tt.cat([buffer, buffer]).is_inference()
    assert ran("write", lambda: tt.assign_(buffer, 0, 1.0)) == [False]
    assert always_ran("join", lambda: tt.cat([buffer, buffer]))
    assert not tt.cat([buffer, buffer]).is_inference()


def test_memory_maps_are_plain(tmp_path):
    mapped = np.memmap(tmp_path / "rows", np.int32, "w+", shape=(4, 3))
    mapped[:] = np.arange(12).reshape(4, 3)
    assert always_ran("gather", lambda: tt.index(mapped, [2, 0]))
    assert always_ran("gather", lambda: list(tt.iter_batches(mapped, 3)))
    assert always_ran("join", lambda: tt.collate(list(mapped)))
    assert always_ran("join", lambda: tt.cat([mapped, mapped]))


class Marked(torch.Tensor):
    pass


def grid(dtype=torch.float32):
    return (torch.arange(12) + 1).view(4, 3).to(dtype)


NOT_PLAIN = {
    "requires grad": lambda: grid().requires_grad_() * 1,
    "parameter": lambda: torch.nn.Parameter(grid(), requires_grad=False),
    "subclass": lambda: grid().as_subclass(Marked),
    "conjugated": lambda: (grid() * 1j).conj(),
    "negated": lambda: (grid() * 1j).conj().imag.as_strided((4, 3), (3, 1)),
    "negated integers": lambda: torch._neg_view(grid(torch.int64)),
    "lazy zeros": lambda: torch._efficientzerotensor(5, 3)[1:],
    "meta": lambda: grid().to("meta"),
    "transposed": lambda: grid().T.contiguous().T,
    "transposed NumPy": lambda: np.asfortranarray(grid().numpy()),
    "byte-swapped": lambda: grid().numpy().astype(">f4"),
    "masked": lambda: np.ma.masked_array(grid().numpy()),
    "nine dimensions": lambda: grid().view(4, 3, *[1] * 7),
    "dates": lambda: grid(torch.int64).numpy().astype("M8[D]"),
}


@pytest.mark.parametrize("name", NOT_PLAIN)
def test_what_is_not_plain_is_declined(name):
    odd = NOT_PLAIN[name]
    is_torch = isinstance(odd(), torch.Tensor)
    plain = torch.ones(odd().shape, dtype=odd().dtype) if is_torch else grid().numpy()
    assert ran("gather", lambda: tt.index([odd(), grid()], [2, 0])) == [False, True]
    assert not any(ran("gather", lambda: list(tt.iter_batches(odd(), 3))))
    for pieces in ([odd(), plain], [plain, odd()], [odd()]):
        for verb in (tt.cat, tt.stack, tt.collate):
            assert not any(ran("join", lambda: verb(pieces)))  # noqa: B023
        assert not any(ran("pad", lambda: tt.collate([*pieces, plain[:2]], pad=0)))  # noqa: B023
    assert not any(ran("gather", lambda: tt.index(tt.data.Shards([plain, odd()]), [7, 0])))
    for pad in (None, 0):
        rows = lambda: tt.data.Shards(tt.Ragged(x, [0, 1, 4]) for x in (plain, odd()))  # noqa: E731
        # The plain form then goes shard by shard, and the kernel may take the one that is plain.
        assert not any(ran("segments", lambda: list(tt.iter_batches(rows(), 4, pad=pad)))[:1])  # noqa: B023
        assert not any(ran("segments", lambda: tt.Ragged(odd(), [0, 1, 4])[[1, 0]]))
    if name not in ("meta", "lazy zeros"):  # torch itself cannot write these
        assert ran("write", lambda: tt.assign_(odd(), slice(4), plain)) == [False]
        assert ran("write", lambda: tt.assign_(plain * 0, slice(4), odd())) == [False]


def test_a_tensor_that_escaped_from_a_transform_is_declined():
    escaped = []
    torch.vmap(lambda x: escaped.append(x) or x)(grid())
    assert list(kernels.gather(escaped, [0])[1]) == [0]


def test_sparse_and_sub_byte_tensors_are_declined():
    assert ran("gather", lambda: list(tt.iter_batches(grid().to_sparse(), 4))) == [False]
    bytes_, nibbles = grid(torch.uint8), grid(torch.uint8).view(torch.uint4)
    with watching() as outcomes:
        outcome_of(lambda: tt.cat([bytes_, nibbles]))
    assert outcomes["join"] == [False]


class Index(int):
    pass


@pytest.mark.parametrize(
    "values",
    [
        [1, 2**63],
        [0.5, 2**70],
        [0.5, 2**53 + 1],
        [0.5, 2**63 - 1],
        [1, Index(2)],
        [np.float32(1), 2.0],
        [1, "a"],
        [1j, 2],
        [1, None],
    ],
    ids=str,
)
def test_numbers_that_are_not_plain_are_declined(values):
    assert not ran("join", lambda: tt.collate(values))[0]
    assert not any(ran("pad", lambda: tt.collate([values, []], pad=0)))


@pytest.mark.parametrize(
    "samples",
    [
        [[[1, 2]], [[3]]],
        [[[1]], [[1], 2]],
        [[1], [[2]]],
        [[], []],
        [[1], (2,)],
        [[1], np.ones(2)],
        [[[]]],
    ],
    ids=str,
)
def test_lists_that_are_not_nested_alike_are_declined(samples):
    assert not any(ran("pad", lambda: tt.collate(samples, pad=0)))


def inside(context):
    def run(call):
        with context():
            call()

    return run


INTERCEPTIONS = {
    "function mode": inside(BaseTorchFunctionMode),
    "default device": inside(lambda: torch.device("cpu")),
    "dispatch mode": inside(lambda: FlopCounterMode(display=False)),
    "forward AD": inside(forward_ad.dual_level),
    "vmap": lambda call: torch.vmap(lambda x: call() or x)(torch.ones(1)),
    "jit.trace": lambda call: torch.jit.trace(lambda x: call() or x, grid(), check_trace=False),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", INTERCEPTIONS)
def test_no_kernel_runs_where_torch_must_see_the_calls(name):
    x, ragged = grid(), tt.Ragged(grid(), [0, 1, 4])

    def every_kernel():
        tt.index(x, 1), tt.cat([x, x]), tt.collate([x, x[:1]], pad=0), tt.assign_(x, 0, x[1])
        ragged[[1]]
        assert tt.index(packs, [0]).segments.shape == (1, 4)

    packs = tt.data.Packs(ragged, 4)
    with watching() as outcomes:
        INTERCEPTIONS[name](every_kernel)
    for kernel in "shuffle", "runs", "advise", "matrix":  # they read no tensor
        del outcomes[kernel]
    assert all(found and not any(found) for found in outcomes.values())


@given(st.lists(st.none() | st.text() | st.integers() | st.floats(), min_size=1), st.data())
def test_the_entries_of_a_column(entries, data):
    rows = torch.tensor(data.draw(st.lists(st.integers(-len(entries), len(entries) - 1)))).long()
    tree = [torch.zeros(len(entries)), tt.Column(entries)]
    assert always_ran("gather", lambda: tt.index(tree, rows))


@pytest.mark.parametrize("column", [tt.Column(["a", [1]]), tt.Column("abc"), ["a", "b"]], ids=repr)
def test_entries_that_need_a_copy_or_a_check_are_declined(column):
    tree = [torch.zeros(2), column]
    assert ran("gather", lambda: tt.index(tree, torch.tensor([0, 1]))) == [True, False]


@given(st.sampled_from(["i4", "f8"]), st.integers(0, 1100), st.integers(1, 13))
def test_columns_side_by_side(dtype, rows, width):
    def filled():
        matrix = np.zeros((rows + 1, width), dtype)
        fill_matrix(matrix, [[np.arange(rows + 1, dtype=dtype) * n] for n in range(width)])
        return matrix

    assert always_ran("matrix", filled)


def test_a_column_with_steps_is_declined():
    matrix = np.zeros((2, 1))
    assert ran("matrix", lambda: fill_matrix(matrix, [[np.arange(4.0)[::2]]]) or matrix) == [False]


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("count", "is_compiled"), [(1, True), (2, False)])
def test_long_copies_are_left_to_the_threads_of_torch(count, is_compiled):
    x = torch.rand(3, 150_000)
    with threads(count):
        assert ran("gather", lambda: tt.index(x, torch.tensor([2, 0]))) == [is_compiled]
        assert ran("join", lambda: tt.stack([x[0], x[1]])) == [is_compiled]
        for side in ("left", "right"):
            options = {"pad": 7, "pad_side": side, "return_lengths": True}
            assert ran("pad", lambda: tt.collate([x[0], x[1, :9]], **options)) == [is_compiled]  # noqa: B023
