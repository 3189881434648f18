"""The kinds of leaf whose rows are not in memory until they are taken."""

import functools
from typing import Any, NoReturn

from .._arrays.indexing import Positions
from .._arrays.interop import numpy_copy
from .._arrays.lazy import Lazy, not_in_memory
from .._padding.arrays import pad_samples
from .._padding.spec import Padding
from .._tree.classes import NumPyArray
from .._tree.errors import Fault
from .._tree.objects import is_object_array
from .column import Objects
from .dense import Dense
from .leaf import Leaf, PaddedLeaf, Question
from .ragged import Ragged, Segmented
from .selection import Index, as_index_tensor, index_of, rows_at


def is_lazy(value: Any) -> bool:
    return type(value) is Lazy or (type(value) is Ragged and type(value.values) is Lazy)


class _Unread(Leaf):
    """Rows can be taken of it. What would read all of them, or write, is refused."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise not_in_memory()

    cut = each_row = is_alike = join = stack = plan_write = arrays = _refuse

    def count(self) -> Any:
        if self.dim != 0:
            raise Fault("a Lazy", f"its rows are in dimension 0, not {self.dim}.")
        return len(self.value)


class LazyDense(_Unread):
    """A `Lazy`."""

    @functools.cached_property
    def model(self) -> Leaf:
        blank = self.take(rows_at(range(0)))
        return (Objects if blank.ndim == 1 and is_object_array(blank) else Dense)(blank)

    def take(self, index: Index) -> Any:
        positions = as_index_tensor(index.positions(len(self.value), "a Lazy"))
        taken = self.value._read(positions.numpy() if index.is_strict else numpy_copy(positions))
        return Dense(taken).take(index_of(0)) if isinstance(index.known, int) else taken

    def per_row(self, question: Question, index: Index) -> NoReturn:
        raise Fault(
            "the lengths in a Lazy are not known",
            "all of it would have to be read. Give them to tt.data.BatchSampler, or store the rows "
            "end to end, as tt.Ragged(tt.data.Lazy(values), offsets).",
        )

    lengths = per_row  # type: ignore[assignment]

    def sizes(self, axis: int, index: Index) -> NumPyArray:
        if type(self.model) is Dense:
            return super().sizes(axis, index)
        entries = index.derived(self.take)
        return Objects(entries).lengths(axis, rows_at(range(len(entries))))

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        """Only the first sequence is checked beforehand. The others are checked in their batch."""
        if type(self.model) is Dense:
            return super().padded(padding, among)
        first = Objects(self.take(rows_at((range(self.count()) if among is None else among)[:1])))
        model = first.padded(padding)

        def take_padded(index: Index) -> object:
            entries = list(index.derived(self.take))
            return pad_samples(entries, padding).batch if entries else model.take(index)

        return self if model is first else PaddedLeaf(self, padding, take_padded)


class LazySegmented(_Unread, Segmented):
    """A `Ragged` whose values are a `Lazy`. Its offsets are in memory."""

    @functools.cached_property
    def model(self) -> Leaf:
        return Segmented(self.take(rows_at(range(0))))

    def stored(self) -> Any:
        return Segmented.arrays(self)

    def fixed_size(self, axis: int) -> int | None:
        return self.model.fixed_size(axis)
