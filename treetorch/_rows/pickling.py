"""The rows of a tree or of `Shards` as plain data, for the pickles of what holds them."""

import copyreg
import itertools
from typing import Any

from .._arrays.mapped import for_pickling
from .._arrays.sharded import Sharded
from .._pickles import PickledPlainly
from .._tree.column import Column, CopiedColumn
from .._tree.treedef import TreeDef, structure_in
from .kinds import COLUMN, RAGGED, Classifier, Kind
from .pooling import pool_groups
from .ragged import ragged_of
from .rows import Rows


class HoldsRows(PickledPlainly):
    _rows: Rows
    _own_attributes = ("_rows",)

    def _stored(self) -> dict[str, Any]:
        return stored_rows(self._rows)

    def _restore(self, stored: dict[str, Any]) -> None:
        self._rows = restored_rows(stored)


def stored_rows(rows: Rows) -> dict[str, Any]:
    """The leaves go beside the structure, so that a mapped one can go as its place in the file."""
    stored = {"treedef": TreeDef(rows.structure), "rows": rows.count}
    sharded = {place: x for place, x in enumerate(rows.leaves) if type(x) is Sharded}
    if not sharded:
        leaves = [Column(x) if type(x) is CopiedColumn else for_pickling(x) for x in rows.leaves]
        return {**stored, "leaves": leaves}
    bounds = next(iter(sharded.values())).bounds.tolist()
    groups = [_in_each_shard(x, k, bounds) for x, k in zip(rows.leaves, rows.kinds, strict=True)]
    jagged = [place for place, leaf in sharded.items() if leaf.is_jagged]
    return {**stored, "shards": groups, "jagged": jagged}


def _in_each_shard(leaf: Any, kind: Kind, bounds: list[int]) -> list[object]:
    if type(leaf) is Sharded:
        return list(map(ragged_of if kind == RAGGED else for_pickling, leaf.parts))
    return [leaf[a:b] if kind == COLUMN else leaf for a, b in itertools.pairwise(bounds)]


def restored_rows(stored: dict[str, Any]) -> Rows:
    """What has two meanings is not refused again: the release that stored it had accepted it."""
    structure = structure_in(stored["treedef"])
    if "leaves" in stored:
        rows = Rows(stored["leaves"], structure, Classifier())
        return rows.with_leaves(rows.leaves, stored["rows"])
    rows, _ = pool_groups(stored["shards"], structure, Classifier(), as_one=True)
    for place in stored["jagged"]:
        rows.leaves[place].is_jagged = True
    return rows


# The `__getstate__` of a user's subclass may hand pickle its attributes as they are.
copyreg.pickle(Rows, lambda rows: (restored_rows, (stored_rows(rows),)))
