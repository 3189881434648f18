"""No verb rounds an integer or drops an imaginary part, and an empty input has no say."""

import math

import numpy as np
import pytest
import torch
from corpus import Bare
from helpers import assert_equal, tree_error
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor
from torch.fx.experimental.proxy_tensor import make_fx

import treetorch as tt

ID = 2**24 + 1
IDS, HALVES = tensor([ID]), tensor([0.5])
R = tt.Ragged.from_rows
INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.half,
    torch.bfloat16,
    torch.float,
    torch.double,
]


def survives(number, dtype):
    """Found by Python's exact comparison, and not by counting digits."""
    if dtype in INTEGERS:
        return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
    if dtype == torch.bool:
        return number in (0, 1)
    return tensor(float(number), dtype=torch.float64).to(dtype).item() == number


near_powers = st.builds(
    lambda odd, power, step: (odd << power) + step,
    st.sampled_from([1, -1, 3, 7, 15, 255, -257, 2047, 2049, 2**24 - 1, 2**53 - 1]),
    st.integers(0, 64),
    st.sampled_from([0, 0, 1, -1]),
)


@settings(max_examples=600)
@given(
    st.data(),
    st.sampled_from(INTEGERS),
    st.sampled_from([*INTEGERS, *FLOATS, torch.bool, torch.cfloat]),
)
def test_one_rule_serves_casts_writes_and_numbers(data, source, dtype):
    limits = torch.iinfo(source)
    number = data.draw(near_powers.map(lambda n: (n - limits.min) % 2**limits.bits + limits.min))
    values = tensor([number, 0], dtype=source)
    calls = [lambda: tt.to(values, dtype), lambda: tt.utils.to_tensor([number, 0], dtype)]
    if dtype != torch.bool:
        calls.append(lambda: tt.assign_(torch.zeros(2, dtype=dtype), slice(None), values))
    for call in calls:
        if survives(number, dtype):
            assert call().tolist() == [number, 0]
        else:
            with pytest.raises(ValueError, match="cannot hold"):
                call()


class MovesNothing(Bare):
    def to(self, *args, **kwargs):
        return self


CASTS = {
    "to": tt.to,
    "to_": tt.to_,
    "copy": lambda tree, dtype: tt.to(tree, dtype, copy=True),
    "with a device": lambda tree, dtype: tt.to(tree, "meta", dtype),
    "like a tensor": lambda tree, dtype: tt.to(tree, torch.ones(1, dtype=dtype)),
    "tensors_to": tt.compat.tensors_to,
    "vmap": lambda tree, dtype: tt.func.vmap(lambda row: tt.to(row, dtype))(tree),
}


@pytest.mark.parametrize("cast", CASTS.values(), ids=CASTS)
def test_to(cast):
    tree = {"a": torch.ones(2), "ids": tensor([257, 50257])}
    tree_error(lambda: cast(tree, torch.bfloat16), "floating_only=True", path=("ids",))
    assert tree["a"].dtype == torch.float32
    tree_error(lambda: cast({"z": tensor([1j])}, torch.float32), "imaginary", path=("z",))
    assert cast({"n": tensor([3, 4096])}, torch.half)["n"].dtype == torch.half


@pytest.mark.parametrize(
    "holder",
    [torch.Tensor.to_sparse, lambda x: R([x]), lambda x: R([x]).to_nested(), lambda x: Bare(x, 1)],
)
def test_to_reads_the_integers_wherever_they_are(holder):
    tree_error(lambda: tt.to(holder(IDS), torch.float32), "cannot hold")
    assert tt.utils.get_tensors(tt.to(holder(IDS), torch.float64))[0].dtype == torch.float64


def test_to_checks_what_an_objects_own_method_left_behind():
    tree_error(lambda: tt.to(MovesNothing(IDS, 1), torch.int16), "cannot hold")


def test_a_module_keeps_its_imaginary_parts():
    first, second = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1, dtype=torch.cfloat)
    tree_error(lambda: tt.to([first, second], torch.double), "imaginary", path=(1, "weight"))
    assert first.weight.dtype == torch.float32
    tt.to([first, second], torch.double, floating_only=True)
    assert (first.weight.dtype, second.weight.dtype) == (torch.double, torch.cfloat)


def test_floats_round_but_do_not_wrap():
    assert tt.to(tensor([0.1, 1e9]), torch.half).tolist() == [0.0999755859375, math.inf]
    assert tt.to(tensor([-0.9, 255.9]), torch.uint8).tolist() == [0, 255]
    for bad in (256.0, -1.0, math.nan):
        tree_error(lambda: tt.to(tensor([bad]), torch.uint8), "cannot hold")  # noqa: B023


def test_values_are_read_only_where_the_dtypes_leave_doubt():
    class Unreadable(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            assert function.__name__ in ("to", "__get__")
            return super().__torch_function__(function, types, args, kwargs)

    for source, dtype in [
        (torch.uint8, torch.half),
        (torch.int32, torch.int64),
        (torch.double, torch.half),
    ]:
        assert tt.to(torch.ones(1, dtype=source).as_subclass(Unreadable), dtype).dtype == dtype
    assert tt.to(IDS.to("meta"), torch.half).dtype == torch.half


def test_a_trace_keeps_the_check():
    graph = make_fx(lambda x: tt.to(x, torch.float32))(IDS * 0)
    assert graph(IDS - 1).item() == 2**24
    with pytest.raises(RuntimeError, match="cannot hold"):
        graph(IDS)


def keyed(join, wrap=lambda x: x):
    return lambda values: join([{"k": wrap(x)} for x in values])["k"]


def all_rows(trees):
    return tt.index(tt.data.Shards(trees), slice(None))


JOINS = {
    "cat": keyed(tt.cat),
    "padded cat": keyed(lambda trees: tt.cat(trees, pad=0), lambda x: x[None]),
    "padded stack": keyed(lambda trees: tt.stack(trees, pad=0)),
    "padded collate": keyed(lambda trees: tt.collate(trees, pad=0)),
    "Ragged": lambda values: keyed(tt.cat, lambda x: R([x]))(values).values,
    "Shards": keyed(all_rows),
    "ragged Shards": lambda values: keyed(all_rows, lambda x: R([x]))(values).values,
    "rebatch": keyed(lambda trees: next(tt.rebatch(trees, 9))),
    "from_rows": lambda values: R(values).values,
    "column": lambda values: next(tt.iter_batches(tt.Column(values), 9, pad=0)),
}
joins = pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)


@pytest.mark.parametrize("join", [*JOINS.values(), keyed(tt.stack), keyed(tt.collate)])
def test_no_join_rounds_an_integer(join):
    for pair in ([IDS, HALVES], [HALVES, IDS], [np.array([2**53 + 1]), np.array([0.5])]):
        tree_error(lambda: join(pair), "cannot hold")  # noqa: B023
    assert join([IDS - 1, HALVES]).flatten().tolist() == [2**24, 0.5]


@joins
@pytest.mark.parametrize(
    "blank", [tensor([]), np.array([]), tensor([], dtype=torch.cfloat)], ids=repr
)
def test_an_input_without_values_has_no_say_in_the_dtype(join, blank):
    for pair in ([IDS, blank], [blank, IDS]):
        joined = join(pair)
        assert (joined.dtype, joined.sum().item()) == (torch.int64, ID)


@pytest.mark.parametrize("join", [tt.cat, all_rows])
@pytest.mark.parametrize("blank", [[], tt.Column(), tensor([]), np.array([]), R([])], ids=repr)
@pytest.mark.parametrize(
    "full",
    [torch.ones(2, 3), np.array(["a", "b"]), ["a", "b"], R([torch.ones(1, 3)] * 2)],
    ids=type,
)
def test_an_input_without_rows_has_no_say_in_the_kind(join, blank, full):
    trees = [{"x": tensor([]), "k": blank}, {"x": torch.arange(2), "k": full}]
    for ordered in (trees, trees[::-1]):
        tt.tree.assert_close(join(ordered), trees[1])


def test_an_empty_list_in_an_input_that_has_rows_is_still_an_error():
    trees = [{"x": torch.ones(2), "k": []}, {"x": torch.ones(2), "k": torch.ones(2)}]
    tree_error(lambda: tt.cat(trees), path=("k",))


def test_a_batch_of_empty_rows_has_the_dtype_of_the_others():
    batches = tt.iter_batches(tt.Column([tensor([]), IDS]), 1, pad=0)
    assert [batch.dtype for batch in batches] == [torch.int64] * 2


def test_collate_tensors():
    tree_error(lambda: tt.compat.collate_tensors([[IDS], [HALVES]]), "cannot hold", path=(0,))


def test_numbers():
    for values in (
        [2**53 + 1, 0.5],
        [np.float32(0.5), np.int64(2**53 + 1)],
        [1j, 2**70 + 1],
        [HALVES[0], ID],
    ):
        tree_error(lambda: tt.collate([{"k": x} for x in values]), "cannot hold", path=("k",))  # noqa: B023
    for call in (
        lambda: tt.collate([[2**53 + 1], [0.5]], pad=0),
        lambda: R([[2**53 + 1], [0.5]]),
        lambda: tt.cat([[HALVES, x] for x in (2**53 + 1, 0.5)], scalars="stack"),
        lambda: tt.func.scan(lambda carry, x: (x, carry), ID, torch.ones(2)),
    ):
        tree_error(call, "cannot hold")
    assert tt.collate([2**53 + 2, 0.5]).tolist() == [2**53 + 2, 0.5]


def test_shards_have_one_dtype_and_are_checked_whole_at_the_call():
    tree_error(lambda: tt.data.Shards([HALVES, tensor([1, ID])]), "input 1")
    for shards in ([HALVES, tensor([3])], [R([HALVES]), R([tensor([3])])]):
        assert tt.index(tt.data.Shards(shards), 1).dtype == torch.float32


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: R(x[:, None])])
def test_a_stream_promotes_only_the_batches_that_mix_dtypes(wrap):
    def batches(*pieces):
        return tt.tree.leaves(list(tt.rebatch([wrap(tensor(piece)) for piece in pieces], 2)))

    assert_equal(
        batches([0.5, 1], [3, 4], [ID, 6]), [tensor([0.5, 1]), tensor([3, 4]), tensor([ID, 6])]
    )
    assert_equal(batches([0.5], [3, 4, ID, 6]), [tensor([0.5, 3]), tensor([4, ID]), tensor([6])])


@pytest.mark.parametrize("value", [ID, np.int32(ID), IDS, IDS.numpy()], ids=repr)
@pytest.mark.parametrize("make", [torch.zeros, lambda n: np.zeros(n, np.float32)])
def test_assign(value, make):
    tree = {"a": make(2), "b": make(2)}
    tree_error(lambda: tt.assign_(tree, [0], {"a": 1, "b": value}), "cannot hold", path=("b",))
    assert not tree["a"].any()
    assert tt.assign_(tree, [0], {"a": 1, "b": value - 1})["b"].tolist() == [2**24, 0]


def test_assign_of_records_and_of_nothing():
    records = np.zeros(1, [("id", "f8")])
    tree_error(lambda: tt.assign_(records, [0], np.array([(2**53 + 1,)], [("id", "i8")])), "hold")
    assert_equal(tt.assign_(IDS.clone(), [], tensor([])), IDS)


def test_a_fill():
    rows = [torch.ones(n, dtype=torch.bfloat16) for n in (1, 2)]
    tree_error(lambda: tt.collate(rows, pad=50257), "does not fit", "as a float")
    assert tt.collate(rows, pad=50257.0)[0, 1] == tt.collate(rows, pad=50176)[0, 1] == 50176


def test_ravel():
    tree_error(lambda: tt.tree.ravel([tensor([1j]), IDS]), "cannot hold", path=(1,))
    assert_equal(tt.tree.ravel([tensor([]), IDS])[0], IDS)
    tree = [tensor([1j]), HALVES]
    vector, unravel = tt.tree.ravel(tree)
    assert_equal(unravel(vector), tree)
    tree_error(lambda: unravel(vector * 1j), "unravel: ", "imaginary", path=(1,))
    vector, unravel = tt.tree.ravel([IDS, tensor([1], dtype=torch.uint8)])
    tree_error(lambda: unravel(vector + 255), "cannot hold", path=(1,))
