"""Collating what the samples have at one leaf."""

from collections.abc import Callable, Sequence
from operator import attrgetter, countOf

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import as_tensor, is_numeric, torch_dtype
from .._arrays.join import check_shapes
from .._arrays.numbers import is_number_list, is_number_type, join_number_lists, numbers_to_tensor
from .._arrays.pad import Fill
from .._arrays.pad_samples import Padded, Padding
from .._arrays.shared_memory import Pending, is_shareable
from .._tree.classes import ARRAY_TYPES, SCALAR_TYPES
from .._tree.column import Column
from .._tree.errors import ARRAY_ERRORS, Fault, brief, kind_differs
from .._tree.hidden import HiddenArrays
from .._tree.registry import is_node
from .._tree.structure import Group

_Batch = Tensor | Padded | Pending

_shape = attrgetter("shape")
_shape_and_dtype = attrgetter("shape", "dtype")
_layout = attrgetter("shape", "dtype", "is_cpu", "requires_grad")


class LeafCollator:
    """The options of one `collate` call. With `defers`, a stack comes back as a `Pending`."""

    def __init__(self, padding: Padding | None, *, ragged: bool, defers: bool) -> None:
        self.padding = padding
        self.ragged = ragged
        self.defers = defers
        self.hidden = HiddenArrays()

    def is_leaf(self, values: Group) -> bool:
        """Whether a collection is one value of its sample, rather than a node to transpose."""
        first = values[0]
        if type(first) is list:
            if self._are_sequences(values):
                return True
            # Whether a list is transposed must not depend on the luck of equal lengths.
            return self.ragged and (not self.hidden.finds(first) or _lengths_differ(values))
        return isinstance(first, Column) or (
            isinstance(first, (set, frozenset)) and not self.hidden.finds(first)
        )

    def _are_sequences(self, values: Group) -> bool:
        if self.padding is None:
            return False
        return is_number_list(next((v for v in values if type(v) is list and v), []))

    def collate(self, values: Group, fill: Fill | None) -> object:
        """Each `_at_once` method gives None unless the values are all alike, as they mostly are."""
        first = values[0]
        result: object
        if isinstance(first, Tensor):
            result = self._tensors_at_once(values, fill)
        elif isinstance(first, np.ndarray) and is_numeric(first):
            result = self._numpy_at_once(values, fill)
        elif type(first) is list and self._are_sequences(values):
            result = self._lists_at_once(values, fill)
        elif is_number_type(type(first)):
            kinds = set(map(type, values))
            result = numbers_to_tensor(values, kinds) if all(map(is_number_type, kinds)) else None
        else:
            result = _gather(values, self.hidden)
        return self._one_by_one(values, fill) if result is None else result

    def _tensors_at_once(self, values: Group, fill: Fill | None) -> _Batch | None:
        first = values[0]
        if fill is not None and first.ndim:
            return self._pad(values, fill) if _all_equal(values, type) else None
        if not self.defers:
            try:
                return torch.stack(values)
            except ARRAY_ERRORS:
                return None
        if is_shareable(first) and _all_equal(values, type) and _all_equal(values, _layout):
            shape = (len(values), *first.shape)
            return Pending(shape, first.dtype, lambda out: torch.stack(values, out=out))
        return None

    def _numpy_at_once(self, values: Group, fill: Fill | None) -> _Batch | None:
        first = values[0]
        if type(first) not in (np.ndarray, np.memmap) or not first.ndim:
            return None
        if not _all_equal(values, type):
            return None
        if self.defers and fill is None and _all_equal(values, _shape_and_dtype):
            return Pending(
                (len(values), *first.shape),
                torch_dtype(first.dtype),
                lambda out: np.concatenate(values, out=out.flatten(0, 1).numpy()),
            )
        try:
            lengths = list(map(len, values))
            # Several times faster than `np.stack`. It checks the dtypes and the later dimensions.
            joined = as_tensor(np.concatenate(values, casting="no"))
        except (TypeError, ValueError):
            return None
        if fill is not None and self.padding is not None:
            return self.padding.scatter(joined, lengths, fill) if first.ndim == 1 else None
        if countOf(lengths, len(first)) != len(values):
            return None
        return joined.contiguous().view(len(values), *first.shape)

    def _lists_at_once(self, values: Group, fill: Fill | None) -> Padded | None:
        if fill is None or self.padding is None or countOf(map(type, values), list) != len(values):
            return None
        joined = join_number_lists(values)
        if joined is None:
            return None
        if not joined.numel() and isinstance(fill.value, float):
            joined = joined.double()
        return self.padding.scatter(joined, list(map(len, values)), fill)

    def _one_by_one(self, values: Group, fill: Fill | None) -> _Batch | Column[Tensor]:
        tensors = [self._to_tensor(values, position) for position in range(len(values))]
        # An empty list tells neither its dtype nor its other dimensions.
        blanks = [i for i, value in enumerate(values) if type(value) is list and not value]
        model = next((tensor for tensor in tensors if tensor.numel()), tensors[0])
        for position in blanks:
            tensors[position] = model.new_empty(0, *model.shape[1:])
        if fill is not None and tensors[0].ndim:
            return self._pad(tensors, fill)
        if self.ragged and not _all_equal(tensors, _shape):
            return Column(tensors)
        check_shapes(tensors, None, "Pass pad=... to pad them, or ragged=True to get a Column.")
        return torch.stack(tensors)

    def _pad(self, tensors: Sequence[Tensor], fill: Fill) -> Padded:
        return (self.padding or Padding("right", 1)).stack(tensors, fill)

    def _to_tensor(self, values: Group, position: int) -> Tensor:
        value = values[position]
        if isinstance(value, ARRAY_TYPES) and is_numeric(value):
            return as_tensor(value)
        if is_number_type(type(value)):
            return numbers_to_tensor([value], {type(value)})[0]
        if self.padding is not None and type(value) is list:
            tensor = join_number_lists([value])
            if tensor is None:
                raise Fault(
                    f"input {position} is not a sequence of numbers",
                    f"{brief(value)}. Wrap it in a tt.Column to gather it as it is.",
                )
            return tensor
        raise kind_differs(position, value, values[0])


def _all_equal(values: Group, key: Callable[[object], object]) -> bool:
    return countOf(map(key, values), key(values[0])) == len(values)


def _lengths_differ(values: Group) -> bool:
    return len({len(value) for value in values if type(value) is list}) > 1


def _gather(values: Group, hidden: HiddenArrays) -> Column[object]:
    """Values that make no tensor, one a row."""
    first = values[0]
    if type(first) in SCALAR_TYPES and _all_equal(values, type):
        return Column(values)
    for position, value in enumerate(values):
        is_data = is_number_type(type(value)) or (
            isinstance(value, ARRAY_TYPES) and is_numeric(value)
        )
        if is_data or (type(value) is not type(first) and (is_node(value) or is_node(first))):
            raise kind_differs(position, value, first)
        if not is_node(value):
            hidden.refuse(value)
    return Column(values)
