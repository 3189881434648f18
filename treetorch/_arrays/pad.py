"""Fill values, and padding arrays to a common shape."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import Array
from .._tree.column import CopiedColumn, PaddedColumn
from .._tree.errors import Fault, differs
from .._tree.names import Match, matches
from .._tree.structure import Structure, count_leaves, leaf_paths
from .basics import refuse_strided_nested, torch_dtype
from .dtypes import fits
from .memory import check_size
from .misfills import Misfills
from .pad_spec import Pad, PadOption, fill_number, padded_shape


class Fill(NamedTuple):
    value: float
    is_named: bool  # so it is checked against the dtype even when nothing needs padding
    declared: Pad | None = None
    is_own: bool = False  # it was given for this very leaf, and not for a subtree or for all
    # If it would pass for a label or a mask in this leaf, the error for a leaf of that dtype.
    objection: Callable[[torch.dtype], Fault] | None = None

    def as_dtype(self, dtype: torch.dtype) -> float:
        if isinstance(self.value, bool) and dtype != torch.bool:
            raise Fault(
                "a bool is no fill of numbers",
                f"{self.value} would be {self.value:d} in {dtype}. pad is the fill itself: write "
                "pad=0, or give this field its own: pad={name: value, ...}.",
            )
        if not fits(self.value, dtype):
            raise Fault(
                "the fill value does not fit",
                f"{self.value!r} in {dtype}. Give this field its own: pad={{name: value, ...}}."
                + " A fill that may be rounded is written as a float." * dtype.is_floating_point,
            )
        return self.value if dtype.is_floating_point or dtype.is_complex else int(self.value)

    def to_write(self, dtype: torch.dtype, shape: Sequence[int], model: object) -> float:
        """`as_dtype`, where it is about to pad a result of that shape, on the device of `model`."""
        if self.objection is not None:
            raise self.objection(dtype)
        if getattr(model, "is_cpu", True):
            check_size(math.prod(shape) * dtype.itemsize, "the padded array", "Pad to less.")
        return self.as_dtype(dtype)


def fills_for(pad: PadOption, structure: Structure) -> list[Fill | None]:
    """The fill of each leaf."""
    if pad is None:
        return [None] * count_leaves(structure)
    if structure is None and not isinstance(pad, Mapping):
        return [fill_of(pad, is_named=False)]
    if isinstance(pad, Mapping):
        named = named_fills(pad)
        found = matches("pad", named, structure)
    else:
        named = {(): fill_of(pad, is_named=False)}
        found = [(path, Match((), 0)) for path in leaf_paths(structure)]
    misfills = Misfills(pad)
    fills: list[Fill | None] = []
    for path, match in found:
        fill = None if match is None else named[match.name]
        if match is not None and fill is not None:
            objection = misfills.objection(path, match.depth, fill.value, fill.declared)
            fill = Fill(*fill[:3], match.depth == len(path), objection)
        fills.append(fill)
    return fills


def named_fills(pad: PadOption) -> dict[Any, Fill | None]:
    named = pad if isinstance(pad, Mapping) else {(): pad}
    return {name: None if x is None else fill_of(x, is_named=True) for name, x in named.items()}


def fill_of(given: object, *, is_named: bool) -> Fill:
    if isinstance(given, Pad):
        return Fill(given.value, True, given)
    return Fill(
        fill_number(given, "pad must be a number or a tt.Pad, or map names to them"), is_named
    )


def mark_padded(
    joined: list[object], first: object, fill: Fill | None, side: str = "right"
) -> list[object]:
    """Have a node pad its own per-row values, if `first` is such and `fill` covers them."""
    if fill is None or not isinstance(first, CopiedColumn):
        return joined
    column = PaddedColumn(joined)
    column.side = side if fill.declared is None else fill.declared.side
    return column


def largest_shape(arrays: Sequence[Array]) -> list[int]:
    first = arrays[0]
    refuse_strided_nested(arrays)
    for position, array in enumerate(arrays):
        if array.ndim != first.ndim:
            raise differs(
                position,
                f"shape {tuple(array.shape)} against {tuple(first.shape)}. "
                "Give them the same number of dimensions.",
            )
    return [max(sizes) for sizes in zip(*[array.shape for array in arrays], strict=True)]


def corner(shape: Sequence[int], padded: Sequence[int], side: str) -> tuple[slice, ...]:
    """Where an array of `shape` lies within its padding."""
    if side == "right":
        return tuple(slice(0, size) for size in shape)
    return tuple(slice(full - size, full) for size, full in zip(shape, padded, strict=False))


def pad_alike(arrays: Sequence[Any], fill: Fill, free_dim: int | None) -> Sequence[Array]:
    """Arrays of one dtype, padded to agree in every dimension but `free_dim`."""
    is_torch = isinstance(arrays[0], Tensor)
    largest, side = largest_shape(arrays), "right"
    if fill.declared is not None:
        axes = [a for a in range(len(largest)) if free_dim is None or a != free_dim % len(largest)]
        if not axes:
            return arrays
        rows = [[array.shape[axis] for axis in axes] for array in arrays]
        for axis, size in zip(axes, padded_shape(fill.declared, rows), strict=True):
            largest[axis] = size
        side = fill.declared.side
    shapes = [list(largest) for _ in arrays]
    if free_dim is not None:
        for shape, array in zip(shapes, arrays, strict=True):
            shape[free_dim] = array.shape[free_dim]
    is_needed = any(list(a.shape) != shape for a, shape in zip(arrays, shapes, strict=True))
    if not (is_needed or fill.is_named):
        return arrays
    dtype = arrays[0].dtype if is_torch else torch_dtype(arrays[0].dtype)
    if not is_needed:
        fill.as_dtype(dtype)
        return arrays
    value = fill.to_write(dtype, [sum([math.prod(shape) for shape in shapes])], arrays[0])
    padded = []
    for array, shape in zip(arrays, shapes, strict=True):
        full = array.new_full(shape, value) if is_torch else np.full(shape, value, array.dtype)
        full[corner(array.shape, shape, side)] = array
        padded.append(full)
    return padded
