"""One registration serves raw `torch.func` and `torch.export` too."""

import dataclasses
import functools
import json

import pytest
import torch
from corpus import Exportable, Plain
from helpers import FIXTURES, assert_equal, run_python
from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree

import treetorch as tt


@tt.register
@dataclasses.dataclass
class Scaled:
    x: torch.Tensor
    name: str
    missing: None = None
    layout: tuple = tt.static(default=((1, 2), torch.float16))


class Double(torch.nn.Module):
    def forward(self, value):
        return Scaled(value.x * 2, value.name + "!")


def test_raw_vmap_and_grad():
    value = Scaled(torch.arange(6.0).view(3, 2), "a")
    summed = torch.func.vmap(lambda v: Scaled(v.x.sum(), v.name))(value)
    assert (summed.x.tolist(), summed.name) == ([1, 5, 9], "a")
    assert_equal(torch.func.grad(lambda v: v.x.square().sum())(value).x, value.x * 2)


@tt.register
@dataclasses.dataclass
class Layer:
    weight: object
    activation: object


@pytest.mark.parametrize(
    "activation",
    [torch.tanh, torch.Tensor.tanh, lambda x: x.tanh(), functools.partial(torch.tanh)],
    ids=["built-in", "method", "lambda", "partial"],
)
def test_a_function_as_a_field_passes_through_raw_transforms(activation):
    def apply(layer):
        return layer.activation(layer.weight).sum()

    layer = Layer(torch.randn(3), activation)
    slope = 1 - layer.weight.tanh() ** 2
    for transform in (torch.func.grad, torch.func.jacrev, torch.func.jacfwd):
        derivative = transform(apply)(layer)
        torch.testing.assert_close(derivative.weight, slope)
        assert derivative.activation is activation
    torch.testing.assert_close(torch.func.jvp(apply, (layer,), (layer,))[1], slope @ layer.weight)
    for in_dims in (0, (Layer(0, activation),)):
        assert_equal(torch.func.vmap(apply, in_dims)(layer), layer.weight.tanh())


def test_an_inferred_class_is_not_mirrored():
    value = tt.to(Plain(torch.ones(2), torch.ones(2)), "cpu")
    with pytest.raises(ValueError):
        torch.func.vmap(lambda v: v.a)(value)


@pytest.mark.slow
def test_an_exported_program_loads_in_another_process(tmp_path):
    program = torch.export.export(Double(), (Scaled(torch.ones(2), "a"),))
    torch.export.save(program, tmp_path / "double.pt2")
    script = (
        "import sys, torch; from test_torch_bridge import Scaled; "
        "print(torch.export.load(sys.argv[1]).module()(Scaled(torch.arange(2.0), 'a')))"
    )
    assert run_python("-c", script, tmp_path / "double.pt2").strip() == (
        "Scaled(x=tensor([0., 2.]), name='a!', missing=None, layout=((1, 2), torch.float16))"
    )


def test_an_exported_program_refuses_other_static_values():
    program = torch.export.export(Double(), (Scaled(torch.ones(2), "a"),)).module()
    spec = _pytree.tree_structure(Scaled(torch.ones(2), "a"))
    for other in (Scaled(torch.ones(2), "b"), torch.ones(2)):
        with pytest.raises((RuntimeError, ValueError)):
            program(other)
        with pytest.raises(RuntimeError, match="Export it again"):
            fx_pytree.tree_flatten_spec(other, spec)


def test_a_context_of_version_1_still_loads():
    stored = (FIXTURES / "export_context_v1.json").read_text()
    value = _pytree.tree_unflatten([7], _pytree.treespec_loads(stored))
    assert value == Scaled(7, "a")
    from_the_future = json.loads(stored)
    from_the_future[1]["context"]["version"] = 99
    with pytest.raises(ValueError, match="newer treetorch"):
        _pytree.treespec_loads(json.dumps(from_the_future))


def test_registering_again_or_what_torch_knows_is_no_error():
    for cls in (Scaled, Scaled, Exportable, dict):
        assert tt.register(cls) is cls
    value = Exportable(torch.ones(2), torch.ones(2))
    assert torch.func.vmap(lambda v: v.a + v.b)(tt.cat([value, value])).tolist() == [2] * 4
