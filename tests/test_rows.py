"""`index`, `split`, `assign_` and `describe`."""

import numpy as np
import pytest
import torch
from corpus import Counted, Plain
from helpers import assert_equal, seeded, tree_error

import treetorch as tt

GRID = torch.arange(24).view(4, 3, 2)


def table():
    return {"t": GRID.clone(), "n": GRID.numpy().copy(), "names": list("abcd"), "unit": "m"}


@pytest.mark.parametrize(
    ("idx", "names"),
    [
        (-1, "d"),
        (np.int32(1), "b"),
        (torch.tensor(1), "b"),
        (torch.tensor([1]), ["b"]),
        (torch.tensor([-1, 0]), ["d", "a"]),
        (torch.tensor([2, 2], dtype=torch.int32), ["c", "c"]),
        (slice(None, None, 2), ["a", "c"]),
        ([], []),
        ([True, False, False, True], ["a", "d"]),
        (np.array([[0, 1], [3, 2]]), [["a", "b"], ["d", "c"]]),
        ((slice(1, 3), 0), ["b", "c"]),
        (([0, 3], [1, 2]), ["a", "d"]),
        ((2, slice(None), 1), "c"),
    ],
    ids=str,
)
def test_index_selects_the_same_rows_of_every_kind(idx, names):
    result = tt.index(table(), idx)
    assert_equal(result["t"], GRID[idx])
    assert_equal(result["n"], GRID[idx].numpy())
    assert (result["names"], result["unit"]) == (names, "m")


@pytest.mark.parametrize(
    "idx", [None, (..., 0), GRID[..., 0] > 5, ([0], [1, 2]), (slice(2), [0], None, [0])], ids=str
)
def test_an_index_that_a_column_cannot_follow(idx):
    assert_equal(tt.index([GRID], idx), [GRID[idx]])
    tree_error(lambda: tt.index(table(), idx), "column", path=("names",))


def test_bad_indices():
    for idx in (4, [0, 4], torch.tensor([-5]), [True]):
        assert isinstance(tree_error(lambda i=idx: tt.index(table(), i), path=("t",)), IndexError)
    for idx in ("t", 1.0, torch.ones(1), np.ones(4, np.uint8), slice(None, None, -1)):
        with pytest.raises((TypeError, ValueError), match="index: "):
            tt.index(table(), idx)


def test_split():
    parts = tt.split(table(), 3)
    assert [part["names"] for part in parts] == [["a", "b", "c"], ["d"]]
    assert [part["n"].shape for part in tt.split({"n": GRID.numpy()}, [0, 2], -1)] == [
        (4, 3, 0),
        (4, 3, 2),
    ]
    assert tt.split(GRID, 2)[1].data_ptr() == GRID[2].data_ptr()
    for sizes in ([1, 2], [5, -1], 0):
        with pytest.raises(ValueError, match="split: "):
            tt.split(table(), sizes)


def test_assign_writes_every_kind():
    tree = table()
    assert (
        tt.assign_(tree, [3, 0], {"t": 7, "n": GRID[1], "names": ["x", "y"], "unit": "m"}) is tree
    )
    tt.assign_(tree, 1, {"t": GRID.numpy()[0], "n": -1, "names": "z", "unit": "m"})
    assert tree["names"] == ["y", "z", "c", "x"]
    assert tree["t"][:, 0, 0].tolist() == [7, 0, 12, 7]
    assert tree["n"][:, 0, 0].tolist() == [6, -1, 12, 6]


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"extra": 1}, "extra key"),
        ({"n": 0.5}, "does not fit"),
        ({"n": torch.ones(2, 3, 2)}, "does not fit"),
        ({"n": GRID[:3]}, "wrong shape"),
        ({"n": None}, "None"),
        ({"names": ["x"]}, "one value a row"),
        ({"names": "xy"}, "one value a row"),
        ({"unit": "kg"}, "constant"),
    ],
    ids=str,
)
def test_a_refused_assignment_writes_nothing(change, fragment):
    tree = table()
    values = {"t": 0, "n": 0, "names": ["x", "y"], "unit": "m", **change}
    tree_error(lambda: tt.assign_(tree, slice(2), values), fragment)
    assert_equal((tree["t"], tree["n"]), (GRID, GRID.numpy()))
    assert tree["names"] == list("abcd")


def read_only():
    array = np.zeros(2)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("target", "value"),
    [
        (torch.zeros(2, dtype=torch.uint8), 300),
        (torch.zeros(2, dtype=torch.uint8), torch.tensor([1, -1])),
        (torch.zeros(2, dtype=torch.bool), 1),
        (torch.zeros(2, dtype=torch.half), 1e9),
        (torch.zeros(2, requires_grad=True), 1),
        (torch.zeros(2, 2, requires_grad=True)[0], 1),
        (torch.zeros(4).split(2)[0], torch.ones(2, requires_grad=True)),
        (torch.zeros(1).expand(2), 1),
        (np.array(["a", "b"]), "too long"),
        (read_only(), 1),
    ],
)
def test_a_target_that_cannot_take_the_value(target, value):
    first = torch.zeros(2)
    tree_error(lambda: tt.assign_((first, target), slice(None), (1, value)), path=(1,))
    assert not first.any()


def test_gradients_flow_through_an_assignment():
    weight = torch.ones(2, requires_grad=True)
    buffer = {"x": torch.zeros(3, 2)}
    for step in range(2):
        tt.assign_(buffer, step, {"x": weight * (step + 1)})
    buffer["x"].sum().backward()
    assert weight.grad.tolist() == [3, 3]


def test_values_may_be_views_of_the_targets():
    a, b = torch.arange(3), torch.arange(3) + 10
    tt.assign_((a, b), slice(1, 3), (b[:2], a[:2]))
    assert (a.tolist(), b.tolist()) == ([0, 10, 11], [10, 0, 1])


def test_a_rollout_is_written_by_step_and_then_minibatched():
    def observe(step):
        ids = step * 3 + torch.arange(3)
        return {"obs": Plain(ids[:, None].expand(3, 5).float(), {"id": ids}), "done": ids % 2 == 0}

    buffer = tt.tree.map(lambda x: x.new_zeros(8, *x.shape), observe(0))
    for step in range(8):
        tt.assign_(buffer, step, observe(step))
    assert (tt.num_rows(buffer), tt.num_rows(buffer, 1)) == (8, 3)
    flat = tt.tree.map(lambda x: x.flatten(0, 1), buffer)
    epoch = tt.cat(tt.iter_batches(flat, 5, shuffle=True, generator=seeded()))
    ids = torch.randperm(24, generator=seeded())
    assert_equal((epoch["obs"].b["id"], epoch["done"]), (ids, ids % 2 == 0))
    assert_equal(epoch["obs"].a[:, 4], ids.float())


def test_describe():
    tree = Counted(np.zeros((2, 2**17)), [None, tt.Column([GRID, GRID]), GRID.to("meta"), 3])
    assert tt.describe(tree).splitlines() == [
        "Counted (unit: str 'm')",
        "  .a     float64[2, 131072]  numpy  2.0 MiB",
        "  .b     list",
        "    [0]  None",
        "    [1]  Column of 2",
        "    [2]  int64[4, 3, 2]  meta  192 B",
        "    [3]  int 3",
        "total: 3 arrays, 2.0 MiB",
    ]
