"""Collating what the samples have at one leaf."""

from collections.abc import Callable, Sequence
from operator import attrgetter, countOf
from types import NoneType
from typing import Any

import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import as_tensor, is_numeric, refuse_strided_nested
from .._arrays.copying import own_entries
from .._arrays.dtypes import in_common_dtype
from .._arrays.join import are_tensors_of_one_dtype, check_shapes, with_blanks
from .._arrays.numbers import is_number_list, is_number_type, join_number_lists, numbers_to_tensor
from .._arrays.pad import Fill, fills_for, mark_padded
from .._arrays.pad_samples import Padded, Padding
from .._arrays.pad_spec import PadOption
from .._arrays.shared_memory import is_shareable, shared_if_large
from .._rows.kinds import WHOLE_TYPES
from .._rows.ragged import Ragged
from .._tree.classes import ARRAY_TYPES, SCALAR_TYPES
from .._tree.column import Column
from .._tree.errors import ARRAY_ERRORS, Fault, brief, kind_differs
from .._tree.hidden import HiddenArrays
from .._tree.registry import is_node
from .._tree.structure import Group, Structure
from .rules import Join

_WHOLE_VALUES = (list, set, frozenset, Ragged)

_shape = attrgetter("shape")
_layout = attrgetter("shape", "dtype", "is_cpu", "requires_grad")


class LeafCollator(HiddenArrays):
    """The options of one `collate` call. With `shares`, large stacks are made in shared memory."""

    def __init__(self, padding: Padding | None, ragged: bool, shares: bool) -> None:
        self.padding = padding
        self.ragged = ragged
        self.shares = shares

    def is_leaf(self, values: Group) -> bool:
        """Whether a collection is one value of its sample, rather than a node to transpose."""
        first = values[0]
        if type(first) is dict or not isinstance(first, _WHOLE_VALUES):
            return first is None and countOf(map(type, values), NoneType) < len(values)
        if type(first) is list:
            if self._are_sequences(values):
                return True
            # Whether a list is transposed must not depend on the luck of equal lengths.
            return self.ragged and (not self.finds(first) or _lengths_differ(values))
        return isinstance(first, WHOLE_TYPES) or (
            isinstance(first, (set, frozenset)) and not self.finds(first)
        )

    def _are_sequences(self, values: Group) -> bool:
        if self.padding is None:
            return False
        return is_number_list(next((v for v in values if type(v) is list and v), []))

    def collate(self, structure: Structure, groups: list[Group], pad: PadOption) -> list[Any]:
        """The leaves of the batch. Those that `pad` covers are `Padded`."""
        if pad is not None:
            return self.collate_as_told(structure, groups, fills_for(pad, structure))
        leaves, declined = attempt = kernels.collate(groups, self._allocate())
        if not declined:
            return leaves
        return kernels.finish(structure, attempt, self._collate_leaf, groups)

    def collate_as_told(
        self, structure: Structure, groups: list[Group], ways: Sequence[Fill | Join | None]
    ) -> list[Any]:
        attempt = kernels.collate(list(map(_for_kernel, groups, ways)), self._allocate())
        return kernels.finish(structure, attempt, self._as_told, groups, ways)

    def _allocate(self) -> kernels.Allocate | None:
        return shared_if_large if self.shares else None

    def _as_told(self, values: Group, way: Fill | Join | None) -> object:
        return way(values) if callable(way) else self._collate_leaf(values, way)

    def padded(self, sequences: Group, fill: Fill) -> Tensor:
        result = self._collate_leaf(sequences, fill)
        if not isinstance(result, Padded):
            raise Fault("a row is not a sequence of numbers", f"{brief(sequences[0])}.")
        return result.batch

    def _collate_leaf(self, values: Group, fill: Fill | None = None) -> object:
        """Each `_at_once` method gives None unless the values are all alike, as they mostly are."""
        first = values[0]
        result: object = None
        if fill is not None and self.padding is not None:
            result = self.padding.for_fill(fill).by_kernel(values, fill)
        if result is not None:
            return result
        if isinstance(first, Tensor):
            result = self._tensors_at_once(values, fill)
        elif type(first) is list and self._are_sequences(values):
            result = self._lists_at_once(values, fill)
        elif is_number_type(type(first)):
            are_numbers = all(map(is_number_type, set(map(type, values))))
            result = numbers_to_tensor(values) if are_numbers else None
        elif not (isinstance(first, ARRAY_TYPES) and is_numeric(first)):
            side = "right" if self.padding is None else self.padding.side
            result = mark_padded(_gather(values, self), first, fill, side)
        return self._one_by_one(values, fill) if result is None else result

    def _tensors_at_once(self, values: Group, fill: Fill | None) -> Tensor | Padded | None:
        if not are_tensors_of_one_dtype(values) or values[0].is_nested:
            return None
        try:
            if fill is not None and values[0].ndim:
                return self._pad(values, fill)
            return self._stack(values)
        except ARRAY_ERRORS:  # one by one, they meet the error again or turn out to be empty
            return None

    def _stack(self, tensors: Group) -> Tensor:
        first = tensors[0]
        is_shared = self.shares and is_shareable(first)
        if is_shared and _all_equal(tensors, type) and _all_equal(tensors, _layout):
            out = shared_if_large((len(tensors), *first.shape), first.dtype)
            return torch.stack(tensors, out=out)
        return torch.stack(tensors)

    def _lists_at_once(self, values: Group, fill: Fill | None) -> Padded | None:
        if fill is None or self.padding is None or countOf(map(type, values), list) != len(values):
            return None
        padding = self.padding.for_fill(fill)
        joined = join_number_lists(values) if padding.takes_sequences() else None
        if joined is None:
            return None
        if not joined.numel() and isinstance(fill.value, float):
            joined = joined.double()
        return padding.scatter(joined, list(map(len, values)), fill)

    def _one_by_one(self, values: Group, fill: Fill | None) -> Tensor | Padded | Column[Tensor]:
        tensors = [self._to_tensor(values, position) for position in range(len(values))]
        refuse_strided_nested(tensors)
        is_padded = fill is not None and tensors[0].ndim > 0
        if self.ragged and not is_padded and not _all_equal(tensors, _shape):
            # Each array stays as it is, but an empty list has no dtype of its own.
            alike = zip(values, tensors, with_blanks(tensors), strict=True)
            column = Column(blank if type(x) is list else own for x, own, blank in alike)
            return column if self.shares else own_entries(column)  # a worker copies as it shares
        if any(tensor.is_nested for tensor in tensors):
            raise Fault(
                "a jagged tensor in a sample",
                "its rows cannot be stacked or padded with those of the other samples. Name the "
                "field in ragged=[...] to get a Column, or make it a tt.Ragged.",
            )
        if fill is not None and is_padded:
            return self._pad(in_common_dtype(with_blanks(tensors)), fill)
        check_shapes(tensors, None, "Pass pad=... to pad them, or ragged=True to get a Column.")
        return self._stack(list(in_common_dtype(tensors)))

    def _pad(self, tensors: Sequence[Tensor], fill: Fill) -> Padded:
        return (self.padding or Padding("right", 1)).for_fill(fill).stack(tensors, fill)

    def _to_tensor(self, values: Group, position: int) -> Tensor:
        value = values[position]
        if isinstance(value, ARRAY_TYPES) and is_numeric(value):
            return as_tensor(value)
        if is_number_type(type(value)):
            return numbers_to_tensor([value])[0]
        if self.padding is not None and type(value) is list:
            tensor = join_number_lists([value])
            if tensor is None:
                raise Fault(
                    f"input {position} is not a sequence of numbers",
                    f"{brief(value)}. Wrap it in a tt.Column to gather it as it is.",
                )
            return tensor
        raise kind_differs(position, value, values[0])


def _for_kernel(values: Group, way: Fill | Join | None) -> Group | None:
    is_padded = way is not None and isinstance(values[0], ARRAY_TYPES) and values[0].ndim
    return None if is_padded or callable(way) else values


def _all_equal(values: Group, key: Callable[[object], object]) -> bool:
    return countOf(map(key, values), key(values[0])) == len(values)


def _lengths_differ(values: Group) -> bool:
    return len({len(value) for value in values if type(value) is list}) > 1


def _gather(values: Group, hidden: HiddenArrays) -> Column[object]:
    """Values that make no tensor, one a row. None is a gap among them."""
    if type(values[0]) in SCALAR_TYPES and _all_equal(values, type):
        return Column(values)
    first = next(value for value in values if value is not None)
    first = values[0] if is_node(first) else first
    for position, value in enumerate(values):
        is_data = is_number_type(type(value)) or (
            isinstance(value, ARRAY_TYPES) and is_numeric(value)
        )
        is_gap = value is None and not is_node(first)
        is_other = type(value) is not type(first) and (is_node(value) or is_node(first))
        if is_data or (is_other and not is_gap):
            raise kind_differs(position, value, values[0])
        if not is_node(value):
            hidden.refuse(value)
    return own_entries(Column(values))
