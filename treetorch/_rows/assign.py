"""`assign_`."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import as_positions, indexable, is_numeric, torch_dtype
from .._arrays.overlap import Footprint
from .._arrays.segments import is_jagged, places_of
from .._tree.classes import Array
from .._tree.column import CopiedColumn
from .._tree.errors import Fault, brief, verb
from .._tree.structure import Group, each_leaf
from .._tree.torch_private import autograd_allows_writing
from .kinds import ARRAY, COLUMN, CONSTANT, RAGGED, Kind, one_constant
from .pairing import Everywhere, Pairing
from .parts import positions_in
from .ragged import Ragged, segments_in
from .rows import Rows
from .selection import Selection
from .values import as_entries, as_numbers

T = TypeVar("T")

Write = Callable[[], None]


@verb
def assign_(tree: T, idx: object, values: object, *, partial: bool = False) -> T:
    """`array[idx] = value` for every array and column of `tree`, which is returned.

    Everything is checked before anything is written, and no integer is rounded or wrapped.

    Args:
        tree: The arrays and columns to write to.
        idx: What `index` takes.
        values: Has the structure of `tree`, with arrays or numbers that broadcast. A number may
            also stand for a whole subtree.
        partial: Let `values` leave fields out. Fields are then matched by name, so a dict may
            stand for any node, and one that is missing or None is not written.

    Examples:
        >>> buffer = {"obs": torch.zeros(2), "done": torch.zeros(2, dtype=torch.bool)}
        >>> tt.assign_(buffer, 1, {"obs": 0.5, "done": True})
        {'obs': tensor([0.0000, 0.5000]), 'done': tensor([False,  True])}
        >>> tt.assign_(buffer, 0, {"obs": 2.0}, partial=True)["obs"]
        tensor([2.0000, 0.5000])
        >>> tt.assign_(buffer, buffer["done"], 0)
        {'obs': tensor([2., 0.]), 'done': tensor([False, False])}
    """
    pairing = Pairing()
    if partial:
        pairs, structure = pairing.of_some(tree, values, idx)
        given = [pair for pair in pairs if pair[0] is not None]
        if not given:
            return tree
    else:
        pairs, structure = pairing.of_all(tree, values)
        given = pairs
    if not kernels.write(given, idx):
        rows = Rows([target for target, _ in pairs], structure, pairing, any_column=partial)
        rows.unless_ambiguous()
        for write in filter(None, _writes_left(rows, pairs, idx)):
            write()
    return tree


def _writes_left(rows: Rows, pairs: list[Group], idx: object) -> list[Write | None]:
    """Check every leaf. If the kernel then takes the arrays, only the columns are left."""
    selection = Selection(idx, rows.count).settled()  # it may be one of the arrays that are written

    def plan(written: Footprint | None, pair: Group, kind: Kind) -> Write | None:
        target, value = pair
        if kind == ARRAY and written is not None:
            return _plan_array(target, selection, value, written)
        if kind == RAGGED and written is not None:
            return _plan_ragged(target, selection, value, written)
        if kind == COLUMN:
            return _plan_column(target, selection, value)
        if kind == CONSTANT:
            one_constant(pair)
        return None

    arrays = [pair for pair, kind in zip(pairs, rows.kinds, strict=True) if kind == ARRAY]
    ragged = [
        segments_in(x).values
        for x, kind in zip(rows.leaves, rows.kinds, strict=True)
        if kind == RAGGED
    ]
    if 0 < len(arrays) < len(pairs) and not ragged:
        with contextlib.suppress(Fault):  # the whole plan meets it again, or an earlier one
            columns = each_leaf(rows.structure, functools.partial(plan, None), pairs, rows.kinds)
            if kernels.write(arrays, idx):
                return columns
    written = Footprint([target for target, _ in arrays] + ragged)
    return each_leaf(rows.structure, functools.partial(plan, written), pairs, rows.kinds)


def _plan_array(target: Any, selection: Selection, value: Any, written: Footprint) -> Write:
    _check_writable(target)
    if isinstance(target, Tensor) and torch.is_grad_enabled():
        _check_graph_allows(target, value)
    is_numpy = isinstance(target, np.ndarray)
    target, key = selection.place_in(target)
    # With an ellipsis, NumPy gives an array even for one entry, which may have a shape of its own.
    shape = tuple((target[_with_ellipsis(key)] if is_numpy else indexable(target)[key]).shape)
    if is_numeric(target):
        value = as_numbers(value, torch_dtype(target.dtype))
        if written.overlaps(value):  # an earlier write could change it
            value = value.clone()
        if is_numpy:
            value = value.numpy(force=True)
        else:
            target, value = indexable(target), indexable(value)
            value = value if value.is_cpu and target.is_cpu else value.to(target.device)
    else:
        value = as_entries(value, target.dtype, len(shape))
    given = tuple(value.shape)
    if given != shape and not _broadcasts(given, shape):
        raise Fault(
            "a value has the wrong shape", f"{given} does not broadcast to {shape}. Reshape it."
        )
    return functools.partial(operator.setitem, target, key, value if given else value[()])


def _plan_ragged(target: object, selection: Selection, value: object, written: Footprint) -> Write:
    """Rows keep their lengths, since they lie end to end."""
    segments = segments_in(target)
    wanted = positions_in(selection.parts, segments.rows, "a Ragged")
    is_one = isinstance(wanted, int)
    starts, lengths = segments.spans(
        as_positions(range(wanted, wanted + 1) if isinstance(wanted, int) else wanted)
    )
    places = places_of(starts, lengths)
    if not is_one and (type(value) is Ragged or is_jagged(value)):
        given = segments_in(value)
        value, is_as_long = given.values, given.lengths().tolist() == lengths.tolist()
    else:
        shape = tuple(getattr(value, "shape", ()))
        is_as_long = not shape or (
            is_one and shape[0] == len(places) and len(shape) == segments.values.ndim
        )
    if not is_as_long:
        raise Fault(
            "the rows of a Ragged keep their lengths",
            "pass a number, an array as long as the one row, or a Ragged of rows as long. "
            "A tt.Column can hold rows that change their length.",
        )
    return _plan_array(segments.values, Selection(places), value, written)


def _with_ellipsis(key: Any) -> tuple[object, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    return parts if any(part is Ellipsis for part in parts) else (*parts, ...)


def _broadcasts(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(given[::-1], shape[::-1], strict=False)
    return len(given) <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def _check_writable(target: Array) -> None:
    if isinstance(target, np.ndarray):
        problem = "" if target.flags.writeable else "it is read-only. Copy it first."
    elif target.is_inference() and not torch.is_inference_mode_enabled():
        problem = "it was made in inference mode. Clone it first."
    elif target.layout is not torch.strided:
        problem = "it is sparse. Make it dense first."
    elif target.is_quantized:
        problem = "it is quantised. Dequantise it first."
    elif not target.is_contiguous() and _is_expanded(target):
        problem = "it is expanded, so its rows share memory. Clone it first."
    else:
        problem = ""
    if problem:
        raise Fault("cannot write to the array", problem)


def _is_expanded(tensor: Tensor) -> bool:
    return any(s == 0 and n > 1 for s, n in zip(tensor.stride(), tensor.shape, strict=True))


def _check_graph_allows(target: Tensor, value: object) -> None:
    needs_grad = target.requires_grad or getattr(value, "requires_grad", False)
    if needs_grad and not autograd_allows_writing(target):
        raise Fault(
            "autograd forbids the write", "clone the array, or assign under torch.no_grad()."
        )


def _plan_column(column: list[object], selection: Selection, value: object) -> Write:
    if isinstance(column, CopiedColumn):
        raise Fault(
            "cannot write to per-row state",
            "its owner keeps it privately. Assign into a plain dict of the tensors instead.",
        )
    positions: Any = selection.positions(len(column))
    if isinstance(positions, int):
        positions, value = [positions], value if type(value) is Everywhere else [value]
    if type(value) is Everywhere:
        value = [value.number] * len(positions)
    if len(selection.parts) > 1 or (positions and isinstance(positions[0], list)):
        raise Fault("a column has one dimension", "assign whole rows, with a flat index.")
    if not isinstance(value, list) or len(value) != len(positions):
        raise Fault("a column needs one value a row", f"{brief(value)} for {len(positions)} rows.")
    updates = list(zip(positions, value, strict=True))

    def write() -> None:
        for position, entry in updates:
            column[position] = entry

    return write
