"""`tt.func`, against plain autograd and loops."""

import dataclasses
from typing import Any

import numpy as np
import pytest
import torch
from corpus import Bare, Plain
from helpers import tree_error
from torch.testing import assert_close

import treetorch as tt


@dataclasses.dataclass(frozen=True)
class Model:
    weight: torch.Tensor
    picks: torch.Tensor
    activation: str = "tanh"
    power: int = 2
    bias: Any = None


def new_model():
    return Model(torch.randn(3, 4), torch.tensor([2, 0]))


def loss(model, x):
    assert model.bias is None
    return (
        getattr(torch, model.activation)(x @ model.weight)[..., model.picks] ** model.power
    ).sum()


def by_autograd(model, x):
    weight, x = model.weight.clone().requires_grad_(), x.clone().requires_grad_()
    return torch.autograd.grad(loss(dataclasses.replace(model, weight=weight), x), (weight, x))


def test_grad_has_none_for_other_leaves():
    model, x = new_model(), torch.randn(5, 3)
    value, gradient = tt.func.value_and_grad(loss)(model, x=x)
    assert_close((value, gradient.weight), (loss(model, x), by_autograd(model, x)[0]))
    assert dataclasses.astuple(gradient)[1:] == (None,) * 4


def test_argnums_and_aux():
    model, x = new_model(), torch.randn(5, 3)

    def with_aux(model, x):
        return loss(model, x), Plain(x * 2, "note")

    (for_x, for_model), aux = tt.func.grad(with_aux, (-1, 0), has_aux=True)(model, x)
    assert_close((for_model.weight, for_x), by_autograd(model, x))
    assert_close(aux.a, x * 2)
    assert aux.b == "note"


def test_second_derivatives():
    first = tt.func.grad(lambda p: p.a**3)
    assert tt.func.grad(lambda p: first(p).a)(Plain(torch.tensor(2.0), "x")).a == 12


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_vmap_of_grad_equals_the_loop(chunk_size):
    model, x = new_model(), torch.randn(5, 3)
    gradients = tt.func.vmap(tt.func.grad(loss), (None, 0), chunk_size=chunk_size)(model, x)
    assert_close(gradients.weight, torch.stack([by_autograd(model, row)[0] for row in x]))


def test_grad_of_vmap():
    model, x = new_model(), torch.randn(5, 3)
    gradient = tt.func.grad(lambda m: tt.func.vmap(loss, (None, 0))(m, x).sum())(model)
    assert_close(gradient.weight, by_autograd(model, x)[0])


def test_dims_are_tree_prefixes():
    a, b, shared = torch.randn(2, 5), torch.randn(5), torch.randn(2)

    def function(tree):
        return {
            "sum": [tree.a + tree.b["b"] + tree.b["shared"]],
            "shared": tree.b["shared"],
            "n": 1,
        }

    mapped = tt.func.vmap(
        function, (Plain(-1, {"shared": None, "b": 0}),), {"sum": 1, "shared": None, "n": 0}
    )
    result = mapped(Plain(a, {"b": b, "shared": shared}))
    assert_close(result, {"sum": [a + b + shared[:, None]], "shared": shared, "n": 1})


def test_vmap_nests():
    x, y = torch.randn(2), torch.randn(3)
    inner = tt.func.vmap(lambda p, q: Plain(p.a * q.a, p.b), (None, 0))
    result = tt.func.vmap(inner, (0, None))(Plain(x, "x"), Plain(y, "y"))
    assert_close(result.a, x.outer(y))
    assert result.b == "x"


def test_bad_input():
    def call_vmap(tree, in_dims=0):
        return lambda: tt.func.vmap(lambda x: x, in_dims)(tree)

    x = torch.zeros(2)
    tree_error(call_vmap(Plain(x, torch.zeros(3))), "3 against 2", path=(0, "b"))
    tree_error(call_vmap(Plain(x, x[0])), "no dimension 0", path=(0, "b"))
    tree_error(call_vmap(Plain(x, np.zeros(2))), "from_numpy", path=(0, "b"))
    tree_error(call_vmap(Plain(x, Bare(x, x))), "tt.register", path=(0, "b"))
    tree_error(call_vmap(Plain(x, x), ({"a": 0},)), "Plain", path=(0,))
    tree_error(call_vmap("text"), "nothing to map over")
    tree_error(lambda: tt.func.grad(torch.sum)(torch.arange(2)), "no floating tensor")
    with pytest.raises(ValueError, match="argnums"):
        tt.func.grad(torch.sum, 1)(x)
    with pytest.raises(TypeError, match="pair"):
        tt.func.grad(torch.sum, has_aux=True)(x)
    with pytest.raises(ValueError, match="out_dim"):
        tt.func.vmap(torch.neg, out_dims=None)(x)


def test_a_mapped_function_need_return_no_tensor():
    assert tt.func.vmap(lambda x: {"n": 1.5})(torch.ones(2)) == {"n": 1.5}


def described(model, x):
    return {"y": x @ model.weight, "best": x.argmax(), "name": model.activation}


def test_jvp_and_vjp_carry_what_is_not_differentiated():
    model, x = new_model(), torch.randn(3)
    tangent = tt.func.grad(loss)(model, x)
    result, change = tt.func.jvp(described, (model, x), (tangent, None))
    tt.tree.assert_close(result, described(model, x))
    tt.tree.assert_close(change, {"y": x @ tangent.weight, "best": None, "name": None})
    result, pull_back = tt.func.vjp(described, model, x)
    for cotangent in (result, {"y": result["y"], "best": None, "name": None}):
        for_model, for_x = pull_back(cotangent)
        assert_close((for_model.weight, for_x), (x.outer(result["y"]), model.weight @ result["y"]))
        assert dataclasses.astuple(for_model)[1:] == (None,) * 4
    assert not pull_back(None)[1].any()
    assert result["best"].numpy() == x.argmax()  # one that a transform still wraps has no memory


def test_the_primal_serves_as_its_own_tangent():
    tree = Plain(torch.tensor(3.0), 0.5)
    assert tt.func.jvp(lambda p: p.a * p.b, (tree,), (tree,))[1] == 1.5


@pytest.mark.parametrize("transform", [tt.func.jacrev, tt.func.jacfwd])
def test_jacobians_have_none_for_other_leaves(transform):
    model, x = new_model(), torch.randn(3)
    jacobian = transform(described)(model, x=x)
    assert_close(jacobian["y"].weight, torch.einsum("i,oj->oij", x, torch.eye(4)))
    assert jacobian["y"].picks is jacobian["best"] is jacobian["name"] is None
    block, aux = transform(lambda m, x: (x * 2, described(m, x)), 1, has_aux=True)(model, x)
    tt.tree.assert_close((block, aux), (2 * torch.eye(3), described(model, x)))


def test_options_reach_torch():
    x = torch.randn(3)
    assert_close(tt.func.jacrev(torch.sin, chunk_size=2)(x), x.cos().diag())
    assert tt.func.jacfwd(lambda x: x * torch.rand(()), randomness="same")(x).shape == (3, 3)
    with pytest.raises(RuntimeError, match="strict"):
        tt.func.jvp(lambda _: torch.ones(1), (x,), (x,), strict=True)
    _, pull_back = tt.func.vjp(torch.sin, x)
    pull_back(x, retain_graph=False)
    with pytest.raises(RuntimeError, match="second time"):
        pull_back(x)


def test_complex_tensors_are_differentiated():
    z = torch.tensor(1 + 2j)
    assert_close(tt.func.jvp(lambda p: p.a**2, (Plain(z, 1),), (Plain(z, None),))[1], 2 * z * z)


def test_raw_torch_func_composes_with_ours():
    model, x = new_model(), torch.randn(5, 3)
    by_row = torch.func.vmap(lambda row: tt.func.jacrev(loss)(model, row).weight)(x)
    assert_close(by_row.sum(0), by_autograd(model, x)[0])


def test_bad_tangents():
    def pushed(primal, tangent):
        return lambda: tt.func.jvp(lambda p: p.a, (primal,), (tangent,))

    x = torch.ones(2)
    tree_error(pushed(Plain(x, x), Plain(x, x[:1])), "jvp: a bad tangent", path=(0, "b"))
    tree_error(pushed(Plain(x, x), Plain(x.long(), x)), "floating tensor", path=(0, "a"))
    tree_error(pushed(Plain(x, 2.0), Plain(x, 1.0)), "would be ignored", path=(0, "b"))
    tree_error(pushed(Plain(x, x.long()), Plain(x, x)), "would be ignored", path=(0, "b"))
    tree_error(pushed(Plain(x, x), {"a": x, "b": x}), "Plain", path=(0,))
    tree_error(pushed(Plain(x, Bare(x, x)), Plain(x, None)), "tt.register", path=(0, "b"))
    _, pull_back = tt.func.vjp(lambda x: {"y": x}, x)
    tree_error(lambda: pull_back({"y": 1.0}), "vjp: a bad tangent", path=("y",))
    tree_error(lambda: tt.func.jacrev(torch.argmax)(x), "jacrev", "result holds no floating")
    with pytest.raises(TypeError, match="tuples of arguments"):
        tt.func.jvp(torch.sin, x, x)
    with pytest.raises(ValueError, match="1 tangents for 2 primals"):
        tt.func.jvp(torch.add, (x, x), (x,))
    with pytest.raises(RuntimeError, match="grad: func must return a scalar tensor"):
        tt.func.grad(lambda x: {"loss": x.sum()})(x)


def test_state_that_the_function_writes_is_cloned_and_returned():
    norm, x = torch.nn.BatchNorm1d(3), torch.randn(5, 3)

    def forward(params, buffers):
        buffers = tt.to(buffers, copy=True)
        return torch.func.functional_call(norm, (params, buffers), x).sum(), buffers

    state = dict(norm.named_parameters()), dict(norm.named_buffers())
    _, buffers = tt.func.grad(forward, has_aux=True)(*state)
    assert_close(buffers["running_mean"], x.mean(0) / 10)


TRANSFORMS = {
    **{
        name: lambda f, x, name=name: getattr(tt.func, name)(f)(x)
        for name in ("grad", "value_and_grad", "jacrev", "jacfwd", "hessian")
    },
    "jvp": lambda f, x: tt.func.jvp(f, (x,), (None,)),
    "vjp": tt.func.vjp,
}


@dataclasses.dataclass
class WithFixed:
    a: torch.Tensor
    fixed: Any = tt.static()


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_no_transform_passes_over_what_could_be_trained(transform):
    def total(tree):
        return tree.a.square().sum()

    x = torch.ones(2)
    for leaf, advice in [(torch.nn.Linear(1, 1), "functional_call"), (np.ones(1), "from_numpy")]:
        tree_error(lambda: transform(total, Plain(x, leaf)), advice, path=(0, "b"))  # noqa: B023
        assert tt.tree.leaves(transform(total, WithFixed(x, leaf)))
    assert tt.tree.leaves(transform(total, Plain(x, [torch.nn.ReLU(), np.arange(2), 0.5])))


def test_the_parameters_of_a_module_are_differentiated_by_name():
    module = torch.nn.Linear(2, 1)
    loss = lambda p, m: torch.func.functional_call(m, p, torch.ones(2)).sum()  # noqa: E731
    assert tt.func.grad(loss)(dict(module.named_parameters()), module)["weight"].tolist() == [
        [1, 1]
    ]


@pytest.mark.parametrize("transform", [tt.func.jacrev, tt.func.jacfwd, tt.func.hessian])
def test_a_jacobian_names_a_complex_leaf(transform):
    z = torch.tensor([1j])
    tree_error(lambda: transform(lambda p: p["z"].abs())({"z": z}), "view_as_real", path=(0, "z"))
    tree_error(lambda: transform(lambda x: {"y": x * z})(z.real), "result", path=("y",))


@pytest.mark.parametrize(
    "column",
    [["a", "bb", "cccc"], [1, 2, 3], ("a", "b", "c"), tt.Column("abc"), tt.Column(torch.eye(3))],
    ids=str,
)
def test_vmap_gives_no_column_whole_to_each_row(column):
    def scaled(in_dims):
        mapped = tt.func.vmap(lambda b: b["x"] * len(b["s"]), in_dims)
        return mapped({"x": torch.ones(3), "s": column})

    tree_error(lambda: scaled(0), "None in in_dims", path=(0, "s"))
    assert scaled(({"x": 0, "s": None},)).tolist() == [3, 3, 3]


@pytest.mark.parametrize("constant", [[4, 5], (4, 5, 6), "abc"], ids=str)
def test_vmap_carries_what_cannot_be_a_column(constant):
    mapped = tt.func.vmap(lambda x, sizes: x * len(sizes))
    assert mapped(torch.ones(3), constant).tolist() == [len(constant)] * 3
