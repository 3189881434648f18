import copy
import dataclasses
import logging
import threading

import numpy as np
import pytest
import torch
from corpus import Bare, FrozenSlotted, Plain
from helpers import assert_equal, needs_cuda, tree_error
from torch import nn

import treetorch as tt

X = torch.ones(2)


@pytest.mark.parametrize("beside", [None, [[]] * 2], ids=["tree", "graph"])
@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        (("cpu",), {}),
        ((torch.float32,), {}),
        ((float,), {}),
        (("meta", torch.int8), {}),
        ((None, torch.half, True), {}),
        ((torch.float32, False, True), {}),
        ((torch.zeros(1, dtype=torch.int16),), {}),
        ((), {"device": torch.device("cpu"), "copy": True}),
        ((), {"memory_format": torch.channels_last}),
    ],
)
def test_to_is_tensor_to(args, kwargs, beside):
    image = torch.ones(1, 2, 3, 4)
    expected = image.to(*args, **kwargs)
    for _ in range(2):
        moved, again, _ = tt.to([image, image, beside], *args, **kwargs)
        assert (moved.dtype, moved.device, moved.stride()) == (
            (expected.dtype, expected.device, expected.stride())
        )
        assert (moved is image) == (expected is image)
        assert again is moved


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {"dtpye": torch.half}),
        (("cpu",), {"device": "cpu"}),
        (("cpu", "float16"), {}),
        ((torch.half, "cpu"), {}),
        ((torch.half, True, True, True), {}),
    ],
)
def test_bad_arguments_fail_even_without_tensors(args, kwargs):
    with pytest.raises(TypeError, match="to: "):
        tt.to({}, *args, **kwargs)


def test_a_subtree_that_appears_twice_stays_shared():
    inner = {"x": torch.ones(1)}
    first, second = tt.to([inner, inner], torch.float64)
    assert first is second and first is not inner


def test_tensors_that_a_flatten_function_makes_are_not_mistaken_for_each_other():
    class Number:
        def __init__(self, value):
            self.value = value

    tt.register(Number, lambda x: ([torch.tensor(x.value)], None), lambda _, c: Number(int(c[0])))
    moved = tt.to([Number(n) for n in range(20)], torch.float64)
    assert [number.value for number in moved] == list(range(20))


def test_gradients_flow():
    x = torch.ones(2, requires_grad=True)
    tt.to({"x": x}, torch.float64)["x"].sum().backward()
    assert_equal(x.grad, X)


def test_keys_and_set_members_move():
    other = torch.zeros(3)
    for _ in range(2):
        moved = tt.to({X: "one", (other, 1): "two", "set": {X}, "x": X}, torch.float64)
        first, (second, _), *_ = moved
        assert first is moved["x"] is next(iter(moved["set"]))
        assert (first.dtype, second.dtype) == (torch.float64, torch.float64)
        assert (moved[first], moved[second, 1]) == ("one", "two")


def test_floating_only_still_moves_integers_to_the_device():
    ids, x = tt.to((torch.arange(2), X), "meta", torch.half, floating_only=True)
    assert (ids.dtype, ids.is_meta, x.dtype) == (torch.int64, True, torch.half)


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.NAdam, torch.optim.SGD])
def test_an_optimizer_follows_its_module_and_steps_on(optimizer_class):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(X.to(model.weight)).sum().backward()
        optimizer.step()

    model = nn.Linear(2, 2)
    options = {"momentum": 0.9} if optimizer_class is torch.optim.SGD else {}
    optimizer = optimizer_class(model.parameters(), lr=0.1, **options)
    step(model, optimizer)
    unmoved = copy.deepcopy((model, optimizer))
    moved = tt.to({"a": optimizer, "b": [model.weight], "c": model}, torch.float64)
    assert moved["c"] is model
    assert moved["b"][0] is model.weight
    for name, value in optimizer.state[model.weight].items():
        assert value.dtype == (torch.float32 if name == "step" else torch.float64)
    step(model, optimizer)
    step(*unmoved)
    torch.testing.assert_close(model.weight.float(), unmoved[0].weight)


def test_optimizer_state_is_cast_only_when_asked_and_at_any_depth():
    model = nn.Linear(2, 2).bfloat16()
    optimizer = torch.optim.SGD(model.parameters())
    state = optimizer.state[model.weight] = {"history": [torch.ones(2)], "codes": torch.arange(2)}
    tt.to((model, optimizer), "cpu")
    assert state["history"][0].dtype == torch.float32
    tt.to((model, optimizer), torch.float64)
    assert (state["history"][0].dtype, state["codes"].dtype) == (torch.float64, torch.int64)


def test_an_optimizer_keeps_up_when_torch_replaces_the_parameters():
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(X).sum().backward()
    optimizer.step()
    tt.to([optimizer, model], "meta")
    assert optimizer.param_groups[0]["params"][0] is model.weight
    state = optimizer.state[model.weight]
    assert (state["exp_avg"].is_meta, state["step"].item()) == (True, 1)


def test_an_object_moves_by_its_own_method():
    class Graph:
        def to(self, *args, **kwargs):
            return args, kwargs

    assert tt.to([Graph()], "meta", non_blocking=True) == [(("meta",), {"non_blocking": True})]
    tree_error(lambda: tt.to([Graph()], torch.half, floating_only=True), "floating_only", path=(0,))


def test_a_plain_object_moves_in_place_with_its_cycles():
    names, shared = ["a"], [X]
    holder = Bare(shared, names)
    holder.me, holder.log, holder.lock = holder, logging.getLogger("a"), threading.Lock()
    holder.kind = type("Kind", (), {"table": X})
    moved = tt.to({"holder": holder, "shared": shared}, torch.float64)
    assert moved["holder"] is holder is holder.me
    assert holder.a is moved["shared"]
    assert_equal(holder.a, [X.double()])
    assert shared[0] is X is holder.kind.table
    assert holder.b is names


def test_a_declared_leaf_is_left_alone():
    holder = tt.register_leaf(type("Sealed", (Bare,), {}))(X, X)
    assert tt.to([holder], torch.float64)[0].a is X


@pytest.mark.parametrize("verb", [tt.to, tt.to_])
def test_a_failed_move_changes_nothing(verb):
    image = torch.zeros(1, 2, 2, 2)
    holder, model = Bare(image, [image]), nn.Conv2d(1, 1, 1)
    tree = [holder, model, {"a": image, "z": X}]
    tree_error(lambda: verb(tree, torch.float64, memory_format=torch.channels_last), path=(2, "z"))
    assert holder.a is holder.b[0] is tree[2]["a"] is image
    assert model.weight.dtype == torch.float32


def test_in_place_keeps_identity_through_cycles_and_immutable_nodes():
    inner = [X]
    tree = Plain((inner, X), FrozenSlotted(a=X, b=inner))
    inner += [tree, tree.a]
    assert tt.to_(tree, torch.float64) is tree
    assert tree.a[0] is inner is tree.b.b
    assert inner[1] is tree
    assert inner[2] is tree.a
    assert inner[0] is tree.a[1] is tree.b.a
    assert inner[0].dtype == torch.float64


def test_a_static_tensor_stays():
    @dataclasses.dataclass
    class Layer:
        table: torch.Tensor = tt.static()

    assert tt.to(Layer(X), "meta").table is X


def test_numpy_conversions_share_memory_only_when_it_is_safe():
    plain = np.arange(3.0)
    read_only = plain.copy()
    read_only.flags.writeable = False
    tensors = tt.from_numpy([plain, read_only, plain[::-1], plain.astype(">f8")])
    assert [x.tolist() for x in tensors] == [[0, 1, 2], [0, 1, 2], [2, 1, 0], [0, 1, 2]]
    assert np.shares_memory(tt.to_numpy(tensors)[0], plain)
    assert not np.shares_memory(tensors[1].numpy(), read_only)
    tree_error(lambda: tt.to_numpy({"k": X.bfloat16()}), "floating_only", path=("k",))


def test_pin_memory_skips_other_devices_and_asks_objects():
    class Pinnable:
        def pin_memory(self):
            return "pinned"

    meta = X.to("meta")
    pinned = tt.pin_memory([meta, Pinnable()])
    assert pinned[0] is meta
    assert pinned[1] == "pinned"


@needs_cuda
def test_pin_memory_and_cuda():
    pinned = tt.pin_memory(Plain(X, [X + 1]))
    assert pinned.a.is_pinned()
    moved = tt.to(pinned, "cuda", non_blocking=True)
    assert moved.b[0].is_cuda
    assert_equal(tt.to(moved, "cpu").b, [X + 1])
