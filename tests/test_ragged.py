"""A `Ragged` has the rows of a list of arrays, in every verb."""

import copy
import dataclasses
import io
import pickle

import numpy as np
import pytest
import torch
from helpers import assert_equal, needs_cuda, needs_tracing, seeded, tree_error
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, default_collate
from transformers import DataCollatorWithFlattening

import treetorch as tt

ROWS = [[1, 2, 3], [], [4], [5, 6]]


@dataclasses.dataclass
class Text:
    ids: object
    label: torch.Tensor


def of_numpy(rows):
    return tt.to_numpy(tt.Ragged.from_rows(rows))


def jagged(rows):
    return tt.Ragged.from_rows(rows).to_nested()


def lists(value):
    if isinstance(value, tt.Ragged):
        assert (value.offsets[0], value.offsets[-1]) == (0, len(value.values))
        assert type(value.offsets) is type(
            value.values[:0].copy() if is_numpy(value) else value.values
        )
    return [row.tolist() for row in (value.unbind() if isinstance(value, torch.Tensor) else value)]


def is_numpy(ragged):
    return isinstance(ragged.values, np.ndarray)


@pytest.fixture(params=[tt.Ragged.from_rows, of_numpy, jagged], ids=["torch", "numpy", "jagged"])
def make(request):
    return request.param


row_lists = st.lists(st.lists(st.integers(-9, 9), max_size=5), min_size=1, max_size=9)


@given(row_lists, st.sampled_from([tt.Ragged.from_rows, of_numpy]))
def test_its_methods(rows, make):
    ragged = make(rows)
    assert (len(ragged), lists(ragged)) == (len(rows), rows)
    assert [ragged[place - len(rows)].tolist() for place in range(len(rows))] == rows
    assert ragged.lengths().tolist() == list(map(len, rows))
    assert ragged.positions().tolist() == [place for row in rows for place in range(len(row))]
    width = max(map(len, rows))
    assert ragged.padded(-1).tolist() == [row + [-1] * (width - len(row)) for row in rows]
    left = tt.Pad(7, side="left", length=6)
    assert ragged.padded(left).tolist() == [[7] * (6 - len(row)) + row for row in rows]
    assert lists(tt.Ragged.from_rows(ragged.to_nested())) == rows


@given(st.data(), row_lists, st.sampled_from([tt.Ragged.from_rows, of_numpy, jagged]))
def test_index_takes_what_a_list_does(data, rows, make):
    count = len(rows)
    idx = data.draw(
        st.slices(count).filter(lambda s: (s.step or 1) > 0)
        | st.lists(st.integers(-count, count - 1), max_size=12)
        | st.lists(st.booleans(), min_size=count, max_size=count).map(torch.tensor)
    )
    tree = Text(make(rows), torch.arange(count))
    taken = tt.index(tree, idx)
    assert type(taken.ids) is type(tree.ids)
    assert tt.num_rows(taken) == len(taken.label)
    if len(taken.label):
        assert lists(taken.ids) == [rows[row] for row in taken.label]


def test_the_values_are_not_copied_and_the_offsets_are_normalised():
    values = torch.arange(9)
    ragged = tt.Ragged(values, np.array([2, 4, 4, 7], np.uint16))
    assert lists(ragged) == [[2, 3], [], [4, 5, 6]]
    assert ragged.values.data_ptr() == values[2:].data_ptr()
    assert ragged.offsets.dtype == torch.int64
    assert len(tt.Ragged(values[:0], [0])) == len(tt.Ragged.from_rows([])) == 0


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([0, 3, 2], ValueError, "row 1 is from 3 to 2"),
        (np.array([0, 3, 2], np.uint64), ValueError, "must not decrease"),
        ([0, 5], ValueError, "outside the 4 values"),
        ([-1, 2], ValueError, "outside"),
        ([0, 2**63], (TypeError, ValueError), "offsets"),
        ([], ValueError, "rows \\+ 1"),
        ([[0, 4]], ValueError, "a vector"),
        (torch.tensor([0.0, 4.0]), TypeError, "integers"),
        ([False, True], TypeError, "integers"),
        (None, ValueError, "a vector"),
    ],
)
def test_bad_offsets(offsets, error, message):
    with pytest.raises(error, match=f"^Ragged: .*{message}"):
        tt.Ragged(torch.arange(4), offsets)


@pytest.mark.parametrize(
    "values", [[1], torch.tensor(1), np.array(["a"]), torch.ones(1).to_sparse()]
)
def test_bad_values(values):
    with pytest.raises(TypeError, match="dense array of numbers"):
        tt.Ragged(values, [0, 1])


def test_from_rows():
    boxes = tt.Ragged.from_rows([[], [[0.5, 1.0]], torch.ones(2, 2).double()])
    assert (boxes.values.shape, boxes.lengths().tolist()) == ((3, 2), [0, 1, 2])
    assert tt.Ragged.from_rows([np.ones(2, np.uint16)]).values.dtype == np.uint16
    assert tt.Ragged.from_rows(iter([(1, 2), (2.5,)])).values.dtype == torch.float64
    for rows in (["ab"], [1], [None], [torch.tensor(1)]):
        tree_error(lambda: tt.Ragged.from_rows(rows), "row 0", "tt.Column")  # noqa: B023
    tree_error(lambda: tt.Ragged.from_rows([torch.ones(1, 2), torch.ones(1, 3)]), "tt.Column")


def test_a_jagged_tensor_with_gaps_between_its_rows():
    gappy = torch.nested.narrow(
        torch.arange(8).view(2, 4), 1, torch.tensor([1, 0]), torch.tensor([2, 1]), torch.jagged
    )
    assert lists(tt.Ragged.from_rows(gappy)) == [[1, 2], [4]]
    assert lists(tt.index(gappy, [1, 0])) == [[4], [1, 2]]


def test_split_cat_and_epochs(make):
    tree = Text(make(ROWS), torch.arange(4))
    epochs = [tt.iter_batches(tree, 3, copy=copy) for copy in (True, False)]
    for pieces in (tt.split(tree, 3), *map(list, epochs), list(tt.BatchLoader(tree, 3))):
        assert [lists(piece.ids) for piece in pieces] == [ROWS[:3], ROWS[3:]]
        joined = tt.cat(pieces)
        assert (type(joined.ids), lists(joined.ids)) == (type(tree.ids), ROWS)
    for batch in tt.iter_batches(tree, 3, shuffle=True, generator=seeded()):
        assert lists(batch.ids) == [ROWS[row] for row in batch.label]


def test_it_gives_a_tree_its_rows(make):
    assert tt.num_rows({"ids": make(ROWS), "weights": [1, 2, 3, 4]}) == 4
    tree_error(lambda: tt.num_rows({"a": torch.ones(3), "b": make(ROWS)}), "4 rows", path=("b",))
    tree_error(lambda: tt.index({"ids": make(ROWS)}, [4]), "out of range", path=("ids",))


def test_only_whole_rows_along_dimension_0():
    tree = {"ids": tt.Ragged.from_rows(ROWS)}
    for call in (
        lambda: tt.index(tree, (slice(None), 0)),
        lambda: tt.index(tree, None),
        lambda: tt.index(tree, torch.zeros(2, 2, dtype=torch.int64)),
        lambda: tt.cat([tree, tree], dim=2),
        lambda: tt.split(tree, 1, dim=1),
        lambda: tt.stack([tree, tree], dim=1),
    ):
        tree_error(call, path=("ids",))


def test_a_jagged_tensor_keeps_its_other_dimensions():
    nested = jagged([torch.ones(2, 3), torch.ones(1, 3)])
    assert tt.cat([nested, nested], dim=2).values().shape == (3, 6)
    assert tt.index(nested, (..., 0)).values().shape == (3,)


def test_a_batch_owns_its_memory():
    ragged = tt.Ragged.from_rows(ROWS)
    copies = [tt.index(ragged, [0, 1]), tt.cat([ragged]), tt.to(ragged, copy=True)]
    for batch in (*copies, next(tt.iter_batches(ragged, 4)), copy.deepcopy(ragged)):
        batch.values.zero_()
        batch.offsets.zero_()
    assert lists(ragged) == ROWS


def test_cat_pads_it_only_where_the_fill_is_declared():
    parts = [{"ids": tt.Ragged.from_rows(rows)} for rows in (ROWS[:2], ROWS[2:])]
    assert lists(tt.cat(parts, pad=0)["ids"]) == ROWS
    for pad in ({"ids": 0}, tt.Pad(0)):
        assert_equal(tt.cat(parts, pad=pad)["ids"], tt.Ragged.from_rows(ROWS).padded())
    tree_error(lambda: tt.cat([parts[0], {"ids": torch.ones(2, 1)}]), "input 1", path=("ids",))


def test_stack_and_collate_gather_whole_ones():
    samples = [{"ids": tt.Ragged.from_rows(rows)} for rows in (ROWS, ROWS[:1])]
    for verb in (tt.stack, tt.collate):
        column = verb(samples)["ids"]
        assert (type(column), list(map(lists, column))) == (tt.Column, [ROWS, ROWS[:1]])


def test_uncollate(make):
    samples = tt.uncollate(Text(make(ROWS), torch.arange(4)))
    assert [sample.ids.tolist() for sample in samples] == ROWS


def test_assign_keeps_the_lengths(make):
    tree = Text(make(ROWS), torch.arange(4))
    tt.assign_(tree, [3, 2], Text(make([[7, 8], [9]]), 0))
    tt.assign_(tree, 0, Text(torch.tensor([3, 2, 1]), 5))
    expected = [[3, 2, 1], [], [9], [7, 8]]
    assert (lists(tree.ids), tree.label.tolist()) == (expected, [5, 1, 0, 0])
    for idx, ids in [([2, 3], make([[7, 8], [9]])), (0, torch.ones(1).long())]:
        tree_error(lambda: tt.assign_(tree, idx, Text(ids, 6)), "keep their lengths")  # noqa: B023
    assert (lists(tree.ids), tree.label.tolist()) == (expected, [5, 1, 0, 0])


def test_to_moves_the_offsets_and_never_casts_them():
    ragged = tt.Ragged.from_rows(ROWS)
    for cast in (tt.to(ragged, torch.half), ragged.to(torch.half), tt.to_([ragged], torch.half)[0]):
        assert (cast.values.dtype, cast.offsets.dtype) == (torch.half, torch.int64)
    moved = tt.to({"ids": ragged}, "meta")["ids"]
    assert moved.values.is_meta and moved.offsets.is_meta and len(moved) == 4
    assert lists(tt.from_numpy(tt.to_numpy(ragged))) == ROWS
    [batch] = tt.iter_batches({"ids": ragged}, 4, device="meta")
    assert batch["ids"].offsets.is_meta


@needs_cuda
def test_on_cuda():
    ragged = tt.Ragged.from_rows(ROWS)
    assert ragged.pin_memory().values.is_pinned()
    on_gpu = ragged.to("cuda")
    assert on_gpu.offsets.is_cuda and lists(on_gpu[[3, 0]]) == [ROWS[3], ROWS[0]]
    assert_equal(on_gpu.padded().cpu(), ragged.padded())
    assert lists(tt.cat(tt.iter_batches(ragged, 3, device="cuda"))) == ROWS


def test_tree_map_reaches_the_values_alone():
    ragged = tt.Ragged.from_rows(ROWS)
    doubled = tt.tree.map(torch.add, ragged, copy.deepcopy(ragged))
    assert lists(doubled) == [[2 * n for n in row] for row in ROWS]
    tree_error(lambda: tt.tree.map(lambda x: x[:2], {"ids": ragged}), "tt.index", path=("ids",))
    tree_error(lambda: tt.tree.map(torch.add, ragged, tt.Ragged.from_rows(ROWS[::-1])), "offsets")


def test_gradients_pass_through_it():
    ragged = tt.to(tt.Ragged.from_rows(ROWS), torch.float32)
    assert lists(tt.func.grad(lambda r: r.values[2:].sum())(ragged)) == [[0, 0, 1], [], [1], [1, 1]]
    ragged.values.requires_grad_()
    ragged[[3, 0]].padded().square().sum().backward()
    assert ragged.values.grad.tolist() == [2, 4, 6, 0, 10, 12]


@needs_tracing
def test_rows_are_taken_and_padded_inside_grad():
    ragged = tt.to(tt.Ragged.from_rows(ROWS), torch.float32)
    gradient = tt.func.grad(lambda r: r[[3, 0]].padded().square().sum())(ragged)
    assert lists(gradient) == [[2, 4, 6], [], [0], [10, 12]]


@needs_tracing
def test_it_is_an_argument_of_a_compiled_function():
    @torch.compile(fullgraph=True, backend="eager")
    def scaled(batch):
        return batch["ids"].values * 2, batch["ids"].lengths()

    for rows in (ROWS, [[1], [2, 3]]):
        ragged = tt.Ragged.from_rows(rows)
        assert_equal(scaled({"ids": ragged}), (ragged.values * 2, ragged.lengths()))


def test_describe():
    text = tt.describe({"ids": tt.Ragged.from_rows(ROWS)})
    assert "Ragged of 4: int64[6]  cpu  48 B" in text
    assert text.endswith("total: 1 array, 48 B")


def test_it_is_saved_and_loaded(tmp_path):
    torch.save({"ids": tt.Ragged.from_rows(ROWS)}, tmp_path / "data.pt")
    for mmap in (False, True):
        assert lists(torch.load(tmp_path / "data.pt", weights_only=True, mmap=mmap)["ids"]) == ROWS
    assert lists(pickle.loads(pickle.dumps(of_numpy(ROWS)))) == ROWS


def test_a_saved_batch_does_not_hold_the_data():
    ragged = tt.Ragged(torch.arange(100_000), torch.arange(100_001))
    torch.save(next(tt.iter_batches(ragged, 2)), file := io.BytesIO())
    assert file.tell() < 4000


@pytest.mark.parametrize("workers", [0, 2])
def test_in_a_data_loader(make, workers):
    dataset = tt.data.TreeDataset(Text(make(ROWS), torch.arange(4)))
    assert dataset[3].ids.tolist() == ROWS[3]
    batches = list(DataLoader(dataset, 3, collate_fn=tt.collate, num_workers=workers))
    assert [lists(batch.ids) for batch in batches] == [ROWS[:3], ROWS[3:]]
    assert type(batches[0].ids) is (type(jagged(ROWS)) if make is jagged else tt.Ragged)


def test_what_a_dataset_collates_to_does_not_depend_on_a_look_at_the_samples():
    dataset = tt.data.TreeDataset({"ids": tt.Ragged.from_rows(ROWS)})
    samples = dataset.__getitems__([2, 2])
    assert default_collate(samples)["ids"].tolist() == [[4], [4]]
    assert lists(tt.collate(samples)["ids"]) == [[4], [4]]
    assert tt.collate(dataset.__getitems__([2, 3]), pad=0)["ids"].tolist() == [[4, 0], [5, 6]]


@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=9), min_size=1, max_size=12))
def test_a_batch_is_the_input_of_padding_free_attention(rows):
    collator = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    data = {"ids": tt.Ragged.from_rows(rows), "row": torch.arange(len(rows))}
    for batch in tt.BatchLoader(data, group_by="ids", max_tokens=16, shuffle=True):
        expected = collator([{"input_ids": rows[row]} for row in batch["row"]])
        assert_equal(batch["ids"].values[None], expected["input_ids"])
        assert_equal(batch["ids"].positions()[None], expected["position_ids"])
        assert_equal(batch["ids"].offsets.int(), expected["cu_seq_lens_q"])
