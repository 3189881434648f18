"""Rows of different length that lie end to end in one array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import ARRAY_TYPES
from .._tree.errors import Fault, brief
from . import kernels
from .basics import (
    Positions,
    as_positions,
    as_tensor,
    gather,
    has_values,
    is_number_sequence,
    is_ordinary,
)
from .join import end_to_end, with_blanks
from .numbers import join_number_lists, numbers_to_tensor
from .sharded import Sharded

_SHAPE_HINT = "The rows of a Ragged differ in their first dimension only. Use a tt.Column."
_LONG_ROW = 256  # from this mean length on, a slice a row is quicker than an index for each value


class Segments(NamedTuple):
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    The offsets are int64, beside the values, and run from 0 to the number of values.
    """

    values: Any
    offsets: Any

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def lengths(self) -> Any:
        return self.offsets[1:] - self.offsets[:-1]

    def span(self, start: int, stop: int) -> "Segments":
        """Consecutive rows, whose values are a view."""
        offsets = self.offsets[start : stop + 1]
        return Segments(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])

    def unbind(self) -> list[Any]:
        if isinstance(self.values, Tensor):
            return list(self.values.split_with_sizes(self.lengths().tolist()))
        return np.split(self.values, self.offsets[1:])[:-1]

    def spans(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The starts and the lengths of those rows."""
        starts, stops = (as_tensor(gather(self.offsets, p)) for p in (positions, positions + 1))
        return starts, stops - starts


def take_segments(source: Segments | Sharded, wanted: Positions) -> Segments:
    """A copy of those rows."""
    taken = kernels.gather_segments(source, wanted, None)
    return _gather(source, as_positions(wanted)) if taken is None else Segments(*taken)


def _gather(source: Segments | Sharded, positions: Tensor) -> Segments:
    if isinstance(source, Sharded):
        parts, positions = source.by_part(positions)
        pieces = [_gather(part, own) for part, own in parts]
        pieces = [Segments(source.promoted(values), offsets) for values, offsets in pieces]
        source = join_segments([source.model, *pieces])
    starts, lengths = source.spans(positions)
    # A copy should not claim to be backed by a file.
    values = source.values if isinstance(source.values, Tensor) else np.asarray(source.values)
    offsets = offsets_of(lengths)
    is_sliced = isinstance(values, np.ndarray) or (values.is_cpu and is_ordinary(values))
    if is_sliced and offsets[-1] > _LONG_ROW * len(lengths):
        spans = zip(starts.tolist(), lengths.tolist(), strict=True)
        return with_offsets(end_to_end([values[a : a + n] for a, n in spans], ""), offsets)
    return with_offsets(gather(values, places_of(starts, lengths)), offsets)


def with_offsets(values: Any, offsets: Any) -> Segments:
    return Segments(values, beside(offsets, values))


def beside(integers: Any, values: object, *, copy: bool = False) -> Any:
    """In the library of `values`, and on their device."""
    if isinstance(values, Tensor):
        # A copy to CUDA is staged before the call returns, so it need not wait for the stream.
        return as_tensor(integers).to(values.device, non_blocking=values.is_cuda, copy=copy)
    array = integers.numpy(force=True) if isinstance(integers, Tensor) else np.asarray(integers)
    return array.copy() if copy else array


def offsets_of(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def places_of(starts: Tensor, lengths: Tensor) -> Tensor:
    """Each start, and the numbers that follow it up to its length."""
    places = (starts - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
    return places + torch.arange(len(places), device=places.device)


def join_segments(parts: Sequence[Segments]) -> Segments:
    lengths = [as_tensor(part.lengths()) for part in parts]
    return with_offsets(
        end_to_end([part.values for part in parts], _SHAPE_HINT), offsets_of(torch.cat(lengths))
    )


def segments_of_rows(rows: list[Any]) -> Segments:
    """Of arrays, or of lists or tuples of numbers."""
    values = join_number_lists(rows) if {list, tuple}.issuperset(map(type, rows)) else None
    if values is None:
        arrays = with_blanks([_as_array(row, number) for number, row in enumerate(rows)])
        if not any(map(has_values, arrays)):  # an empty array tells more than an empty list
            blank = next((row[:0] for row in rows if isinstance(row, ARRAY_TYPES)), arrays[0])
            arrays = [
                blank if type(x) in (list, tuple) and not x else a
                for x, a in zip(rows, arrays, strict=True)
            ]
        is_numpy = all(isinstance(array, np.ndarray) for array in arrays)
        values = end_to_end(arrays if is_numpy else list(map(as_tensor, arrays)), _SHAPE_HINT)
    return with_offsets(values, offsets_of(numbers_to_tensor(list(map(len, rows)))))


def _as_array(row: Any, number: int) -> Any:
    array = join_number_lists([row]) if type(row) in (list, tuple) else row
    if not is_number_sequence(array):
        raise Fault(
            f"row {number} is not a sequence of numbers",
            f"{brief(row)}. Rows of anything else go in a tt.Column.",
        )
    return array


def is_jagged(value: object) -> bool:
    return type(value) is not Tensor and isinstance(value, Tensor) and value.layout is torch.jagged


def from_jagged(nested: Any) -> Segments:
    if nested.ndim < 2 or type(nested.shape[1]) is int:
        raise Fault(
            "a jagged tensor whose lengths are not in dimension 1", "transpose them back first."
        )
    values, offsets, lengths = nested.values(), nested.offsets().long(), nested.lengths()
    if lengths is None:
        return Segments(values, offsets).span(0, len(offsets) - 1)
    lengths = lengths.long()  # there are gaps between its rows
    return Segments(values[places_of(offsets[:-1], lengths)], offsets_of(lengths))


def to_jagged(segments: Segments) -> Tensor:
    values, offsets = map(as_tensor, segments)
    lengths = segments.lengths().tolist() or [0]
    # Without the longest, `to_padded_tensor` pads each row to the number of all values.
    return torch.nested.nested_tensor_from_jagged(
        values, offsets, min_seqlen=min(lengths), max_seqlen=max(lengths)
    )
