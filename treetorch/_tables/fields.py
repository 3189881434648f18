"""The sorts of leaf that columns become, and the copying of their rows."""

import abc
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from .._arrays.dtypes import check_survives
from .._arrays.interop import as_tensor
from .._arrays.matrix import fill_matrix
from .._arrays.memory import aligned_zeros
from .._arrays.segments import Segments, offsets_in_numpy
from .._rows.ragged import ragged_of
from .._tree.builds import unflatten
from .._tree.classes import NumPyArray
from .._tree.column import Column
from .._tree.errors import ARRAY_ERRORS, Fault, located
from .._tree.structure import Structure
from .entries import Style, entries_of
from .layouts import (
    Keys,
    Numbers,
    contains,
    decoded,
    decoded_type,
    is_present,
    items_of,
    lengths_of,
)


class Field(abc.ABC):
    """One leaf of the tree, and the columns that it is made of."""

    sources: list[Keys]

    @abc.abstractmethod
    def read(self, columns: Mapping[Keys, Any]) -> Any:
        """A copy of all their rows."""

    def example(self, blanks: Mapping[Keys, Any]) -> Any:
        """A leaf that padding treats as it would treat this one."""
        return self.read(blanks)


@contextlib.contextmanager
def errors_at(keys: Keys) -> Iterator[None]:
    try:
        yield
    except (*ARRAY_ERRORS, pa.ArrowException) as error:
        raise located(error, keys)  # noqa: B904 (it sets the cause)


class Entries(Field):
    """A `Column`."""

    def __init__(self, keys: Keys, style: Style, numbers: Numbers | None = None) -> None:
        self.sources, self._style, self._numbers = [keys], style, numbers

    def read(self, columns: Mapping[Keys, Any]) -> Any:
        column = columns[self.sources[0]]
        if isinstance(column, Column):
            return column
        entries: Column[object] = Column()
        for chunk in _in_long_chunks(column):
            entries += entries_of(chunk, self._style)
        return entries

    def example(self, blanks: Mapping[Keys, Any]) -> Any:
        if self._numbers is None:
            return Column([None])
        entry = self._numbers.dtype.type(0)
        for size in reversed(self._numbers.shape):
            entry = [entry] * (size or 1)
        return Column([entry])


class Arrays(Field):
    """A tensor, or a `Ragged` if the rows may have any length."""

    def __init__(self, keys: Keys, numbers: Numbers, fill: Any) -> None:
        self.sources, self.numbers, self._fill = [keys], numbers, fill
        self._is_ragged = numbers.shape[:1] == (None,)
        self._shape = numbers.shape[self._is_ragged :]  # of a row, or of a value of the `Ragged`

    def read(self, columns: Mapping[Keys, Any]) -> Any:
        chunks = list(map(decoded, _in_long_chunks(columns[self.sources[0]])))
        items = [items_of(chunk) for chunk in chunks] if self._is_ragged else chunks
        values, start = new_array((sum(map(len, items)), *self._shape), self.numbers.dtype), 0
        for array in items:
            values[start : start + len(array)] = self.values_of(array, self._shape)
            start += len(array)
        return self._leaf_of(values, chunks)

    def over(self, chunk: Any, borrow: Callable[[NumPyArray], NumPyArray]) -> Any:
        """A leaf in the memory of `chunk`, unless that must be decoded or filled."""
        chunk = decoded(chunk)
        values = self.values_of(items_of(chunk) if self._is_ragged else chunk, self._shape)
        return self._leaf_of(borrow(values), [chunk])

    def _leaf_of(self, values: NumPyArray, chunks: list[Any]) -> Any:
        if not self._is_ragged:
            return as_tensor(values)
        lengths = np.concatenate([np.empty(0, np.int64), *map(lengths_of, chunks)])
        return ragged_of(Segments(as_tensor(values), torch.from_numpy(offsets_in_numpy(lengths))))

    def values_of(self, array: Any, shape: tuple[int, ...] = ()) -> NumPyArray:
        array, fill = decoded(array), self._fill
        gaps = array.null_count
        if gaps and fill is None:
            raise Fault("a gap that the file's statistics deny", "fill it with missing=.")
        present: NumPyArray
        if gaps == len(array):  # such an array may have no type at all
            present = np.empty((0, *shape), self.numbers.dtype)
        elif shape:
            present = self.values_of(items_of(array), shape[1:]).reshape(len(array) - gaps, *shape)
        elif not gaps or (fill != fill and pa.types.is_floating(array.type)):  # pyarrow writes NaN
            return array.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
        else:
            present = array.drop_null().to_numpy(zero_copy_only=False)
        if not gaps:
            return present
        values = np.full((len(array), *shape), fill, self.numbers.dtype)
        values[is_present(array)] = present
        return values


class Matrix(Field):
    """Columns of numbers, side by side."""

    def __init__(self, members: list[Arrays]) -> None:
        """Each of the `members` has the dtype of the matrix."""
        self.sources = [member.sources[0] for member in members]
        self._members, self._dtype = members, members[0].numbers.dtype

    def read(self, columns: Mapping[Keys, Any]) -> Any:
        pieces = [self._pieces_of(x, columns[x.sources[0]]) for x in self._members]
        matrix = new_array((len(columns[self.sources[0]]), len(pieces)), self._dtype)
        fill_matrix(matrix, pieces)
        return as_tensor(matrix)

    def _pieces_of(self, member: Arrays, column: Any) -> list[NumPyArray]:
        chunks = _in_long_chunks(column)
        if pa.types.is_integer(decoded_type(column.type)):
            advice = f"It is the column {member.sources[0][0]!r}. Cast it to floats, to round it."
            for chunk in chunks:
                check_survives(decoded(chunk).drop_null().to_numpy(), self._dtype, advice)
        return list(map(member.values_of, chunks))


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NumPyArray:
    return aligned_zeros(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def _in_long_chunks(column: Any) -> list[Any]:
    """Arrow joins many short chunks quicker, but categories or runs could outgrow their type."""
    if isinstance(column, pa.Array):
        return [column]
    kind, count = column.type, column.num_chunks
    if count == 1:
        return [column.chunk(0)]
    is_scattered = len(column) < 64 * count and column.get_total_buffer_size() < 1 << 31
    is_joined = is_scattered and not contains(kind, lambda x: decoded_type(x) is not x)
    return [column.combine_chunks()] if is_joined else column.chunks


class Fields(NamedTuple):
    """The tree that a table becomes."""

    fields: list[Field]
    paths: list[Keys]
    structure: Structure

    def read(self, columns: Mapping[Keys, Any], places: Iterable[int] | None = None) -> list[Any]:
        leaves = []
        for place in range(len(self.fields)) if places is None else places:
            with errors_at(self.paths[place]):
                leaves.append(self.fields[place].read(columns))
        return leaves

    def build(self, leaves: list[Any]) -> Any:
        return unflatten(self.structure, leaves)
