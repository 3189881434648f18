"""Taking rows of one leaf by their positions, which are in range and not negative."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import Positions, along, as_positions, gather
from .._arrays.copying import own_entries
from .._arrays.join import join_arrays
from .._arrays.segments import take_segments, to_jagged
from .._arrays.sharded import Sharded
from .._tree.classes import Array
from .kinds import COLUMN, CONSTANT, RAGGED, Kind, entries_at
from .ragged import ragged_like, ragged_of, segments_in


def take_rows(leaf: Any, kind: Kind, wanted: Positions, dim: int = 0, copy: bool = True) -> object:
    """Without `copy`, a range gives a view."""
    if kind == CONSTANT:
        return leaf
    if type(leaf) is Sharded:
        return _of_shards(leaf, kind, wanted)
    if kind == RAGGED:
        segments = segments_in(leaf)
        if not copy and isinstance(wanted, range):
            return ragged_like(leaf, segments.span(wanted.start, wanted.stop))
        return ragged_like(leaf, take_segments(segments, wanted))
    if kind == COLUMN:
        taken: object = _of_column(leaf, wanted)
    else:
        taken = _of_array(leaf, wanted, dim and dim % leaf.ndim, copy)
    return own_entries(taken, strict=kind == COLUMN) if copy else taken


def _of_array(array: Array, wanted: Positions, dim: int, copy: bool) -> Any:
    if copy and isinstance(array, np.memmap):  # a copy should not claim to be backed by a file
        array = np.asarray(array)
    if isinstance(wanted, range) and (
        not isinstance(array, Tensor) or array.layout is torch.strided
    ):
        span = slice(wanted.start, wanted.stop)
        view = array[along(dim, span) if dim else span]
        return (view.clone() if isinstance(view, Tensor) else view.copy()) if copy else view
    return gather(array, as_positions(wanted), dim)


def _of_column(column: list[object], wanted: Positions) -> list[object]:
    if isinstance(wanted, range):
        return column[wanted.start : wanted.stop]
    return entries_at(column, wanted.tolist())


def _of_shards(leaf: Sharded, kind: Kind, wanted: Positions) -> object:
    if kind == RAGGED:
        segments = take_segments(leaf, wanted)
        return to_jagged(segments) if leaf.is_jagged else ragged_of(segments)
    parts, places = leaf.by_part(as_positions(wanted))
    pieces = [leaf.promoted(_of_array(part, own, 0, copy=True)) for part, own in parts]
    return gather(join_arrays(pieces or [leaf.model], 0, leaf.fill, stacks=False), places)
