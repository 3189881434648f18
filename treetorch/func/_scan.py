"""`scan`."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._arguments import integer
from .._arrays.copying import own_entries
from .._arrays.dtypes import fits
from .._arrays.memory import check_size
from .._arrays.numbers import is_number_type, numbers_to_tensor
from .._describe import dtype_and_shape
from .._rows.join import Stacker
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf
from .._rows.rows import as_rows
from .._tree.builds import flatten, flatten_up_to, unflatten
from .._tree.errors import BadArgument, Fault, brief, differs, structure_differs, verb
from .._tree.registry import is_node
from .._tree.structure import Group, Structure, each_leaf

C = TypeVar("C")


@verb
def scan(
    f: Callable[[C, Any], tuple[C, object]],
    init: C,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[C, Any]:
    """Loop over the rows of `xs` with a carry, as `jax.lax.scan` does. Returns `(carry, ys)`.

    It is a Python loop, so it works inside every transform, and `torch.compile` unrolls it.

    Args:
        f: `f(carry, x)` returns `(carry, y)`. The arrays and numbers of each `y` are stacked, and
            its other leaves must stay equal. Without rows, `f` is called once, on zeros, to learn
            their shapes.
        init: The first carry. Its structure must stay, as must the shape and dtype of each tensor.
        xs: A tree with rows, or None.
        length: The number of steps. It is needed only where `xs` has no leaves to tell it.
        reverse: Go from the last row to the first. `ys` is still in the order of `xs`.

    Examples:
        >>> discount = lambda later, reward: (reward + later / 2,) * 2
        >>> tt.func.scan(discount, 0.0, torch.tensor([0.0, 0.0, 4.0]), reverse=True)
        (tensor(1.), tensor([1., 2., 4.]))
    """
    steps, count = _steps(xs, None if length is None else integer("length", length, 0))
    # `f` may write to its carry, as `carry += x` does. That must not reach `init` or an earlier y.
    leaves, structure = flatten(_copied(init))
    ys = []
    for x in steps[::-1] if reverse else steps:
        result = f(unflatten(structure, leaves), x)
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise BadArgument(TypeError, f"f must return a pair (carry, y), got {brief(result)}.")
        leaves = _next_carry(structure, leaves, result[0])
        ys.append(_copied(result[1]))
    stacked = _Outputs(0).of(ys[::-1] if reverse else ys, count)
    return unflatten(structure, leaves) if count else init, stacked


def _steps(xs: object, length: int | None) -> tuple[list[object], int]:
    """What `f` gets at each step, and their number. Without steps, it gets one blank row."""
    if length is not None and not flatten(xs)[0]:
        check_size(8 * length, f"the outputs of {length:,} steps", "Take fewer.")
        return [xs] * max(length, 1), length
    if xs is None:
        raise BadArgument(TypeError, "pass xs, or length for a number of steps.")
    rows = as_rows(xs)
    if length not in (None, rows.count):
        raise BadArgument(ValueError, f"length is {length}, but xs has {rows.count} rows.")
    if not rows.count:
        return [rows.build(list(map(_blank_row, rows.leaves)))], 0
    return rows.unbind(), rows.count


def _blank_row(leaf: Leaf) -> object:
    if not leaf.arrays():
        return None if leaf.has_rows else leaf.value
    values, *offsets = leaf.arrays()
    shape = values.shape if offsets else values.shape[1:]  # a ragged row has no entries
    return values.new_zeros(shape) if isinstance(values, Tensor) else np.zeros(shape, values.dtype)


def _copied(tree: object) -> object:
    return tree.clone() if type(tree) is Tensor else own_entries([tree])[0]


def _next_carry(structure: Structure, before: list[object], carry: object) -> list[object]:
    try:
        after = flatten_up_to(structure, carry)
        each_leaf(structure, _check_leaf, before, after)
    except Fault as fault:
        fault.problem = "the carry that f returns differs from the one it got"
        raise
    return after


def _check_leaf(before: object, after: object) -> None:
    """A number may become a tensor, as it does in JAX."""
    if not (isinstance(before, Tensor) and isinstance(after, Tensor)):
        if is_node(after):
            raise structure_differs(after, None)
    elif before.shape != after.shape or before.dtype != after.dtype:
        raise differs(
            1,
            f"{dtype_and_shape(after)} against {dtype_and_shape(before)}. "
            "Give init the dtype and shape that f returns.",
        )


class _Outputs(Stacker):
    verb = "scan"
    advice_on_shapes = "Return the same shape at each step, or wrap it in tt.Column([...])."
    advice_on_constants = "To gather what varies, wrap it in tt.Column([...])."
    needs_rows = False

    def of(self, ys: Group, count: int) -> object:
        groups, structure = self.flatten(ys)
        leaves = self.stack(structure, each_leaf(structure, _numbers_as_tensors, groups), None)
        return unflatten(
            structure, leaves if count else [leaf_of(x).cut([0, 1])[0] for x in leaves]
        )


def _numbers_as_tensors(values: Group) -> Group:
    """Among tensors, a number takes their shape and dtype, as one from `init` needs to."""
    are_numbers = [is_number_type(type(value)) for value in values]
    if all(are_numbers):
        return list(numbers_to_tensor(values).unbind())
    model = next((value for value in values if isinstance(value, Tensor)), None)
    if model is None or not any(are_numbers):
        return values
    return [
        _filled_like(model, value) if is_number else value
        for value, is_number in zip(values, are_numbers, strict=True)
    ]


def _filled_like(model: Tensor, number: Any) -> Tensor:
    dtype = torch.result_type(model, number)
    if isinstance(number, (int, np.integer)) and not fits(int(number), dtype):
        raise Fault(
            "a value does not fit",
            f"{dtype} cannot hold {number}. Return the same dtype at each step.",
        )
    return torch.full_like(model, number, dtype=dtype)
