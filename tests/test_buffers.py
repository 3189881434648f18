"""`allocate`, and the forms of `assign_` that fill a buffer in several goes."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
import pytest
import torch
from corpus import Bare, Pair, Plain
from helpers import assert_equal, needs_kernels, tree_error
from twins import always_ran

import treetorch as tt


@dataclasses.dataclass
class Step:
    obs: Any
    reward: Any
    done: Any
    note: Any
    unit: str = tt.static(default="m")


def step(n=1):
    obs = {"rgb": np.full((2, 3), n, np.uint8), "pose": torch.full((4,), n / 2)}
    return Step(obs, n / 4, bool(n), f"step {n}")


def test_a_buffer_is_a_collated_batch_of_zeros():
    buffer, batch = tt.allocate(step(), 3), tt.collate([step()] * 3)
    assert buffer.note == [None] * 3 and type(buffer.note) is tt.Column
    buffer.note = batch.note
    tt.tree.assert_close(buffer, tt.tree.map(torch.zeros_like, batch, only=torch.Tensor))


def test_a_filled_buffer_is_the_collated_batch():
    buffer = tt.allocate(step(), 3)
    for row in range(3):
        tt.assign_(buffer, row, step(row))
    tt.tree.assert_close(buffer, tt.collate([step(row) for row in range(3)]))


def test_transitions_of_a_real_environment():
    env = gymnasium.make("Blackjack-v1")
    env.reset(seed=0)
    transition = env.step(0)
    buffer = tt.assign_(tt.allocate(transition, 4), 2, transition)
    assert [int(x) for x in tt.index(buffer, 2)[0]] == list(transition[0])
    assert buffer[1].tolist() == [0, 0, transition[1], 0]


@pytest.mark.parametrize("shape", [(), (0,), (2, 3), [2, 0], torch.Size([2]), np.int64(2)], ids=str)
def test_shapes(shape):
    buffer, sizes = tt.allocate(step(), shape), np.zeros(shape).shape
    assert (buffer.obs["rgb"].shape, buffer.done.shape) == ((*sizes, 2, 3), sizes)
    assert buffer.note == np.full(sizes, None).tolist()


def test_the_rows_of_a_nested_column_are_separate():
    buffer = tt.allocate(step(), (2, 2))
    tt.assign_(buffer, 0, tt.collate([step(1), step(2)]))
    assert buffer.note == [["step 1", "step 2"], [None, None]]


@pytest.mark.parametrize("rows", [2, 1 << 21])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.complex64])
def test_small_and_large_buffers_are_ordinary_tensors(rows, dtype):
    example = torch.ones(2, dtype=dtype, requires_grad=dtype is not torch.bool)
    buffer = tt.allocate(example, rows)
    assert_equal(buffer, torch.zeros(rows, 2, dtype=dtype))
    assert buffer.is_contiguous() and not buffer.requires_grad
    assert tt.assign_(buffer, -1, True).share_memory_()[-1].all()
    assert tt.allocate(example, rows, device="meta").is_meta
    assert tt.allocate(example.to("meta"), rows).is_meta
    assert tt.allocate(example.to("meta"), rows, device="cpu").is_cpu


def test_bad_input_to_allocate():
    tree_error(lambda: tt.allocate([Bare(torch.ones(1), 1)], 2), "allocate: ", "tt.register")
    for shape, error in ((-1, ValueError), (2.0, TypeError), ("2", TypeError), (None, TypeError)):
        with pytest.raises(error, match="allocate: shape"):
            tt.allocate(step(), shape)


def filled():
    return tt.collate([step(1), step(2), step(3)])


@pytest.mark.parametrize(
    "values",
    [
        {"reward": 9.0, "obs": {"rgb": 7}},
        Step({"rgb": 7, "pose": None}, 9.0, None, None),
        Step({"rgb": np.full((2, 3), 7, np.uint8)}, torch.tensor(9.0), None, None),
    ],
    ids=["dict", "None", "arrays"],
)
def test_fields_that_are_left_out_stay(values):
    expected = filled()
    expected.reward[1:], expected.obs["rgb"][1:] = 9, 7
    tt.tree.assert_close(tt.assign_(filled(), slice(1, 3), values, partial=True), expected)


def test_partial_is_needed_to_leave_fields_out():
    tree_error(lambda: tt.assign_(filled().obs, 0, {"rgb": 7}), "pose")


def test_a_column_alone_nothing_and_places_in_a_tuple():
    assert tt.assign_(filled(), 0, {"note": "a"}, partial=True).note == ["a", "step 2", "step 3"]
    for nothing in ({}, None):
        tt.tree.assert_close(tt.assign_(filled(), 0, nothing, partial=True), filled())
    pair = Pair(torch.zeros(1), (torch.zeros(1), torch.zeros(1)))
    tt.assign_(pair, 0, {"b": (None, 2.0)}, partial=True)
    assert torch.cat(tt.tree.leaves(pair)).tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("values", "fragment", "path"),
    [
        ({"reward": 9.0, "rewards": 1.0}, "extra field 'rewards'", ()),
        ({"reward": 9.0, "obs": {"rbg": 1}}, "extra field 'rbg'", ("obs",)),
        ({"reward": 9.0, "obs": {"rgb": 0.5}}, "uint8", ("obs", "rgb")),
        ({"reward": 9.0, "obs": 300}, "uint8", ("obs", "rgb")),
        ({"reward": 9.0, "done": torch.ones(2, dtype=torch.bool)}, "wrong shape", ("done",)),
        (Step(None, 9.0, None, "a", unit="km"), "unit", ()),
    ],
)
def test_a_bad_part_leaves_the_buffer_untouched(values, fragment, path):
    buffer = filled()
    tree_error(lambda: tt.assign_(buffer, 0, values, partial=True), fragment, path=path)
    tt.tree.assert_close(buffer, filled())


def test_a_number_stands_for_a_subtree():
    state = {"h": Plain(torch.ones(2, 2), np.ones(2, int)), "on": torch.ones(2).bool(), "k": "text"}
    tt.assign_(state, torch.tensor([False, True]), 0.0)
    assert [x.tolist() for x in tt.tree.leaves(state)[:2]] == [[[1, 1], [0, 0]], [1, 0]]
    assert (state["on"].tolist(), state["k"]) == ([True, False], "text")
    tt.assign_(state, 0, {"h": 5, "on": False, "k": "text"})
    assert (state["h"].a[0].tolist(), state["h"].b[0]) == ([5, 5], 5)


def test_a_number_reaches_columns_and_ragged_rows():
    tree = {"ids": tt.Ragged.from_rows([[1, 2], [3]]), "score": tt.Column([4, 5])}
    tt.assign_(tree, [0], 0)
    assert (tree["ids"].values.tolist(), tree["score"]) == ([0, 0, 3], [0, 5])


def test_a_number_is_never_truncated_or_lost():
    tree = {"x": torch.zeros(2), "n": torch.zeros(2, dtype=torch.int64)}
    tree_error(lambda: tt.assign_(tree, 0, 0.5), "int64", path=("n",))
    assert not tree["x"].any()
    tree_error(lambda: tt.assign_([tree, None], 0, [1, 1]), path=(1,))


@needs_kernels
def test_the_kernel_writes_parts_and_numbers():
    assert always_ran("write", lambda: tt.assign_(filled(), 1, {"reward": 2.0}, partial=True))
    assert always_ran("write", lambda: tt.assign_(filled().obs, [0, 2], 0))
