"""Rows of different length that lie end to end in one array."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.errors import Fault, brief
from . import kernels
from .indexing import Positions, as_positions, gather, sorting_order
from .interop import as_tensor, has_values, is_number_sequence, is_ordinary, numpy_copy
from .join import join_arrays, with_blanks
from .numbers import join_number_lists, numbers_to_tensor

_SHAPE_HINT = "The rows of a Ragged differ in their first dimension only. Use a tt.Column."
_NO_END = 2**62
LONG_ROW = 256  # from this mean length on, a slice a row is quicker than an index for each value


class Segments(NamedTuple):
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    The offsets are int64, beside the values, and run from 0 to the number of values.
    """

    values: Any
    offsets: Any

    @property
    def rows(self) -> int:
        return int(self.offsets.shape[0]) - 1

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

    def spans(self, positions: Tensor, cuts: NumPyArray | None = None) -> tuple[Tensor, Tensor]:
        """The starts and the lengths of those rows, or of the parts that `cuts` leave of them.

        `cuts` has the bounds of a slice for each row, or one pair for all.
        """
        starts, stops = (as_tensor(gather(self.offsets, p)) for p in (positions, positions + 1))
        return cut_spans(starts.long(), (stops - starts).long(), cuts)


def cut_spans(starts: Tensor, lengths: Tensor, cuts: NumPyArray | None) -> tuple[Tensor, Tensor]:
    if cuts is None:
        return starts, lengths
    first, last = (
        torch.where(bound < 0, bound + lengths, bound).clamp(min=0).minimum(lengths)
        for bound in as_tensor(cuts).to(lengths.device).unbind(1)
    )
    return starts + first, (last - first).clamp(min=0)


def cuts_of(part: slice) -> NumPyArray:
    """The bounds of a slice without a step, as the `cuts` of all rows."""
    bounds = (part.start or 0, _NO_END if part.stop is None else part.stop)
    return np.array([[max(min(operator.index(x), _NO_END), -_NO_END) for x in bounds]], np.int64)


def take_segments(stored: Segments, wanted: Positions, cuts: NumPyArray | None = None) -> Segments:
    """A copy of those rows."""
    taken = kernels.gather_segments(stored, wanted, None, cuts)
    if taken is not None:
        return Segments(*taken)
    return gather_spans(stored.values, *stored.spans(as_positions(wanted), cuts))


def gather_spans(values: Any, starts: Tensor, lengths: Tensor) -> Segments:
    """A copy of the rows that lie there. It is the plain form of the kernel for segments."""
    # A copy should not claim to be backed by a file.
    values = values if isinstance(values, Tensor) else np.asarray(values)
    offsets = offsets_of(lengths)
    is_sliced = isinstance(values, np.ndarray) or (values.is_cpu and is_ordinary(values))
    if is_sliced and offsets[-1] > LONG_ROW * len(lengths):
        spans = zip(starts.tolist(), lengths.tolist(), strict=True)
        return with_offsets(join_arrays([values[a : a + n] for a, n in spans], 0), offsets)
    return with_offsets(gather(values, places_of(starts, lengths)), offsets)


def with_offsets(values: Any, offsets: Any) -> Segments:
    return Segments(values, beside(offsets, values))


def beside(integers: Any, values: object, *, copy: bool = False) -> Any:
    """`integers` in the library of `values`, and on their device."""
    if isinstance(values, Tensor):
        tensor = as_tensor(integers)
        if not (values.is_cuda and tensor.is_cpu):
            return tensor.to(values.device, copy=copy)
        # It need not wait for the stream. Pinned memory would be read after the call has returned,
        # when the caller may have reused it, so the source is a clone that nobody else has.
        return tensor.clone().to(values.device, non_blocking=True)
    if isinstance(integers, Tensor):
        return numpy_copy(integers)
    return np.array(integers) if copy else np.asarray(integers)


def offsets_of(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def places_of(starts: Tensor, lengths: Tensor, step: int = 1) -> Tensor:
    """Each start, and the numbers that follow it, as many as its length."""
    places = starts.sub(lengths.cumsum(0) - lengths, alpha=step).repeat_interleave(lengths)
    return places.add_(torch.arange(len(places), device=places.device), alpha=step)


def offsets_in_numpy(lengths: NumPyArray) -> NumPyArray:
    """`offsets_of`. For the few rows of a batch, NumPy takes a fraction of torch's time."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def places_in_numpy(starts: NumPyArray | int, lengths: NumPyArray) -> NumPyArray:
    """`places_of` in NumPy, for the same reason."""
    places: NumPyArray = (starts - (np.add.accumulate(lengths) - lengths)).repeat(lengths)
    places += np.arange(len(places))
    return places


def sort_by_run(
    places: NumPyArray, starts: NumPyArray
) -> tuple[NumPyArray, NumPyArray, NumPyArray]:
    """The run of each place, the order that sorts the places by it, and how many each run has."""
    runs = kernels.runs_of(places, starts)
    return runs, sorting_order(runs, len(starts)), np.bincount(runs)


def by_run(places: NumPyArray, starts: NumPyArray) -> Iterator[tuple[int, NumPyArray]]:
    """Each run, from one of `starts` to the next, that has some `places`, and which those are."""
    _, order, counts = sort_by_run(places, starts)
    stop = 0
    for run in np.flatnonzero(counts).tolist():
        start, stop = stop, stop + counts[run]
        yield run, order[start:stop]


def join_segments(parts: Sequence[Segments]) -> Segments:
    lengths = [as_tensor(part.lengths()) for part in parts]
    values = join_arrays([part.values for part in parts], 0, hint=_SHAPE_HINT)
    return with_offsets(values, offsets_of(torch.cat(lengths)))


def join_each_row(parts: Sequence[Segments]) -> Segments:
    """Each row of the first part, followed by that row of the others."""
    rows, joined = parts[0].rows, join_segments(parts)
    in_turn = torch.arange(joined.rows, device="cpu").view(len(parts), rows).T.flatten()
    values, offsets = take_segments(joined, in_turn)
    return Segments(values, beside(offsets[:: len(parts)], values, copy=True))


def segments_of_rows(rows: list[Any]) -> Segments:
    """Lay rows end to end. Each is an array, or a list or tuple of numbers."""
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
        values = join_arrays(
            arrays if is_numpy else list(map(as_tensor, arrays)), 0, hint=_SHAPE_HINT
        )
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


def refuse_jagged(samples: Sequence[object]) -> None:
    if any(map(is_jagged, samples)):
        raise Fault(
            "a jagged tensor in a sample",
            "its rows cannot be stacked or padded with those of the other inputs. Name the "
            "field in ragged=[...] to get a Column, or make it a tt.Ragged.",
        )


def jagged_arrays(nested: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """A jagged tensor's values and offsets, and its lengths if there are gaps between its rows."""
    if nested.ndim < 2 or type(nested.shape[1]) is int:
        raise Fault(
            "a jagged tensor whose lengths are not in dimension 1", "transpose them back first."
        )
    return nested.values(), nested.offsets(), nested.lengths()


def from_jagged(nested: Any) -> Segments:
    values, offsets, lengths = jagged_arrays(nested)
    if lengths is None:
        return Segments(values, offsets.long()).span(0, len(offsets) - 1)
    return gather_spans(values, offsets[:-1].long(), lengths.long())


def to_jagged(segments: Segments) -> Tensor:
    values, offsets = map(as_tensor, segments)
    lengths = segments.lengths().tolist() or [0]
    # Without the longest, `to_padded_tensor` pads each row to the number of all values.
    return torch.nested.nested_tensor_from_jagged(
        values, offsets, min_seqlen=min(lengths), max_seqlen=max(lengths)
    )


def share_offsets(leaves: list[Any], places: Sequence[int]) -> list[Any]:
    """Give new jagged tensors of equal lengths one tensor of offsets, or torch cannot add them."""
    seen: dict[object, Tensor] = {}
    jagged = [place for place in places if is_jagged(leaves[place])] if len(places) > 1 else []
    for place in jagged if len(jagged) > 1 else ():
        nested = leaves[place]
        offsets = seen.setdefault((nested.device, *nested.offsets().tolist()), nested.offsets())
        if offsets is not nested.offsets() and nested.lengths() is None:
            leaves[place] = to_jagged(Segments(jagged_arrays(nested)[0], offsets))
    return leaves
