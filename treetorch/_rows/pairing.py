"""Finding, for each leaf of a tree that is written to, the value that goes there."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from .._arrays.basics import is_numeric, torch_dtype
from .._arrays.dtypes import fits
from .._arrays.numbers import is_number_type
from .._tree.builds import flatten, flatten_many
from .._tree.classes import ARRAY_TYPES, Array
from .._tree.errors import Fault, differs
from .._tree.metadata import Metadata
from .._tree.nodes.base import ROWS, check_static
from .._tree.objects import is_object_array
from .._tree.structure import Group, Structure, keys_of, leaf_paths, metadata_of
from .kinds import Classifier
from .leaf import Everywhere
from .ragged import Ragged

_GLANCED_ENTRIES = 64
_LEFT_OUT = object()


class Pairing(Classifier):
    """For one call of `assign_`. The pair of a leaf that is not written is `[None, None]`."""

    is_partial = False
    has_numbers = False

    def of_all(self, tree: object, values: object) -> tuple[list[Group], Structure]:
        pairs, structure = flatten_many([tree, values], self.ends_at, ROWS, None, self.stand_in)
        return list(map(_with_number, pairs)) if self.has_numbers else pairs, structure

    def of_some(self, tree: object, values: object, idx: object) -> tuple[list[Group], Structure]:
        self.is_partial = True
        pairs, structure = self.of_all(tree, values)
        for place, (target, value) in enumerate(pairs):
            if value is None and _could_take_none(target, idx):
                raise Fault(
                    "None for a field that could hold it",
                    "it could be a value, or leave the field out. To leave it out, pass a dict "
                    "without that key. To write None, give the index as a list of rows, and a list "
                    "of None.",
                    leaf_paths(structure)[place],
                )
            if value is None or value is _LEFT_OUT:
                pairs[place] = [None, None]
        return pairs, structure

    def ends_at(self, pair: Group) -> bool:
        target, value = pair
        if self.is_partial and (value is None or value is _LEFT_OUT):
            return True
        if not isinstance(target, list):
            return type(target) is Ragged
        # A list can be a node only opposite one as long. Otherwise its start says enough.
        could_be_node = type(value) is list and len(value) == len(target)
        is_cut = type(target) is list and not could_be_node
        return self.is_column(target[:_GLANCED_ENTRIES] if is_cut else target)

    def stand_in(
        self, node: object, metadata: Metadata[object], arity: int, value: object
    ) -> list[object] | None:
        # A number opposite a node without arrays would be lost, so it is left to be an error.
        if is_number_type(type(value)) and self.finds(node):
            self.has_numbers = True
            return [Everywhere(value)] * arity
        if type(value) is Everywhere:
            return [value] * arity
        fields = _fields_of(value, metadata) if self.is_partial else None
        return None if fields is None else _in_order(fields, metadata.path_keys(arity))


def _fields_of(value: object, wanted: Metadata[object]) -> Mapping[Hashable, object] | None:
    """The children of a node by their names, if they have names."""
    if type(value) is dict:
        return value
    children, structure = flatten(value, lambda child: child is not value, ROWS)
    if structure is None:
        return None
    found = metadata_of(structure)
    if found.keys is None and not 0 < len(found.attrs) == len(children):
        return None
    shared = {name: wanted.static[name] for name in found.static if name in wanted.static}
    check_static(shared, found.static, 1)
    return dict(zip(keys_of(structure), children, strict=True))


def _in_order(fields: Mapping[Hashable, object], names: Sequence[Hashable]) -> list[object]:
    if unknown := fields.keys() - names:
        name = next(name for name in fields if name in unknown)
        raise differs(1, f"it has the extra field {name!r}. Those to write are {list(names[:20])}.")
    return [fields.get(name, _LEFT_OUT) for name in names]


def _could_take_none(target: object, idx: object) -> bool:
    is_one_row = is_number_type(type(idx)) or getattr(idx, "ndim", None) == 0
    return is_object_array(target) or (is_one_row and isinstance(target, list))


def _with_number(pair: Group) -> Group:
    """An array gets the number itself, and a constant stays as it is."""
    target, value = pair
    if type(value) is not Everywhere or isinstance(target, list):
        return pair
    array = target.values if type(target) is Ragged else target
    if not isinstance(array, ARRAY_TYPES):
        return [target, target]
    return [target, _as_sort_of(array, value.number) if is_numeric(array) else value.number]


def _as_sort_of(array: Array, number: Any) -> object:
    """One number must serve floats, integers and flags alike, where they hold it exactly."""
    dtype = torch_dtype(array.dtype)
    if dtype.is_floating_point or dtype.is_complex or not fits(number, dtype):
        return number
    return bool(number) if dtype is torch.bool else int(number)
