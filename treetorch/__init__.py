"""Move, join, collate and batch nested collections of PyTorch tensors."""

from . import _old_pickles, compat, data, distributed, func, tree, types, utils
from ._batches.batches import Batches, iter_batches
from ._batches.loader import BatchLoader
from ._batches.rebatch import rebatch
from ._collate.allocate import allocate
from ._collate.collate import collate
from ._collate.uncollate import uncollate
from ._describe import describe
from ._mixin import TensorContainerMixin
from ._move.convert import detach, from_numpy, pin_memory, to_numpy
from ._move.move import to, to_
from ._padding.lengths import LeftLengths
from ._padding.option import Pad
from ._pickles import name_publicly
from ._rows.assign import assign_
from ._rows.index import index, num_rows, split
from ._rows.join import cat, stack
from ._rows.ragged import Ragged
from ._tables.verbs import from_table, to_table
from ._tree.builds import COMPILED
from ._tree.column import Column
from ._tree.errors import TreeError, TreeIndexError
from ._tree.optree_bridge import NAMESPACE
from ._tree.registration import register, register_leaf, static, unregister

__version__ = "0.1.0"

__all__ = [
    "COMPILED",
    "NAMESPACE",
    "BatchLoader",
    "Batches",
    "Column",
    "LeftLengths",
    "Pad",
    "Ragged",
    "TensorContainerMixin",
    "TreeError",
    "TreeIndexError",
    "allocate",
    "assign_",
    "cat",
    "collate",
    "compat",
    "data",
    "describe",
    "detach",
    "distributed",
    "from_numpy",
    "from_table",
    "func",
    "index",
    "iter_batches",
    "num_rows",
    "pin_memory",
    "rebatch",
    "register",
    "register_leaf",
    "split",
    "stack",
    "static",
    "to",
    "to_",
    "to_numpy",
    "to_table",
    "tree",
    "types",
    "uncollate",
    "unregister",
    "utils",
]

name_publicly(globals(), *map(vars, (data, distributed, func, tree, utils)))
_old_pickles.keep_loading()
