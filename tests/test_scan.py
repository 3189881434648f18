"""What `scan` does beyond JAX's, which `test_against_jax.py` holds it to."""

import numpy as np
import pytest
import torch
from corpus import Bare, Plain
from helpers import assert_equal, tree_error

import treetorch as tt

XS = torch.tensor([1.0, 2.0, 3.0])


def test_writing_to_the_carry_reaches_neither_init_nor_earlier_outputs():
    def step(carry, x):
        carry.a += x
        return carry, {"total": carry.a}

    init = Plain(torch.zeros(()), "unit")
    carry, ys = tt.func.scan(step, init, XS)
    assert (init.a, carry.a, carry.b, ys["total"].tolist()) == (0, 6, "unit", [1, 3, 6])


def test_columns_constants_and_ragged_rows_come_by_the_row():
    xs = {"ids": tt.Ragged.from_rows([[1, 2], [3]]), "name": ["a", "b"], "n": np.arange(2), "k": 5}

    def step(count, x):
        y = {"sum": x["ids"].sum() * x["k"], "name": tt.Column([x["name"]]), "n": x["n"], "u": "m"}
        return count + 1, y

    count, ys = tt.func.scan(step, 0, xs, reverse=True)
    assert (count, ys["sum"].tolist(), ys["n"].tolist()) == (2, [15, 15], [0, 1])
    assert (ys["name"], ys["u"]) == ([["a"], ["b"]], "m")


def test_a_number_in_the_carry_may_become_a_tensor():
    carry, before = tt.func.scan(lambda total, x: (total + x, total), 0, XS[:, None].expand(3, 2))
    assert_equal(
        (carry, before), (torch.tensor([6.0] * 2), torch.tensor([0.0, 1, 3]).outer(XS[:2] ** 0))
    )


def test_without_rows_the_carry_is_init():
    init = torch.ones(2)
    carry, ys = tt.func.scan(lambda c, x: (c + 1, Plain(c * x, 7)), init, XS[:0])
    assert carry is init and ys.a.shape == (0, 2) and ys.b.shape == (0,)


def test_autograd_passes_through():
    x = XS.clone().requires_grad_()
    tt.func.scan(lambda c, x: (c * x, None), torch.ones(()), x)[0].backward()
    assert x.grad.tolist() == [6, 3, 2]


def test_bad_input():
    def scanning(f, init=XS[0], xs=XS):
        return lambda: tt.func.scan(f, init, xs)

    changed = "scan: the carry that f returns differs"
    tree_error(scanning(lambda c, x: ([c[0].double()], x), [XS]), changed, "float64", path=(0,))
    tree_error(scanning(lambda c, x: (c[None], x)), changed, "Give init")
    tree_error(scanning(lambda c, x: ((c, c), x)), changed)
    tree_error(scanning(lambda c, x: ({"b": x}, x), {"a": XS}), changed)
    tree_error(scanning(lambda c, x: (c, [XS[: int(x)]])), "same shape at each step", path=(0,))
    tree_error(scanning(lambda c, x: (c, {"s": str(x)})), "tt.Column", path=("s",))
    tree_error(scanning(lambda c, x: (c, Bare(x, x))), "tt.register")
    tree_error(scanning(lambda c, x: (c, x), xs=[XS, XS[:2]]), "unequal row counts", path=(1,))
    with pytest.raises(TypeError, match="pair"):
        scanning(lambda c, x: x)()


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("xs", [None, (), {"unused": None}], ids=str)
def test_a_length_stands_for_rows(xs, length):
    def double(carry, x):
        assert x == xs
        return carry * 2, carry

    carry, ys = tt.func.scan(double, torch.tensor(1), xs, length=length)
    assert (carry, ys.tolist()) == (2**length, [2**n for n in range(length)])


def test_a_length_must_be_that_of_the_rows():
    def add(carry, x):
        return carry + x, None

    assert tt.func.scan(add, 0, torch.arange(3), 3)[0] == 3
    with pytest.raises(ValueError, match="length is 2, but xs has 3 rows"):
        tt.func.scan(add, 0, torch.arange(3), 2)
    with pytest.raises(TypeError, match="pass xs, or length"):
        tt.func.scan(add, 0)
