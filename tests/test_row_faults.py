"""Inputs for which a row verb could silently give other rows, or other values."""

import copy
import functools
import io
import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import assert_equal, batches_of, tree_error
from leaves import Labelled, labelled
from torch.utils.data import DataLoader, Subset, default_collate

import treetorch as tt

R, T = tt.Ragged.from_rows, torch.tensor


@pytest.mark.parametrize("make", [lambda: tt.Column([None] * 3), lambda: np.empty(3, object)])
def test_entries_are_copied_in(make):
    buffer, boxes, tags = {"boxes": make(), "tags": make()}, torch.zeros(2), []
    for step in range(3):
        tags.append(step)
        tt.assign_(buffer, step, {"boxes": boxes.fill_(step), "tags": {"seen": tags}})
    assert [row.tolist() for row in buffer["boxes"]] == [[0, 0], [1, 1], [2, 2]]
    assert [row["seen"] for row in buffer["tags"]] == [[0], [0, 1], [0, 1, 2]]


def test_an_array_as_one_entry_of_an_object_array():
    entries = np.empty(2, object)
    for idx in (0, (1, ...)):
        tt.assign_(entries, idx, np.arange(2))
    assert [entry.tolist() for entry in entries] == [[0, 1], [0, 1]]


def test_an_entry_that_cannot_be_copied_is_treated_alike_beside_any_leaf():
    endless = [torch.ones(1)]
    endless.append(endless)
    column = tt.Column([endless])
    for beside in (torch.ones(1), R([[1]]), np.array(["a"])):
        for data in ([beside, column], [column, beside], tt.data.Shards([[beside, column]])):
            assert any(x[0] is endless for x in tt.index(data, [0]) if type(x) is tt.Column)
            tree_error(lambda: next(tt.iter_batches(data, 1)), "cycle")  # noqa: B023


def test_a_plain_list_does_not_become_a_node():
    buffer = {"x": torch.zeros(2), "boxes": [None, None]}
    values = {"x": 1, "boxes": torch.ones(3)}
    tree_error(lambda: tt.assign_(buffer, 0, values), "tt.Column", path=("boxes",))
    assert buffer["boxes"] == [None, None] and not buffer["x"].any()


def test_the_values_of_a_ragged_are_not_broadcast_across_its_rows():
    target = R([torch.zeros(1, 2)] * 2)
    tree_error(lambda: tt.assign_(target, slice(None), R([[1.0], [3.0]])), "as many dimensions")
    tt.assign_(target, slice(None), R([[[1.0]], [[3.0]]]))
    assert target.values.tolist() == [[1, 1], [3, 3]]


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, lambda x: x])
@pytest.mark.parametrize("b", [np.zeros, torch.zeros])
def test_a_value_that_lies_in_a_strided_target(convert, b):
    a = convert(torch.arange(32.0).view(8, 4)[:, 0])
    tree = tt.assign_({"a": a, "b": b(8)}, torch.arange(8) > 5, {"a": -1.0, "b": a[6:]})
    assert tree["b"][6:].tolist() == [24, 28] and a[6:].tolist() == [-1, -1]


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("idx", [T([True, False]), 0, [0], (0, ...)], ids=str)
def test_writing_float8_and_sparse_values(dtype, idx):
    tree = [torch.ones(2, 2), torch.ones(2, 2).to(dtype)]
    for value in (0, 2.0, T([3.0, 3]).to_sparse(), T([4.0, 4]).to(dtype)):
        tt.assign_(tree, idx, [value, value])
        number = torch.as_tensor(value).to_dense().float().max().item()
        assert [leaf.float().tolist() for leaf in tree] == [[[number] * 2, [1, 1]]] * 2
    tree_error(lambda: tt.assign_(tree, idx, [0, 1e6]), "range", path=(1,))
    assert tree[0][0].tolist() == [4, 4]


def test_a_value_that_torch_could_not_read_where_it_lies():
    unaligned = np.frombuffer(bytearray(2048), "c16", 65, 8)
    unaligned = (
        unaligned[:64] if unaligned.ctypes.data % 16 else unaligned.view("u1")[8:-8].view("c16")
    )
    unaligned[:] = 1j
    target = torch.zeros(64, dtype=torch.complex128)
    assert tt.assign_(target, torch.ones(64, dtype=torch.bool), unaligned).eq(1j).all()
    assert tt.from_numpy(unaligned).data_ptr() % 16 == 0


def rollout(steps, environments):
    buffer = tt.allocate({"x": 0, "task": ""}, (steps, environments))
    for step in range(steps):
        row = [10 * step + n for n in range(environments)]
        tt.assign_(buffer, step, {"x": T(row), "task": list(map(str, row))})
    return buffer


def is_in_step(tree):
    return np.array(tree["task"], int).tolist() == tree["x"].tolist()


PARTS = [
    1,
    -1,
    slice(None),
    slice(1, None),
    T([1, 0]),
    T([[0], [1]]),
    T([False, True]),
    [0],
    None,
    ...,
]


def test_a_column_of_columns_follows_any_index_or_refuses_it():
    buffer, followed = rollout(2, 2), 0
    masks = [T([[True, False], [True, True]]), T(True)]
    for idx in (*itertools.product(PARTS, PARTS[:-1]), (0, ...), *PARTS, *masks):
        try:
            taken = tt.index(buffer, idx)
        except tt.TreeError as error:
            assert any(
                p is None or p is ... or p is masks[1]
                for p in (idx if type(idx) is tuple else [idx])
            ), error
        else:
            assert is_in_step(taken), idx
            followed += 1
    assert followed >= 70 and tt.index(rollout(3, 2), (2, 1))["task"] == "21"


def test_a_flat_column_refuses_rows_that_are_broadcast():
    tree = {"x": torch.arange(4).view(2, 2), "name": ["a", "b"]}
    tree_error(lambda: tt.index(tree, (T([False, True]), [0, 1])), "column", path=("name",))
    assert tt.index(tree, (T([False, True]), [0]))["name"] == ["b"]


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (2, 4)])
def test_a_column_of_columns_along_its_second_dimension(shape):
    buffer = rollout(*shape)
    batches = [*tt.iter_batches(buffer, 1, dim=1), *tt.iter_batches(buffer, 2, dim=1, shuffle=True)]
    parts = tt.split(buffer, 1, dim=1)
    assert all(map(is_in_step, (*batches, *parts, tt.cat(parts[::-1], dim=1))))
    assert tt.cat([buffer, buffer], dim=1)["task"][0] == buffer["task"][0] * 2
    tree_error(lambda: tt.split(buffer, 1, dim=-1), "from the front", path=("task",))


SAMPLES = [{"a": [5, 6], "b": [1]}, {"a": [7], "b": [2, 3, 4]}]


def as_lists(samples):
    return tt.tree.map(torch.Tensor.tolist, samples)


@pytest.mark.parametrize(
    "options",
    [
        {"pad": tt.Pad(0, side="left")},
        {"pad": 0, "pad_side": "left"},
        {"pad": {"a": tt.Pad(0, side="left"), "b": 0}},
        {"pad": {"a": tt.Pad(0, side="right"), "b": tt.Pad(0)}, "pad_side": "left"},
    ],
    ids=str,
)
def test_uncollate_takes_the_padding_off_the_side_that_it_is_on(options):
    collate = functools.partial(tt.collate, return_lengths=True, **options)
    pair = collate(SAMPLES)
    file = io.BytesIO()
    torch.save(pair, file)
    loader = DataLoader(
        SAMPLES, 2, collate_fn=collate, num_workers=1, multiprocessing_context="fork"
    )
    for batch, lengths in (
        pair,
        *batches_of(loader),
        torch.load(io.BytesIO(file.getvalue())),
        copy.deepcopy(pair),
        tt.detach(tt.to(pair, "cpu", copy=True)),
        tt.to(pair, torch.int32),
        tt.cat(tt.split(pair, 1)),
        tt.index(pair, [0, 1]),
    ):
        assert as_lists(tt.uncollate(batch, lengths=lengths)) == SAMPLES
    assert f"{pair[1]['a'][0]:d}" == "2"
    plain = tt.tree.map(lambda x: x + 0, pair[1])
    assert all(type(x) is torch.Tensor for x in plain.values())
    assert as_lists(tt.uncollate(pair[0], lengths=plain, **options)) == SAMPLES


def test_the_side_and_the_multiple_of_the_call_hold_unless_a_pad_has_its_own():
    pad = {"a": tt.Pad(0), "b": tt.Pad(0, side="right", length=3)}
    batch = tt.collate(SAMPLES, pad=pad, pad_side="left", pad_to_multiple_of=4)
    assert as_lists(batch) == {"a": [[0, 0, 5, 6], [0, 0, 0, 7]], "b": [[1, 0, 0], [2, 3, 4]]}


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_lists_of_different_length_in_a_list(order):
    rows, padded = [[[1, 2], [3]], [[5], [6]]], T([[[1, 2], [3, 0]], [[5, 0], [6, 0]]])
    rows, pad = [rows[n] for n in order], tt.Pad(0, dim=1)
    assert_equal(tt.collate([{"ids": row} for row in rows], pad=pad)["ids"], padded[order])
    for group_by in (None, ()):
        [batch] = tt.BatchLoader(tt.Column(rows), 2, pad=pad, group_by=group_by)
        assert_equal(batch, padded[order] if group_by is None else padded)
    both = tt.Pad(0, dim=(0, 1), side="left")
    expected = [[[1, 2], [0, 3]], [[0, 0], [0, 4]]]
    assert tt.collate([[[1, 2], [3]], [[4]]], pad=both).tolist() == expected
    tree_error(lambda: tt.collate([[[[1], [2, 3]]]], pad=pad), "Add it to dim")


@pytest.mark.parametrize("hold", [tt.Column, R])
def test_a_bare_fill_that_is_never_written_need_not_fit(hold):
    rows = [torch.ones(2, dtype=torch.uint8)] * 2
    assert_equal(next(tt.iter_batches(hold(rows), 2, pad=-1)), tt.collate(rows, pad=-1))
    uneven = hold([*rows, rows[0][:1]])
    tree_error(lambda: tt.iter_batches(uneven, 2, pad=-1), "does not fit")
    tree_error(lambda: tt.iter_batches({"x": hold(rows)}, 2, pad={"x": -1}), "does not fit")


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([[1, 2], [3], [0.5], []], torch.float64),
        ([[[1], [2]], [[3]], [[0.5]], []], torch.float64),
        ([[True], [False, True], [2], [3]], torch.int64),
        ([T([1, 2]), T([3]), T([0.5]), T([])], torch.float32),
    ],
    ids=str,
)
def test_a_padded_column_has_one_dtype(rows, dtype):
    assert {batch.dtype for batch in tt.iter_batches(tt.Column(rows), 1, pad=0)} == {dtype}
    assert {batch.dtype for batch in tt.iter_batches(tt.Column(rows), 2, pad=0)} == {dtype}


def test_an_array_as_the_whole_batch():
    for array in (np.arange(6).reshape(3, 2), np.arange(3.0)):
        assert_equal(tt.collate(array), default_collate(array))
        assert_equal(tt.collate(T(array)), T(array))


@pytest.mark.parametrize("options", [{}, {"pad": 0}], ids=str)
def test_an_empty_batch_of_a_dataset(options):
    dataset = tt.data.TreeDataset({"x": torch.ones(2, 3), "y": [0.5, 1], "name": ["a", "b"]})
    collate = functools.partial(tt.collate, **options)
    [batch] = DataLoader(dataset, batch_sampler=[[]], collate_fn=collate)
    assert batch.pop("name") == []
    assert_equal(batch, {"x": torch.ones(0, 3), "y": torch.ones(0).double()})
    assert collate(tt.data.TreeDataset(torch.ones(2, 3)).__getitems__([])).shape == (0, 3)


def test_jagged_tensors_that_share_their_offsets_go_on_doing_so():
    a = R([[1.0], [2.0, 3.0], [4.0]]).to_nested()
    tree, shards = {"a": a, "b": a * 2}, tt.data.Shards([{"a": a, "b": a * 2}] * 2)
    dataset = tt.data.TreeDataset(tree)
    for batch in (
        *(tt.index(data, idx) for data in (tree, shards) for idx in ([1, 0], slice(1, 3))),
        *tt.split(tree, 2),
        tt.cat([tree, tree]),
        tt.distributed.all_gather(tree),
        *tt.iter_batches(tree, 2, copy=False),
        *tt.BatchLoader(shards, 2, shuffle=True, device="cpu"),
        *tt.rebatch([tree, tree], 2),
        *DataLoader(dataset, 2, collate_fn=tt.collate),
        *DataLoader(dataset, 2, collate_fn=functools.partial(tt.collate, ragged=True)),
    ):
        assert_equal((batch["a"] * batch["b"]).values(), batch["a"].values() ** 2 * 2)


def test_a_batch_of_torchvision_keeps_its_classes():
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    flip = pytest.importorskip("torchvision.transforms.v2").RandomHorizontalFlip(1)
    pixels = torch.arange(8).view(2, 1, 2, 2)
    boxes = tv_tensors.BoundingBoxes([[0, 0, 1, 1]] * 2, format="XYXY", canvas_size=(2, 2))
    data = {"image": tv_tensors.Image(pixels), "mask": tv_tensors.Mask(pixels), "box": boxes}
    for batch in (*tt.BatchLoader(data, 2), tt.collate(tt.uncollate(data)), tt.cat([data])):
        flipped = flip(batch)
        assert flipped["mask"].tolist() == flipped["image"].tolist() == pixels.flip(-1).tolist()
        assert flipped["box"].tolist() == [[1, 0, 2, 1]] * 2


@pytest.mark.parametrize(
    "join", [tt.collate, functools.partial(tt.collate, pad=0), tt.cat, tt.stack]
)
def test_the_attributes_of_a_subclass_must_agree(join):
    metres, feet = ({"x": labelled(torch.ones(2), unit=unit)} for unit in ("m", "ft"))
    joined = join([metres, metres])["x"]
    assert (type(joined), joined.unit) == (Labelled, "m")
    tree_error(lambda: join([metres, feet]), "'unit'", "using=", path=("x",))
    assert tt.collate([metres, feet], using={Labelled: len}) == {"x": 2}


def test_a_subclass_that_merges_its_attributes_may():
    class Named(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            if func is torch.stack:
                result.name_of = [x.name_of for x in args[0]]
            return result

    samples = [torch.ones(1).as_subclass(Named) for _ in "ab"]
    samples[0].name_of, samples[1].name_of = "ab"
    assert tt.collate(samples).name_of == ["a", "b"]


def test_rows_of_a_parameter_are_no_parameter():
    weights = torch.nn.Parameter(torch.ones(2, 2))
    assert type(tt.index(weights, [0])) is type(tt.collate([weights])) is torch.Tensor


class Doubling:
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, position):
        return self.inner[position] * 2

    def __getattr__(self, name):
        return getattr(self.inner, name)


def test_a_wrapper_that_passes_on_attributes_is_not_bypassed():
    wrapper = Doubling(tt.data.TreeDataset(torch.arange(3)))
    assert tt.data.TreeDataset.__getitems__(wrapper.inner, [2]) == [2]
    for dataset in (wrapper, Subset(wrapper, range(3))):
        assert next(iter(DataLoader(dataset, 3, collate_fn=tt.collate))).tolist() == [0, 2, 4]


def test_a_leaf_from_a_worker_cannot_grow_into_the_next():
    samples = [{"a": torch.ones(2), "b": torch.ones(2), "c": torch.ones(200)}] * 2
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    [batch] = batches_of(DataLoader(samples, 2, collate_fn=tt.collate, **options))
    with pytest.raises(RuntimeError, match="not resizable"):
        batch["a"].resize_(10, 2).fill_(7)
    assert batch["b"].eq(1).all()


def test_rows_beyond_an_array_without_values():
    for empty, idx in itertools.product(
        (torch.zeros(7, 3, 0), np.zeros((7, 3, 0))), ([7], ([7], 0))
    ):
        assert isinstance(tree_error(lambda: tt.assign_(empty, idx, 0)), IndexError)  # noqa: B023
        assert isinstance(tree_error(lambda: tt.index(empty, idx)), IndexError)  # noqa: B023


@pytest.mark.parametrize(
    "use",
    [
        tt.to_table,
        lambda x: tt.to_table(tt.Column([x])),
        lambda x: tt.Ragged(torch.ones(2), x.long()),
        lambda x: tt.Ragged(np.ones(2), x.long()),
        lambda x: tt.BatchLoader(torch.ones(3), 1, weights=x),
        lambda x: tt.data.BatchSampler(3, 1, lengths=x.long()),
        lambda x: tt.index([np.array(list("abc")), np.ones((3, 2)).T.copy().T], x.long()),
        lambda x: tt.index(np.ones((3, 2)), (x.long(), 0)),
        lambda x: tt.index(tt.data.Shards([np.array(list("abc"))]), x.long()),
        lambda x: tt.assign_(np.ones(3), np.ones(3, bool), x),
        lambda x: tt.assign_(np.empty(3, object), slice(None), x),
    ],
)
@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_a_tensor_that_was_read_can_still_be_resized(use, dtype):
    tensor = torch.arange(3).to(dtype)
    use(tensor)
    assert tensor.untyped_storage().resizable()


def test_new_tensors_are_aligned_as_those_of_torch():
    tables = [tt.from_table(pa.table({"x": np.arange(n), "y": [[1]] * n})) for n in range(1, 9)]
    scalars = tt.collate([np.float16(1), np.float32(2)])
    for leaf in tt.tree.leaves([tt.allocate(0.0, 2**19), scalars, tables]):
        assert leaf.data_ptr() % 64 == 0


def test_errors_that_name_their_cause():
    for make, pad in itertools.product((torch.ones, np.ones), (None, 0)):
        trees = [{"x": make((2, 2)), "y": make(2)}] * 2
        tree_error(lambda: tt.cat(trees, dim=1, pad=pad), "no dimension 1", path=("y",))  # noqa: B023
    jagged = R([[1], [2, 3]]).to_nested()
    tree_error(lambda: tt.split(jagged, 1, dim=1), "differ in dimension 1")
    tree_error(lambda: tt.cat([jagged, jagged], dim=1, pad=0), "jagged")
    one, other = R([[1], [2, 3]]), R([[1, 2], [3]])
    tree_error(lambda: tt.tree.map(torch.add, one, other), "lengths [2, 1] against [1, 2]")


def test_a_sparse_tensor_is_read_as_it_is_at_the_time():
    sparse = torch.sparse_coo_tensor(T([[1, 0, 1]]), T([1.0, 2, 3]), (2,), check_invariants=True)
    batches = tt.iter_batches(sparse, 1)
    assert next(batches).to_dense().tolist() == [2]
    sparse.mul_(2)
    assert next(batches).to_dense().tolist() == [8]
    dense = torch.arange(12.0).view(2, 3, 2)
    for dim, sparse_dims in itertools.product(range(3), (1, 3)):
        batches = tt.iter_batches(dense.to_sparse(sparse_dims), 2, dim=dim, indices=[1, 0, 1])
        assert_equal(next(batches).to_dense(), dense.index_select(dim, T([1, 0])))
