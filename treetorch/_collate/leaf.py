"""Collating what the samples have at one leaf."""

from collections.abc import Callable, Sequence
from operator import attrgetter, countOf
from types import NoneType
from typing import Any

import torch

from .._arrays import kernels
from .._arrays.copying import own_entries
from .._arrays.dtypes import in_common_dtype
from .._arrays.interop import is_number_sequence, is_numeric
from .._arrays.join import are_tensors_of_one_dtype, check_shapes, with_blanks
from .._arrays.numbers import is_number_list, is_number_type, numbers_to_tensor, sample_tensors
from .._arrays.segments import refuse_jagged
from .._arrays.shared_memory import is_shareable, shared_if_large
from .._arrays.subclasses import in_class_of
from .._padding.arrays import pad_samples
from .._padding.option import PadOption
from .._padding.spec import Padding, mark_padded, paddings_by_name
from .._rows.kinds import WHOLE_TYPES
from .._rows.ragged import Ragged
from .._tree.classes import ARRAY_TYPES, SCALAR_TYPES
from .._tree.column import Column
from .._tree.errors import ARRAY_ERRORS, kind_differs
from .._tree.hidden import HiddenArrays
from .._tree.registry import is_node
from .._tree.structure import Group, Structure
from .rules import Join, Rules

_WHOLE_VALUES = (list, set, frozenset, Ragged)

_shape = attrgetter("shape")
_layout = attrgetter("shape", "dtype", "is_cpu", "requires_grad")


class LeafCollator(HiddenArrays):
    """The options of one `collate` call. With `shares`, large stacks are made in shared memory."""

    rules: Rules | None = None

    def __init__(self, pad: PadOption, ragged: bool, shares: bool) -> None:
        self.pad, self.ragged, self.shares = pad, ragged, shares

    def is_leaf(self, values: Group) -> bool:
        """Whether a collection is one value of its sample, rather than a node to transpose."""
        first = values[0]
        if self.rules is not None and self.rules.takes_whole(values):
            return True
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
        if self.pad is None:
            return False
        first = next((v for v in values if type(v) is list and v), [])
        if is_number_list(first):
            return True
        # Lists of different length in a list are fields, unless their dimension is to be padded.
        paddings = filter(None, paddings_by_name(self.pad).values())
        return not all(x.pads_only_length for x in paddings) and is_number_list(first, even=False)

    def collate(
        self, structure: Structure, groups: list[Group], ways: Sequence[Padding | Join | None] = ()
    ) -> list[Any]:
        """The leaves of the batch. Those that are padded come as `Padded`."""
        plain = list(map(_for_kernel, groups, ways)) if ways else groups
        leaves, declined = attempt = kernels.collate(
            plain, shared_if_large if self.shares else None
        )
        if not declined:
            return leaves
        return kernels.finish(structure, attempt, self._leaf, groups, ways or [None] * len(groups))

    def _leaf(self, values: Group, way: Padding | Join | None) -> object:
        if callable(way):
            return way(values)
        first = values[0]
        is_list = type(first) is list and self._are_sequences(values)
        if way is not None and (is_list or is_number_sequence(first)):
            return pad_samples(values, way)
        if way is not None and way.is_own and way.dtype:
            numbers = self._leaf(values, None)
            return way.cast(numbers) if isinstance(numbers, torch.Tensor) else numbers
        if is_number_type(type(first)):
            if all(map(is_number_type, set(map(type, values)))):
                return numbers_to_tensor(values)
        elif not (is_list or (isinstance(first, ARRAY_TYPES) and is_numeric(first))):
            return mark_padded(_gather(values, self), first, way)
        elif are_tensors_of_one_dtype(values) and not first.is_nested:
            try:
                return self._stack(values)
            except ARRAY_ERRORS:  # one by one, they meet the error again or turn out to be ragged
                pass
        return self._one_by_one(values)

    def _stack(self, tensors: Group) -> Any:
        first = tensors[0]
        is_shared = self.shares and is_shareable(first)
        if is_shared and _all_equal(tensors, type) and _all_equal(tensors, _layout):
            out = shared_if_large((len(tensors), *first.shape), first.dtype)
            return torch.stack(tensors, out=out)
        return in_class_of(tensors, torch.stack(tensors))

    def _one_by_one(self, values: Group) -> object:
        tensors = sample_tensors(values, takes_lists=self.pad is not None)
        if self.ragged and not _all_equal(tensors, _shape):
            # Each array stays as it is, but an empty list has no dtype of its own.
            alike = zip(values, tensors, with_blanks(tensors), strict=True)
            column = Column(blank if type(x) is list else own for x, own, blank in alike)
            return column if self.shares else own_entries(column)  # a worker copies as it shares
        refuse_jagged(tensors)
        check_shapes(tensors, None, "Pass pad=... to pad them, or ragged=True to get a Column.")
        return in_class_of(tensors, self._stack(list(in_common_dtype(tensors))))


def _for_kernel(values: Group, way: Padding | Join | None) -> Group | None:
    if way is None:
        return values
    is_padded = isinstance(values[0], ARRAY_TYPES) and values[0].ndim
    return None if is_padded or callable(way) or way.dtype else values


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
