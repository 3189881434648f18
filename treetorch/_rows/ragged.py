"""`Ragged`, and the kinds of leaf whose rows lie end to end."""

import dataclasses
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, final, overload

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels, pages, segments
from .._arrays.indexing import Positions, as_positions, gather, take
from .._arrays.interop import as_tensor, is_number_sequence, numpy_copy, refuse_masked
from .._arrays.lazy import Lazy
from .._arrays.mapped import for_pickling
from .._arrays.segments import Segments, beside, is_jagged, jagged_arrays, places_of, with_offsets
from .._arrays.write import Footprint, Write
from .._move.convert import pin_memory
from .._move.move import to
from .._padding.arrays import SegmentPadder
from .._padding.lengths import LeftLengths
from .._padding.option import Pad
from .._padding.spec import Padding, padding_of
from .._tree import registry
from .._tree.classes import ARRAY_TYPES, Array, NumPyArray
from .._tree.column import rows_for_lightning
from .._tree.errors import ARRAY_ERRORS, BadArgument, Fault, brief, differs, located, unnamed, verb
from .._tree.metadata import Metadata
from .._tree.nodes.base import Children, Flat, HoldsArrays, Node, Purpose
from .._tree.structure import Group
from .._tree.value_checks import TracedPlace
from .dense import Dense
from .leaf import Leaf, Take, check_rows_to_pad
from .selection import Index, index_of, rows_at

A = TypeVar("A", Tensor, NumPyArray)

_Several = slice | Sequence[int] | Array

_to, _pin_memory = unnamed(to), unnamed(pin_memory)


@dataclasses.dataclass(init=False, repr=False, eq=False)
class _AsDataclass:
    """FSDP and DDP look for the outputs of a model in containers and dataclasses alone."""

    __slots__ = ()
    values: Any
    offsets: Any


@final
class Ragged(_AsDataclass, Generic[A]):
    """Rows of different length, end to end: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    It has rows in every verb, and a loader's `pad` makes a dense tensor of each batch of it.
    Unpadded, a batch is the input of padding-free attention.

    Args:
        values: A tensor or a NumPy array of numbers, which is not copied. It may be memory-mapped,
            or a `tt.data.Lazy`.
        offsets: Integers that do not decrease, one more than there are rows. Values before the
            first and after the last are left out.

    Examples:
        >>> ids = tt.Ragged(torch.tensor([5, 6, 7, 8]), [0, 3, 4])
        >>> ids[0], ids.positions()
        (tensor([5, 6, 7]), tensor([0, 1, 2, 0]))
        >>> tt.index({"ids": ids}, [1, 0])
        {'ids': Ragged(tensor([8, 5, 6, 7]), tensor([0, 1, 4]))}
        >>> ids[:, -2:]
        Ragged(tensor([6, 7, 8]), tensor([0, 2, 3]))
    """

    __slots__ = ("_segments",)
    __module__ = "treetorch"  # exported programs store the name that it is registered under

    @overload
    def __init__(self, values: A, offsets: Array | Sequence[int]) -> None: ...
    @overload
    def __init__(self: "Ragged[Any]", values: Lazy, offsets: Array | Sequence[int]) -> None: ...
    @verb
    def __init__(self, values: object, offsets: Array | Sequence[int]) -> None:
        self._segments = _checked(values, offsets)

    def __init_subclass__(cls) -> None:
        raise TypeError("Ragged cannot be subclassed. Make it a field of your class.")

    @staticmethod
    @verb
    def from_rows(rows: Iterable[object]) -> "Ragged[Any]":
        """From arrays or lists of numbers, which are copied, or from a jagged nested tensor.

        Lists get the dtypes that `collate` gives them.

        Examples:
            >>> tt.Ragged.from_rows([[5, 6], [], [7]])
            Ragged(tensor([5, 6, 7]), tensor([0, 2, 2, 3]))
        """
        if is_jagged(rows):
            return ragged_of(segments.from_jagged(rows))
        if not isinstance(rows, Iterable):
            raise BadArgument(TypeError, f"expected a list of rows, got {brief(rows)}.")
        return ragged_of(segments.segments_of_rows(list(rows)))

    @staticmethod
    @verb
    def from_padded(x: A, mask: Array | Sequence[Any]) -> "Ragged[A]":
        """A copy of the values of `x` where `mask` is true, with their gradients.

        Args:
            x: An array `[rows, length, ...]`.
            mask: `[rows, length]`, of bools or of zeros and ones. Or the length of each row, if
                `x` is padded on the right or `collate` gave these lengths.

        Examples:
            >>> tt.Ragged.from_padded(torch.tensor([[5, 6], [7, 0]]), [2, 1])
            Ragged(tensor([5, 6, 7]), tensor([0, 2, 3]))
        """
        if not (is_dense(x) and x.ndim > 1):
            raise BadArgument(
                TypeError, f"expected a dense array of numbers [rows, length], got {brief(x)}."
            )
        refuse_masked([x])
        inside = _as_mask(mask, *x.shape[:2])
        values: Any = take(x if isinstance(x, Tensor) else np.asarray(x), beside(inside, x))
        return ragged_of(with_offsets(values, segments.offsets_of(inside.sum(1))))

    @property
    def values(self) -> A:
        """All rows, end to end. They may be replaced by as many others."""
        return self._segments.values  # type: ignore[no-any-return]

    # Lightning and its like cast the fields of a dataclass by setting those of a copy.
    @values.setter
    @verb
    def values(self, values: A) -> None:
        if values is self._segments.values:
            return
        if not (is_dense(values) and len(values) == len(self._segments.values)):
            raise BadArgument(
                ValueError,
                f"expected a dense array of {len(self.values)} values, got {brief(values)}. For "
                "other rows, make a new Ragged.",
            )
        refuse_masked([values])
        self._segments = with_offsets(values, self._segments.offsets)

    @property
    def offsets(self) -> A:
        """int64, from 0 to `len(values)`, in the library and on the device of `values`."""
        return self._segments.offsets  # type: ignore[no-any-return]

    @offsets.setter
    @verb
    def offsets(self, offsets: A) -> None:
        if offsets is not self._segments.offsets:
            self._segments = _checked(self._segments.values, offsets)

    def __len__(self) -> int:
        return self._segments.rows

    def __iter__(self) -> Iterator[A]:
        return rows_for_lightning(len(self)) or iter(self._in_memory().unbind())

    def _in_memory(self) -> Segments:
        return self[:]._segments if type(self._segments.values) is Lazy else self._segments

    @overload
    def __getitem__(self, idx: int | np.integer[Any]) -> A: ...
    @overload
    def __getitem__(self, idx: tuple[int | np.integer[Any], slice]) -> A: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, idx: _Several | tuple[_Several, slice]) -> "Ragged[A]": ...
    @verb
    def __getitem__(self, idx: object) -> object:
        """A row, or a `Ragged` of the rows that a slice, positions or a mask select.

        A slice after those cuts each row as Python cuts a list, into a copy.
        """
        try:
            return Segmented(self).take(index_of(idx, len(self)))
        except ARRAY_ERRORS as error:
            raise located(error, ())  # noqa: B904 (it sets the cause)

    def lengths(self) -> A:
        """The length of each row."""
        return self._segments.lengths()  # type: ignore[no-any-return]

    def positions(self) -> A:
        """The place of each value in its row, from 0."""
        lengths = as_tensor(self.lengths())
        return beside(places_of(torch.zeros_like(lengths), lengths), self.values)  # type: ignore[no-any-return]

    @verb
    def padded(self, pad: float | Pad = 0) -> Tensor:
        """A new dense tensor, with the fill after each row or as a `Pad` says.

        Examples:
            >>> tt.Ragged.from_rows([[5, 6], [7]]).padded(tt.Pad(-1, side="left"))
            tensor([[ 5,  6], [-1,  7]])
        """
        padding = padding_of(pad, is_named=True)
        if padding.mask is not None:
            raise BadArgument(
                ValueError,
                "a mask needs a field to go beside. Pass tt.cat([{name: ragged}], pad=).",
            )
        stored = self._in_memory()
        return SegmentPadder(stored.values, padding).pad(stored)

    def to_nested(self) -> Tensor:
        """A jagged nested tensor over the same values."""
        return segments.to_jagged(self._in_memory())

    @verb
    def to(self, *args: object, **kwargs: Any) -> "Ragged[A]":
        """As `tt.to`, for the frameworks that move a batch by this method."""
        return _to(self, *args, **kwargs)

    @verb
    def pin_memory(self) -> "Ragged[A]":
        """As `tt.pin_memory`. `DataLoader(pin_memory=True)` calls it."""
        return _pin_memory(self)

    def __repr__(self) -> str:
        return f"Ragged({self.values!r}, {self.offsets!r})"

    def __getstate__(self) -> dict[str, object]:
        return {name: for_pickling(array) for name, array in self._segments._asdict().items()}

    def __setstate__(self, state: dict[str, object]) -> None:
        self._segments = Segments(**state)


def ragged_of(stored: Segments) -> Ragged[Any]:
    ragged: Ragged[Any] = object.__new__(Ragged)
    ragged._segments = stored
    return ragged


class Segmented(Leaf):
    """A `Ragged`."""

    precedence = 1

    def count(self) -> Any:
        if self.dim != 0:
            raise Fault("a Ragged", f"its rows are in dimension 0, not {self.dim}. Call padded().")
        return len(self.value)

    def arrays(self) -> Segments:
        return self.value._segments  # type: ignore[no-any-return]

    def stored(self) -> Any:
        return self.arrays()

    @staticmethod
    def of_arrays(*arrays: Any) -> Any:
        return ragged_of(Segments(*arrays))

    def over(self, *arrays: Any) -> Leaf:
        return Segmented(ragged_of(with_offsets(*arrays)))

    def by_kernel(self, stored: object, wanted: Positions, cuts: NumPyArray | None) -> object:
        taken = kernels.gather_segments(stored, wanted, None, cuts)
        return None if taken is None else self.of_arrays(*taken)

    def take(self, index: Index) -> Any:
        stored = self.stored()
        index, step = _with_cuts(index, stored.rows)
        wanted = index.positions(stored.rows)
        if type(stored.values) is Lazy:
            places, lengths = self._places(index, step)
            taken = with_offsets(stored.values._read(places.numpy()), segments.offsets_of(lengths))
        elif step > 1:
            places, lengths = self._places(index, step)
            taken = with_offsets(gather(stored.values, places), segments.offsets_of(lengths))
        elif isinstance(wanted, range) and not index.copies and index.cuts is None:
            taken = stored.span(wanted.start, wanted.stop)
        else:
            taken = segments.take_segments(stored, wanted, index.cuts)
        return taken.values if isinstance(index.known, int) else self.of_arrays(*taken)

    def _places(self, index: Index, step: int) -> tuple[Tensor, Tensor]:
        """Where the values that `index` takes lie, and how many are of each row."""
        stored = self.stored()
        starts, lengths = stored.spans(as_positions(index.positions(stored.rows)), index.cuts)
        lengths = -(-lengths // step)
        return places_of(starts, lengths, step), lengths

    def each_row(self, count: int) -> Sequence[Any]:
        return self.arrays().unbind()

    def rejoin(self, rows: Group) -> object:
        return self.of_arrays(*map(as_tensor, segments.segments_of_rows(rows)))

    def join(self, values: Group, padding: Padding | None, place: TracedPlace = None) -> Any:
        parts = [type(self)(value).arrays() for value in values]
        if self.dim in (1, -parts[0].values.ndim):
            _check_as_many_rows(parts)
            joined = segments.join_each_row(parts)
        else:
            self.count()  # which refuses another dimension
            joined = segments.join_segments(parts)
        if padding is None or not padding.is_named:
            return self.of_arrays(*joined)
        return SegmentPadder(joined.values, padding).pad(joined)

    def plan_write(self, index: Index, value: Any, written: Footprint) -> Write:
        """Rows keep their lengths, since they lie end to end."""
        stored = self.stored()
        index, step = _with_cuts(index, stored.rows)
        (places, lengths), is_one = self._places(index, step), isinstance(index.known, int)
        if not is_one and (type(value) is Ragged or is_jagged(value)):
            given = value._segments if type(value) is Ragged else segments.from_jagged(value)
            value, is_as_long = given.values, given.lengths().tolist() == lengths.tolist()
        else:
            is_as_long = is_one and tuple(getattr(value, "shape", ()))[:1] == (len(places),)
        # With fewer dimensions, the values would be broadcast across the rows.
        if getattr(value, "ndim", 0) and not (is_as_long and value.ndim == stored.values.ndim):
            raise Fault(
                "the rows of a Ragged keep their lengths",
                "pass a number, an array like the one row, or a Ragged of rows as long and with as "
                "many dimensions. A tt.Column can hold rows that change their shape.",
            )
        return Dense(stored.values).plan_write(Index((places,)), value, written)

    def mapped_extents(self) -> list[range]:
        stored = self.stored()
        return [] if stored is None else pages.mapped_extents(stored.values)

    def mapped_spans(self, index: Index) -> Iterator[pages.Spans]:
        if self.mapped_extents():
            stored = self.stored()
            spans = stored.spans(as_positions(index.positions(stored.rows)), index.cuts)
            yield from pages.mapped_spans(stored.values, *spans)

    def lengths(self, dim: int, index: Index) -> NumPyArray:
        """The lengths of the rows. Only their first dimension can differ, so `dim` is ignored."""
        stored = self.stored()
        wanted = index.positions(stored.rows)
        if isinstance(wanted, range):
            offsets = stored.offsets[wanted.start : wanted.stop + 1]
            return numpy_copy(as_tensor(offsets[1:] - offsets[:-1]).long())
        return numpy_copy(stored.spans(wanted)[1])

    def fixed_size(self, axis: int) -> int | None:
        return _fixed_size(self.value.values, axis)

    def padder(self, padding: Padding, source: Leaf, among: Positions) -> Take:
        padder = SegmentPadder(self.arrays().values, padding)
        check_rows_to_pad(source, among, padding, 0, padder.dtype)
        stored, count = source.stored(), source.count()

        def take_padded(index: Index) -> object:
            batch = padder.by_kernel(stored, wanted := index.positions(count))
            if batch is not None:
                return batch
            taken = source.take(rows_at(wanted, cuts=padder.cuts))
            return padder.pad_truncated(type(self)(taken).arrays())

        return take_padded


def _fixed_size(values: Any, axis: int) -> int | None:
    return int(values.shape[axis]) if axis % values.ndim else None


def _with_cuts(index: Index, count: int) -> tuple[Index, int]:
    """Split `[rows, a:b:step]` into an index of the rows, which has the cuts, and the step."""
    if index.is_whole:
        return index, 1
    rows, part = Index(index.parts[:1]), index.parts[-1]
    if not (len(index.parts) == 2 and rows.is_whole and isinstance(part, slice)):
        raise Fault(
            "a Ragged gives whole rows only, or a slice of each",
            "pass an integer, a slice, a vector of positions or a 1-d mask, and after it at most "
            "a slice. Index the other dimensions of the result.",
        )
    rows.wanted(count)
    rows.cuts = segments.cuts_of(part)
    return rows, part.indices(0)[2]


def _check_as_many_rows(parts: Sequence[Segments]) -> None:
    for position, part in enumerate(parts):
        if part.rows != parts[0].rows:
            detail = f"{part.rows} rows against {parts[0].rows}. Along dim=1, each row is joined."
            raise differs(position, detail)


class Jagged(Segmented):
    """A jagged nested tensor."""

    def arrays(self) -> Segments:
        return segments.from_jagged(self.value)

    def stored(self) -> Any:
        """Its values and offsets without a copy, or None if there are gaps between the rows."""
        values, offsets, lengths = jagged_arrays(self.value)
        return Segments(values, offsets) if lengths is None else None

    @staticmethod
    def of_arrays(*arrays: Any) -> Any:
        return segments.to_jagged(Segments(*arrays))

    def take(self, index: Index) -> Any:
        if not index.is_whole:
            return Dense(self.value).take(index)
        lengths = self.value.lengths()
        if lengths is None:
            return super().take(index)
        values, offsets, _ = jagged_arrays(self.value)
        positions = as_positions(index.positions(len(lengths)))
        spans = segments.cut_spans(offsets[positions].long(), lengths[positions].long(), index.cuts)
        taken = segments.gather_spans(values, *spans)
        return taken.values if isinstance(index.known, int) else segments.to_jagged(taken)

    def plan_write(self, index: Index, value: Any, written: Footprint) -> Write:
        if self.stored() is None:
            raise Fault("cannot write to the array", "its rows have gaps. Call contiguous() first.")
        return super().plan_write(index, value, written)

    def lengths(self, dim: int, index: Index) -> NumPyArray:
        lengths = jagged_arrays(self.value)[2]
        if lengths is None:
            return super().lengths(dim, index)
        return numpy_copy(lengths[as_positions(index.positions(len(lengths)))].long())

    def fixed_size(self, axis: int) -> int | None:
        return _fixed_size(self.value.values(), axis)


def is_dense(values: Any) -> bool:
    """Whether it can be the values of a `Ragged`."""
    is_strided = isinstance(values, np.ndarray) or (
        isinstance(values, Tensor) and values.layout is torch.strided and not values.is_nested
    )
    return is_strided and is_number_sequence(values)


def _as_mask(given: Any, rows: int, width: int) -> Tensor:
    """A bool mask `[rows, width]`, from the mask or the lengths that a user gave."""
    try:
        mask = as_tensor(given if isinstance(given, ARRAY_TYPES) else np.array(given))
    except (TypeError, ValueError):
        raise BadArgument(TypeError, f"expected a mask or lengths, got {brief(given)}.") from None
    if mask.shape == (rows, width) and (mask.dtype == torch.bool or (mask.bool() == mask).all()):
        return mask.bool()
    if mask.shape == (rows,) and not (
        rows and (mask.is_floating_point() or mask.dtype == torch.bool)
    ):
        lengths, places = mask.long(), torch.arange(width, device=mask.device)
        if ((lengths >= 0) & (lengths <= width)).all():
            return (places.flip(0) if type(given) is LeftLengths else places) < lengths[:, None]
    raise BadArgument(
        ValueError,
        f"expected a mask of shape {(rows, width)} with only zeros and ones, or {rows} whole "
        f"lengths from 0 to {width}. Got {brief(given)}.",
    )


def _checked(values: Any, offsets: Any) -> Segments:
    if type(values) is Lazy:
        _checked(values._read(np.empty(0, np.int64)), [0])
    elif not is_dense(values):
        raise BadArgument(
            TypeError,
            f"values must be a dense array of numbers with a dimension, got {brief(values)}. "
            "Ragged.from_rows takes a list of rows, or a jagged tensor.",
        )
    refuse_masked([values, offsets])
    given = numpy_copy(offsets) if isinstance(offsets, Tensor) else np.asarray(offsets)
    if given.ndim != 1 or not len(given):
        raise BadArgument(
            ValueError, f"offsets must be a vector of rows + 1 entries, got shape {given.shape}."
        )
    if given.dtype.kind not in "iu":
        raise BadArgument(TypeError, f"offsets must be integers, got {given.dtype}.")
    if (falls := given[1:] < given[:-1]).any():
        row = int(falls.argmax())
        raise BadArgument(
            ValueError,
            f"offsets must not decrease, but row {row} is from {given[row]} to {given[row + 1]}. "
            "For lengths, pass 0 and their cumulative sums.",
        )
    first, last = int(given[0]), int(given[-1])
    if first < 0 or last > len(values):
        raise BadArgument(
            ValueError, f"offsets from {first} to {last} reach outside the {len(values)} values."
        )
    if type(values) is Lazy and (first, last) != (0, len(values)):
        raise BadArgument(
            ValueError,
            f"offsets from {first} to {last} leave out some of the {len(values)} values of a Lazy. "
            "Make rows of those too, and leave these out with tt.data.Subset.",
        )
    is_kept = isinstance(offsets, Tensor) and offsets.dtype == torch.int64
    stored = with_offsets(values, offsets if is_kept else given.astype(np.int64, copy=False))
    return stored if (first, last) == (0, len(values)) else stored.span(0, stored.rows)


class _RaggedNode(Node[Ragged[Any], int | None]):
    """Only the values are a leaf, so nothing casts the offsets. `extra` is how many they are."""

    def flatten(
        self, obj: Ragged[Any], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[int | None]:
        values, offsets = obj._segments
        count = len(values) if isinstance(values, ARRAY_TYPES) else None
        return (values,), Metadata(attrs=("values",), static={"offsets": offsets}, extra=count)

    def align(self, expected: Flat[int | None], found: Flat[int | None], position: int) -> Children:
        try:
            return super().align(expected, found, position)
        except Fault as fault:
            pair: list[Any] = [metadata.static["offsets"] for _, metadata in (found, expected)]
            if type(pair[0]) is type(pair[1]):
                own, first = (reprlib.repr((x[1:] - x[:-1]).tolist()) for x in pair)
                fault.detail = (
                    f"its offsets give rows of the lengths {own} against {first}. Pad them first."
                )
            raise

    def unflatten(self, metadata: Metadata[int | None], children: Children) -> Ragged[Any]:
        (values,), offsets = children, metadata.static["offsets"]
        if not isinstance(values, ARRAY_TYPES):
            return ragged_of(Segments(values, offsets))
        count = int(offsets[-1]) if metadata.extra is None else metadata.extra  # type: ignore[index]
        if tuple(values.shape[:1]) != (count,):
            raise Fault(
                "the values of a Ragged no longer fit its offsets",
                f"{brief(values)} for {count} values. Select rows with tt.index, or get the Ragged "
                "whole with is_leaf=lambda x: isinstance(x, tt.Ragged).",
            )
        return ragged_of(Segments(values, beside(offsets, values, copy=True)))


registry.set_node(_RaggedNode(Ragged, mutable=False))
torch.serialization.add_safe_globals([Ragged])
