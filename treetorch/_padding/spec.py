"""Resolving `pad=` to one `Padding` for each leaf."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays.dtypes import cast, fits
from .._arrays.interop import as_tensor, has_values
from .._arrays.memory import check_size
from .._tree.classes import Array
from .._tree.column import CopiedColumn, PaddedColumn
from .._tree.errors import Fault, differs
from .._tree.names import Match, matches
from .._tree.paths import Path
from .._tree.structure import Structure, count_leaves, leaf_paths
from .option import Pad, PadOption, as_tuple, fill_number

IGNORED_LABEL = -100  # as in the losses of torch


class Padding(NamedTuple):
    fill: float
    dim: int | tuple[int, ...] | None  # None for a bare fill, which pads those that differ
    side: str
    multiple: int
    length: int | tuple[int, ...] | None
    is_named: bool  # so the fill is checked against the dtype even when nothing needs padding
    is_own: bool = False  # it was given for this very leaf, and not for a subtree or for all
    # If the fill would pass for a label or a mask in this leaf, the error for a leaf of that dtype.
    objection: Callable[[torch.dtype], Fault] | None = None
    dtype: torch.dtype | None = None  # of the result, where the samples at hand do not decide it
    truncate: int | tuple[int, ...] | None = None
    keeps_end: bool = False
    mask: str | None = None

    @property
    def bare(self) -> "Padding":
        """This fill alone, for joining pieces that have each been padded already."""
        return self._replace(dim=None, multiple=1, length=None, truncate=None, mask=None)

    @property
    def first_dim(self) -> int:
        """The dimension of a row whose size counts as its length."""
        return as_tuple(self.dim or 0)[0]

    @property
    def pads_only_length(self) -> bool:
        """Whether samples that differ only in their first dimension are padded only in that."""
        return self.dim in (None, 0, (0,))

    def rounded(self, size: Any, which: int = 0) -> Any:
        """What a size, or an array of them, is padded to. `which` counts the declared dims."""
        if self.length is None:
            return size + -size % self.multiple
        return size * 0 + _size_of(self.length, which)

    def truncated(self, sizes: Any, which: int = 0) -> Any:
        """What is left of an array of sizes."""
        return sizes if self.truncate is None else np.minimum(sizes, _size_of(self.truncate, which))

    def kept(self, ndim: int) -> tuple[slice, ...]:
        """The index of what is left of a sample with that many dimensions."""
        key = [slice(None)] * ndim
        if self.truncate is not None:
            for which, axis in enumerate(self.axes(ndim)):
                size = _size_of(self.truncate, which)
                key[axis] = slice(-size, None) if self.keeps_end else slice(size)
        return tuple(key)

    def dtype_for(self, own: torch.dtype) -> torch.dtype:
        """The dtype of the result, for samples whose dtype is `own`."""
        dtype = self.dtype or own
        if own.is_floating_point and not (dtype.is_floating_point or dtype.is_complex):
            raise Fault(
                f"Pad(dtype={dtype}) would cut off fractions",
                f"the field has {own}. Give it its own: pad={{name: ...}}. Or cast it with tt.to.",
            )
        return dtype

    def cast(self, array: Array) -> Tensor:
        tensor = as_tensor(array)
        dtype = self.dtype_for(tensor.dtype) if has_values(tensor) else self.dtype or tensor.dtype
        advice = "The padded batch has that dtype. Cast all rows alike, or give Pad a wider dtype."
        return cast(tensor, dtype, advice)  # type: ignore[no-any-return]

    def size_for(self, sizes: Sequence[int], which: int = 0) -> int:
        longest = max(sizes)
        size: int = self.rounded(longest, which)
        if longest > size:
            raise self.too_long(f"input {sizes.index(longest)}", longest)
        return size

    def too_long(self, what: str, size: int) -> Fault:
        detail = f"{size} against Pad(length={self.length}). Cut it first, or raise the length."
        return Fault(f"{what} is too long", detail)

    def shape_for(self, shapes: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
        """The padded shape of samples with as many dimensions, and the axes that are padded."""
        shape, by_axis = list(shapes[0]), list(zip(*shapes, strict=True))
        differing = [axis for axis, sizes in enumerate(by_axis) if min(sizes) < max(sizes)]
        axes = self.axes(len(shape), differing)
        for axis in differing:
            if axis not in axes:
                position = [size != shape[axis] for size in by_axis[axis]].index(True)
                raise differs(
                    position,
                    f"size {by_axis[axis][position]} against {shape[axis]} in dimension {axis} of "
                    f"a sample or row, which Pad(dim={self.dim}) does not pad. Add it to dim.",
                )
        for which, axis in enumerate(axes):
            shape[axis] = self.size_for(by_axis[axis], which)
        return shape, axes

    def axes(self, ndim: int, differing: Sequence[int] = ()) -> list[int]:
        """The axes of a sample that are padded."""
        if self.dim is None:  # a vector is a sequence, and may be rounded up
            return [0] if ndim == 1 else list(differing)
        axes = [dim % ndim for dim in as_tuple(self.dim) if -ndim <= dim < ndim]
        if len(set(axes)) < len(as_tuple(self.dim)):
            raise Fault(
                f"Pad(dim={self.dim}) does not fit",
                f"a sample or row has {ndim} dimension{'s' * (ndim != 1)}. Name each at most once, "
                "or give this field its own Pad: pad={name: ...}.",
            )
        return axes

    def fill_for(
        self, dtype: torch.dtype, is_needed: bool, shape: Sequence[int] = (), model: object = None
    ) -> float:
        """The fill of a result of that dtype and shape, on the device of `model`."""
        if not (is_needed or self.is_named):
            return 0
        if is_needed and self.objection is not None:
            raise self.objection(dtype)
        if is_needed and getattr(model, "is_cpu", True):
            check_size(math.prod(shape) * dtype.itemsize, "the padded array", "Pad to less.")
        if isinstance(self.fill, bool) and dtype != torch.bool:
            raise Fault(
                "a bool is no fill of numbers",
                f"{self.fill} would be {self.fill:d} in {dtype}. pad is the fill itself: write "
                "pad=0, or give this field its own: pad={name: value, ...}.",
            )
        if not fits(self.fill, dtype):
            raise Fault(
                "the fill value does not fit",
                f"{self.fill!r} in {dtype}. Give this field its own: pad={{name: value, ...}}."
                + " A fill that may be rounded is written as a float." * dtype.is_floating_point,
            )
        return self.fill if dtype.is_floating_point or dtype.is_complex else int(self.fill)


def _size_of(sizes: int | tuple[int, ...], which: int) -> int:
    return sizes[which] if isinstance(sizes, tuple) else sizes


def padding_of(given: object, is_named: bool, side: str = "right", multiple: int = 1) -> Padding:
    """`side` and `multiple` are those of the call, which hold unless a `Pad` has its own."""
    if isinstance(given, Pad):
        side, multiple = given.side or side, given.multiple_of or multiple
        return Padding(
            *(given.value, given.dim, side, multiple, given.length, True),
            dtype=given.dtype,
            truncate=given.truncate,
            keeps_end=given.keep == "end",
            mask=given.mask,
        )
    fill = fill_number(given, "pad must be a number or a tt.Pad, or map names to them")
    return Padding(fill, None, side, multiple, None, is_named)


def paddings_by_name(pad: PadOption, side: str = "right", multiple: int = 1) -> dict[Any, Any]:
    is_named = isinstance(pad, Mapping)
    named = pad.items() if isinstance(pad, Mapping) else [((), pad)]
    return {n: None if x is None else padding_of(x, is_named, side, multiple) for n, x in named}


def paddings_for(
    pad: PadOption, structure: Structure, side: str = "right", multiple: int = 1
) -> list[Padding | None]:
    """The padding of each leaf, or None where `pad` does not cover it."""
    if pad is None:
        return [None] * count_leaves(structure)
    named, misfills = paddings_by_name(pad, side, multiple), _Misfills(pad)
    if isinstance(pad, Mapping):
        found = matches("pad", named, structure)
    elif structure is None and not isinstance(pad, Pad):
        return [named[()]]
    else:
        found = [(path, Match((), 0)) for path in leaf_paths(structure)]
    paddings = []
    for path, match in found:
        padding = None if match is None else named[match.name]
        if match is not None and padding is not None:
            objection = misfills.objection(path, match, padding.fill)
            is_own = match.depth == len(path)
            if is_own or objection is not None:
                padding = padding._replace(is_own=is_own, objection=objection)
        paddings.append(padding)
    return paddings


def mark_padded(joined: list[object], first: object, padding: Padding | None) -> list[object]:
    """Ask a node that keeps values of its own for each row to pad them as far as its tensors."""
    if padding is None or not isinstance(first, CopiedColumn):
        return joined
    column = PaddedColumn(joined)
    column.side = padding.side
    return column


class _Misfills:
    """The fields where a fill would pass for a label or a mask. An error shows a better `pad`."""

    def __init__(self, pad: PadOption) -> None:
        self.given: Mapping[Hashable, Any] = pad if isinstance(pad, Mapping) else {(): pad}
        # For each field: its path, whether it is more a mask than a label, and the fill it got.
        self.fields: list[tuple[Path, bool, object]] = []

    def objection(
        self, path: Path, match: Match, value: float
    ) -> Callable[[torch.dtype], Fault] | None:
        """What to raise if the fill would pass for a label or a mask in the leaf at `path`.

        The innermost key with such a word decides, among those below the one that was named.
        """
        for key in path[match.depth :][::-1]:
            name = key.lower() if isinstance(key, str) else ""
            label, mask = max(name.rfind("label"), name.rfind("target")), name.rfind("mask")
            if (label >= 0 and value.real >= 0) or (mask >= 0 and value != 0):
                self.fields.append((path, mask > label, self.given[match.name]))
                return functools.partial(self._refusal, len(self.fields) - 1, value)
            if label >= 0 or mask >= 0:
                break
        return None

    def _refusal(self, number: int, value: float, dtype: torch.dtype) -> Fault:
        better = dict(self.given)
        for position, (path, is_mask, given) in enumerate(self.fields):
            fill = 0 if is_mask else _no_class(dtype) if position == number else IGNORED_LABEL
            name = path[0] if len(path) == 1 else tuple(path)
            better[name] = replace(given, value=fill) if isinstance(given, Pad) else fill
        shown = ", ".join([f"{k!r}: {'tt.' * isinstance(v, Pad)}{v!r}" for k, v in better.items()])
        meaning = "a part of the mask" if self.fields[number][1] else "a label"
        return Fault(
            f"the fill could pass for {meaning}",
            f"{value!r} was not given for this field by name. Name it with its fill, as in "
            f"pad={{{shown}}}.",
        )


def _no_class(dtype: torch.dtype) -> int:
    if fits(IGNORED_LABEL, dtype):
        return IGNORED_LABEL
    return 0 if dtype == torch.bool else -1 if dtype.is_floating_point else torch.iinfo(dtype).max
