"""`assign_` writes all that was asked and nothing else, and an index means one thing."""

import numpy as np
import pytest
import torch
from helpers import assert_equal, tree_error
from hypothesis import given
from hypothesis import strategies as st

import treetorch as tt

LIBRARIES = pytest.mark.parametrize("array", [torch.tensor, np.array], ids=["torch", "numpy"])


@LIBRARIES
def test_the_mask_may_be_one_of_the_arrays_that_are_written(array):
    state = {"done": array([True, False, True]), "ret": array([1.0, 2.0, 3.0])}
    tt.assign_(state, state["done"], {"done": False, "ret": 0.0})
    assert (state["done"].tolist(), state["ret"].tolist()) == ([False] * 3, [0, 2, 0])


@LIBRARIES
@pytest.mark.parametrize(
    "index_in",
    [lambda x: x[:1], lambda x: x[0], lambda x: (x[:1],), lambda x: slice(x[0], x[0] + 1)],
    ids=["vector", "scalar", "tuple", "slice"],
)
def test_so_may_any_other_index(array, index_in):
    state = {"at": array([0, 0, 0]), "y": array([5, 6, 7])}
    tt.assign_(state, index_in(state["at"]), {"at": 2, "y": 9})
    assert (state["at"].tolist(), state["y"].tolist()) == ([2, 0, 0], [9, 6, 7])


@pytest.mark.parametrize(
    "make_second",
    [
        lambda: (torch.zeros(3), torch.ones(5)),
        lambda: (torch.zeros(3, requires_grad=True), 1.0),
        lambda: (torch.zeros(3, requires_grad=True)[:], 1.0),
        lambda: (torch.zeros(2, 3).unbind()[0], torch.ones(1, requires_grad=True)),
        lambda: (torch.zeros(3, dtype=torch.uint16), -1),
        lambda: (torch.zeros(1).expand(3), 1.0),
    ],
)
def test_a_failure_at_the_second_leaf_leaves_the_first_untouched(make_second):
    first, (second, value) = torch.zeros(3), make_second()
    values = (torch.ones(1, requires_grad=True), value)
    with pytest.raises(tt.TreeError):
        tt.assign_((first, second), [0], values)
    assert (first.tolist(), first.grad_fn, first._version) == ([0, 0, 0], None, 0)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
@pytest.mark.parametrize("idx", [[0, 2], torch.tensor([True, False, True]), slice(None, None, 2)])
def test_unsigned_integers_take_every_index(dtype, idx):
    tree = (torch.zeros(3, 2)[:, 0], torch.zeros(3, dtype=dtype))
    tt.assign_(tree, idx, (1.0, 65535))
    assert (tree[0].tolist(), tree[1].tolist()) == ([1, 0, 1], [65535, 0, 65535])


@pytest.mark.parametrize("entries", [[1, "a"], [[1, 2], [3, 4]], [1.5, True], [{"k": 1}, None]])
def test_an_object_array_keeps_each_entry_as_it_is(entries):
    tree = {"x": np.empty(2, object)}
    tt.assign_(tree, [0, 1], {"x": tt.Column(entries)})
    assert repr(list(tree["x"])) == repr(entries)


def test_a_plain_list_into_an_object_array():
    target = np.empty(2, object)
    assert tt.assign_(target, slice(None), [1, "a"]).tolist() == [1, "a"]


@pytest.mark.parametrize(
    ("target", "value"),
    [
        (np.zeros(1, "M8[ns]"), np.datetime64("2500-01-01")),
        (np.zeros(1, "m8[ns]"), np.timedelta64(10**6, "D")),
        (np.array(["ab"]), "abc"),
    ],
)
def test_a_time_or_text_that_does_not_fit_is_refused(target, value):
    before = target.copy()
    tree_error(lambda: tt.assign_({"t": target}, 0, {"t": value}), "does not fit", path=("t",))
    assert target == before


def times(day, unit):
    return np.array([day], f"M8[{unit}]")


def records(day, unit):
    return np.array([(np.nan, day)], [("score", "f4"), ("day", f"M8[{unit}]")])


@pytest.mark.parametrize("make", [times, records])
@pytest.mark.parametrize("join", [tt.cat, tt.stack])
def test_joining_does_not_wrap_a_time_either(join, make):
    far, near, fine = make("2500-01-01", "D"), make("2000-01-01", "D"), make("2000-01-01", "ns")
    tree_error(lambda: join([[far], [fine]]), "does not fit", path=(0,))
    assert join([near, fine]).tobytes() == 2 * fine.tobytes()


@pytest.mark.parametrize("make", [times, records])
@pytest.mark.parametrize("container", [list, tt.Column])
def test_a_time_does_not_wrap_beside_one_of_a_finer_unit(container, make):
    far, near, fine = make("2500-01-01", "D"), make("2000-01-01", "D"), make("2000-01-01", "ns")
    tree = {"t": np.zeros(2, fine.dtype)}
    values = {"t": container([far[0], fine[0]])}
    tree_error(lambda: tt.assign_(tree, [0, 1], values), "does not fit", path=("t",))
    assert not any(tree["t"].tobytes())
    tt.assign_(tree, [0, 1], {"t": container([near[0], fine[0]])})
    assert tree["t"].tobytes() == 2 * fine.tobytes()


def test_a_duration_is_not_joined_to_a_date():
    date = times("2000-01-01", "D")
    tree_error(lambda: tt.cat([[date - date], [date]]), path=(0,))


def test_a_nan_in_a_record_does_not_hide_a_time_that_wraps():
    target, far = records("2000-01-01", "ns"), records("2500-01-01", "D")
    tree_error(lambda: tt.assign_(target, [0], far), "does not fit")


@pytest.mark.skipif(np.__version__ < "2", reason="needs NumPy 2")
def test_text_goes_into_strings_of_any_length():
    target = np.array(["a", "b"], np.dtypes.StringDType())
    assert tt.assign_(target, 1, "much longer").tolist() == ["a", "much longer"]


PARTS = st.sampled_from(
    [0, -1, slice(None), slice(1, 3), None, [0, 1, 2], [2], [[0], [1]], [True, False, True]]
)


@given(st.lists(PARTS, min_size=1, max_size=4), st.none() | st.integers(0, 4))
def test_an_index_means_to_numpy_leaves_what_it_means_to_tensors(parts, ellipsis_at):
    if ellipsis_at is not None:
        parts.insert(ellipsis_at, ...)
    tensor = torch.arange(81).view(3, 3, 3, 3)
    idx, tree = tuple(parts), {"torch": tensor.clone(), "numpy": tensor.numpy().copy()}
    try:
        expected = tensor[tuple(torch.tensor(p) if type(p) is list else p for p in parts)]
    except IndexError:
        tree_error(lambda: tt.index(tree, idx))
        return
    found = tt.index(tree, idx)
    assert found["numpy"].tolist() == found["torch"].tolist() == expected.tolist()
    tt.assign_(tree, idx, {"torch": -expected, "numpy": -expected})
    assert_equal(torch.from_numpy(tree["numpy"]), tree["torch"])


def test_an_integer_and_positions_apart_do_not_transpose_numpy_leaves():
    tensor = torch.arange(24).view(2, 3, 4)
    found = tt.index([tensor, tensor.numpy()], (0, slice(None), [0, 1, 2]))
    assert found[1].tolist() == found[0].tolist() == tensor[0, :, :3].tolist()
