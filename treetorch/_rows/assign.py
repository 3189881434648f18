"""`assign_`."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import torch

from .._arrays import kernels
from .._arrays.dtypes import fits
from .._arrays.interop import is_numeric, torch_dtype
from .._arrays.numbers import is_number_type
from .._arrays.write import Footprint, Write
from .._tree.builds import flatten, flatten_many
from .._tree.errors import Fault, differs, verb
from .._tree.metadata import Metadata
from .._tree.nodes.base import ROWS, check_static
from .._tree.objects import is_object_array
from .._tree.structure import Group, Structure, each_leaf, keys_of, leaf_paths, metadata_of
from .kinds import Classifier, leaf_of
from .lazy import is_lazy
from .leaf import Everywhere, Leaf
from .ragged import Ragged
from .rows import Rows, checked_rows
from .selection import index_of

T = TypeVar("T")

_GLANCED_ENTRIES = 64
_LEFT_OUT = object()
_NOTHING = Footprint([])


@verb
def assign_(tree: T, idx: object, values: object, *, partial: bool = False) -> T:
    """`array[idx] = value` for every array and column of `tree`, which is returned.

    Everything is checked before anything is written, and no integer is rounded or wrapped. What
    goes into a column is copied.

    Args:
        tree: The arrays and columns to write to.
        idx: What `index` takes.
        values: Has the structure of `tree`, with arrays or numbers that broadcast. A number may
            also stand for a whole subtree.
        partial: Let `values` leave fields out. Fields are then matched by name, so a dict may
            stand for any node, and one that is missing or None is not written.

    Examples:
        >>> buffer = {"obs": torch.zeros(2), "done": torch.zeros(2, dtype=torch.bool)}
        >>> tt.assign_(buffer, 1, {"obs": 0.5, "done": True})
        {'obs': tensor([0.0000, 0.5000]), 'done': tensor([False,  True])}
        >>> tt.assign_(buffer, 0, {"obs": 2.0}, partial=True)["obs"]
        tensor([2.0000, 0.5000])
        >>> tt.assign_(buffer, buffer["done"], 0)
        {'obs': tensor([2., 0.]), 'done': tensor([False, False])}
    """
    pairing = _Pairing()
    if partial:
        pairs, structure = pairing.of_some(tree, values, idx)
        given = [pair for pair in pairs if pair[0] is not None]
        if not given:
            return tree
    else:
        pairs, structure = pairing.of_all(tree, values)
        given = pairs
    if not kernels.write(given, idx):
        targets = [target for target, _ in pairs]
        rows = checked_rows(targets, structure, pairing, any_column=partial).unless_ambiguous()
        for write in filter(None, _writes_left(rows, pairs, idx)):
            write()
    return tree


def _writes_left(rows: Rows, pairs: list[Group], idx: object) -> list[Write | None]:
    """Check every leaf. If the kernel then takes the arrays, only the columns are left."""
    index = index_of(idx, rows.count).settled()  # it may be one of the arrays that are written
    stored = each_leaf(rows.structure, lambda leaf: leaf.arrays(), rows.leaves)
    of_arrays = [pair for pair, arrays in zip(pairs, stored, strict=True) if arrays]

    def plan_entries(leaf: Leaf, pair: Group, arrays: object) -> Write | None:
        return None if arrays else leaf.plan_write(index, pair[1], _NOTHING)

    if 0 < len(of_arrays) < len(pairs):
        with contextlib.suppress(Fault):  # the whole plan meets it again, or an earlier one
            columns = each_leaf(rows.structure, plan_entries, rows.leaves, pairs, stored)
            if kernels.write(of_arrays, idx):
                return columns
    written = Footprint([arrays[0] for arrays in stored if arrays])
    return each_leaf(
        rows.structure, lambda x, pair: x.plan_write(index, pair[1], written), rows.leaves, pairs
    )


class _Pairing(Classifier):
    """Pairs each leaf with its value. The pair of a leaf that is not written is `[None, None]`."""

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
    """An array gets the number itself, a column that of each row, and a constant stays as it is."""
    target, value = pair
    if type(value) is not Everywhere or isinstance(target, list) or is_lazy(target):
        return pair
    number, arrays = value.number, leaf_of(target).arrays()
    dtype = torch_dtype(arrays[0].dtype) if arrays and is_numeric(arrays[0]) else None
    # One number must serve floats, integers and flags alike, where they hold it exactly.
    if dtype and not (dtype.is_floating_point or dtype.is_complex) and fits(number, dtype):
        number = bool(number) if dtype is torch.bool else int(number)
    return [target, number if arrays else target]
