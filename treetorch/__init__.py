"""Move, join, collate and batch nested collections of PyTorch tensors."""

from . import compat, data, distributed, func, tree, types, utils
from ._engine.column import Column
from ._engine.errors import TreeError
from ._engine.registration import register, register_leaf, static, unregister
from ._engine.registry import NAMESPACE
from ._mixin import TensorContainerMixin
from ._ops.assign import assign_
from ._ops.batches import iter_batches
from ._ops.collate import collate
from ._ops.convert import detach, from_numpy, pin_memory, to_numpy
from ._ops.describe import describe
from ._ops.index import index, split
from ._ops.join import cat, stack
from ._ops.loader import BatchLoader
from ._ops.move import to, to_
from ._ops.rows import num_rows
from ._ops.uncollate import uncollate

__version__ = "0.1.0"

__all__ = [
    "NAMESPACE",
    "BatchLoader",
    "Column",
    "TensorContainerMixin",
    "TreeError",
    "assign_",
    "cat",
    "collate",
    "compat",
    "data",
    "describe",
    "detach",
    "distributed",
    "from_numpy",
    "func",
    "index",
    "iter_batches",
    "num_rows",
    "pin_memory",
    "register",
    "register_leaf",
    "split",
    "stack",
    "static",
    "to",
    "to_",
    "to_numpy",
    "tree",
    "types",
    "uncollate",
    "unregister",
    "utils",
]
