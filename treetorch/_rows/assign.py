"""`assign_`."""

import contextlib
from typing import TypeVar

from .._arrays import kernels
from .._arrays.write import Footprint, Write
from .._tree.errors import Fault, verb
from .._tree.structure import Group, each_leaf
from .leaf import Leaf
from .pairing import Pairing
from .rows import Rows, checked_rows, unless_ambiguous
from .selection import index_of

T = TypeVar("T")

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
    pairing = Pairing()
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
        rows = unless_ambiguous(checked_rows(targets, structure, pairing, any_column=partial))
        for write in filter(None, _writes_left(rows, pairs, idx)):
            write()
    return tree


def _writes_left(rows: Rows, pairs: list[Group], idx: object) -> list[Write | None]:
    """Check every leaf. If the kernel then takes the arrays, only the columns are left."""
    index = index_of(idx, rows.count).settled()  # it may be one of the arrays that are written
    stored = [leaf.arrays() for leaf in rows.leaves]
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
