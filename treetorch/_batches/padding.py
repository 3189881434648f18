"""What a loader's `pad` does to each leaf, and the lengths that `group_by` counts."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays.basics import (
    Positions,
    as_tensor,
    has_values,
    is_number_sequence,
    is_numeric,
    torch_dtype,
)
from .._arrays.numbers import join_number_lists
from .._arrays.pad import Fill, fills_for, pad_alike
from .._arrays.pad_samples import Padding
from .._arrays.pad_segments import SegmentPadder
from .._arrays.pad_spec import Pad, PadOption, dims_of
from .._arrays.sharded import Sharded, model_of, parts_of
from .._collate.leaf import LeafCollator
from .._rows.kinds import ARRAY, COLUMN, RAGGED, Kind
from .._rows.ragged import Ragged, segments_in
from .._rows.rows import Rows
from .._rows.take import take_rows
from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.errors import ARRAY_ERRORS, BadArgument, Fault, brief, located
from .._tree.names import by_name
from .._tree.objects import is_object_array
from .._tree.structure import each_leaf, leaf_paths


class Padder(NamedTuple):
    fill: Fill
    take: Callable[[Positions], object]  # those rows of its leaf, padded


def padders_for(rows: Rows, pad: PadOption) -> list[Padder | None]:
    """One for each leaf that `pad` changes. What it cannot be applied to is refused at once."""
    if pad is None:
        return [None] * len(rows.leaves)
    if rows.dim:
        raise BadArgument(ValueError, "pad needs the rows in dimension 0. Leave dim=0.")
    fills = fills_for(pad, rows.structure)
    return each_leaf(rows.structure, _padder_for, rows.leaves, rows.kinds, fills)


def _padder_for(leaf: Any, kind: Kind, fill: Fill | None) -> Padder | None:
    if fill is None:
        return None
    if kind == RAGGED:
        source = leaf if type(leaf) is Sharded else segments_in(leaf)
        padder = SegmentPadder(model_of(source), fill)
        _check_longest(leaf, kind, fill)
        _check_objection(leaf, kind, fill, torch_dtype(model_of(source).values.dtype))
        return Padder(fill, functools.partial(padder.take, source))
    if kind == COLUMN or _holds_objects(leaf):
        return _for_sequences(leaf, kind, fill)
    if kind != ARRAY or fill.declared is None or not is_numeric(model_of(leaf)):
        return None

    def take(wanted: Positions) -> object:
        return pad_alike([take_rows(leaf, kind, wanted)], fill, 0)[0]

    take(range(0))
    return Padder(fill, take)


def _holds_objects(leaf: object) -> bool:
    return is_object_array(model := model_of(leaf)) and model.ndim == 1


def _entries(leaf: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(parts_of(leaf))


def _is_blank(entry: object) -> bool:
    if isinstance(entry, ARRAY_TYPES):
        return not has_values(entry)
    return type(entry) is list and not entry


def _for_sequences(leaf: Any, kind: Kind, fill: Fill) -> Padder | None:
    """The first entry with values tells whether they are sequences, for all batches."""
    told = (x for x in _entries(leaf) if x is not None and not _is_blank(x))
    arrays = (x for x in _entries(leaf) if isinstance(x, ARRAY_TYPES))
    first: Any = next(itertools.chain(told, arrays, _entries(leaf)), None)
    first = join_number_lists([first]) if type(first) is list else first
    if not is_number_sequence(first):
        return None
    if not all(issubclass(cls, (list, *ARRAY_TYPES)) for cls in set(map(type, _entries(leaf)))):
        rows = enumerate(_entries(leaf))
        row, other = next((n, x) for n, x in rows if not isinstance(x, (list, *ARRAY_TYPES)))
        raise Fault(
            f"row {row} is not a sequence of numbers",
            f"{brief(other)}. Make a gap [], or exempt the field with pad={{name: None}}.",
        )
    blank = as_tensor(first[:0])
    fill.as_dtype(blank.dtype)
    _check_longest(leaf, kind, fill)
    _check_objection(leaf, kind, fill, blank.dtype)
    collator = LeafCollator(Padding("right", 1), ragged=False, shares=False)

    def take(wanted: Positions) -> object:
        taken: Any = take_rows(leaf, kind, wanted, copy=False)
        if all(map(_is_blank, taken)):  # they have no say in the dtype
            taken = [blank if np.ndim(x) == 1 else blank.new_empty(x.shape) for x in taken]
        return collator.padded(list(taken), fill)

    return Padder(fill, take)


def _check_objection(leaf: object, kind: Kind, fill: Fill, dtype: torch.dtype) -> None:
    """Rows of different length are padded in some batch, so the call need not wait for that one."""
    if fill.objection is not None and len(set(_lengths(leaf, kind, 0).tolist())) > 1:
        raise fill.objection(dtype)


def _check_longest(leaf: object, kind: Kind, fill: Fill) -> None:
    pad = fill.declared
    if pad is None or pad.length is None or (kind == RAGGED and _first_dim(pad) != 0):
        return
    lengths, limit = _lengths(leaf, kind, _first_dim(pad)), np.ravel(pad.length)[0]
    if len(lengths) and lengths[row := lengths.argmax()] > limit:
        raise Fault(
            f"row {row} is too long",
            f"{lengths[row]} against Pad(length={pad.length}). Cut it first, or raise the length.",
        )


class Grouping(NamedTuple):
    lengths: NumPyArray  # that each row takes up in a batch
    is_padded: bool
    # Where a later dimension was found to differ, the size that all rows have in their first.
    shared_size: int | None = None


def grouping_for(
    rows: Rows, name: Hashable, padders: list[Padder | None], *, counts_tokens: bool
) -> Grouping:
    if not isinstance(name, Hashable):
        raise BadArgument(TypeError, f"group_by takes one name or path, got {brief(name)}.")
    named = by_name("group_by", {name: True}, rows.structure)
    paths = [path for path, x in zip(leaf_paths(rows.structure), named, strict=True) if x]
    if len(paths) != 1:
        found = [path.dotted() for path in paths]
        raise Fault(f"group_by names {len(paths)} fields", f"{found}. Give the path of one.")
    place = named.index(True)
    leaf, kind, padder = rows.leaves[place], rows.kinds[place], padders[place]
    declared = None if padder is None else padder.fill.declared
    pad = declared or Pad()
    try:
        dim = 0 if kind == RAGGED else _first_dim(pad)
        lengths = _lengths(leaf, kind, dim)
        if kind != RAGGED and declared is None and (dim := _dim_that_differs(leaf, counts_tokens)):
            return Grouping(_lengths(leaf, kind, dim), padder is not None, int(lengths.max()))
    except ARRAY_ERRORS as error:
        raise located(error, paths[0])  # noqa: B904 (it sets the cause)
    if pad.length is not None:
        return Grouping(np.full_like(lengths, np.ravel(pad.length)[0]), True)
    return Grouping(lengths + -lengths % (pad.multiple_of or 1), padder is not None)


def _dim_that_differs(leaf: object, counts_tokens: bool) -> int:
    """That is the one which a bare fill pads. A budget of tokens needs there to be exactly one."""
    shapes = {_shape(entry) for entry in _entries(leaf)} - {(0,)}
    ndims = set(map(len, shapes))
    if len(ndims) != 1 or ndims == {1}:
        return 0
    differing = [dim for dim, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    if counts_tokens and len(differing) != 1:
        raise Fault(
            "max_tokens could count more than one dimension",
            f"the rows differ in {f'dimensions {differing}' if differing else 'none'}. Give this "
            "field a tt.Pad(dim=...), whose first dim counts, or give your own lengths to "
            "tt.data.BatchSampler.",
        )
    return differing[0] if differing else 0


def _shape(entry: Any) -> tuple[int, ...]:
    """Of an array, or of lists of numbers that are nested evenly. Anything else has a length."""
    if isinstance(entry, ARRAY_TYPES):
        return tuple(entry.shape)
    if type(entry) is list and entry and type(entry[0]) is list:
        tensor = join_number_lists([entry])
        return (len(entry),) if tensor is None else tuple(tensor.shape)
    return (len(entry),)


def _first_dim(pad: Pad) -> int:
    return dims_of(pad)[0]


def _lengths(leaf: Any, kind: Kind, dim: int) -> NumPyArray:
    if kind == RAGGED:
        parts = leaf.parts if type(leaf) is Sharded else [segments_in(leaf)]
        return np.concatenate([as_tensor(part.lengths()).numpy(force=True) for part in parts])
    if not (kind == COLUMN or _holds_objects(leaf)):
        raise Fault(
            "its rows do not differ in length",
            "name a Ragged or a column of sequences. tt.data.BatchSampler takes any lengths.",
        )
    return np.array([_length(x, dim, row) for row, x in enumerate(_entries(leaf))], np.int64)


def _length(entry: Any, dim: int, row: int) -> int:
    if dim == 0 and isinstance(entry, Sequence | Ragged):
        return len(entry)
    if _is_blank(entry) and np.ndim(entry) == 1:
        return 0
    shape = np.shape(entry) if isinstance(entry, (list, *ARRAY_TYPES)) else ()
    if not -len(shape) <= dim < len(shape):
        raise Fault(f"row {row} has no length", f"{brief(entry)} lacks dimension {dim}.")
    return int(shape[dim])
