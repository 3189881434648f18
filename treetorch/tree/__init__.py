"""Functions over trees, with the names and argument order of `jax.tree`."""

from .._tree.metadata import Metadata
from .._tree.paths import Attr, Path
from .._tree.treedef import TreeDef
from ._compare import assert_close
from ._edit import at, combine, partition
from ._flat import from_flat_dict, ravel, to_flat_dict
from ._traversal import (
    all,
    broadcast,
    flatten,
    flatten_with_path,
    leaves,
    map,
    map_with_path,
    reduce,
    structure,
    transpose,
    unflatten,
)

__all__ = [
    "Attr",
    "Metadata",
    "Path",
    "TreeDef",
    "all",
    "assert_close",
    "at",
    "broadcast",
    "combine",
    "flatten",
    "flatten_with_path",
    "from_flat_dict",
    "leaves",
    "map",
    "map_with_path",
    "partition",
    "ravel",
    "reduce",
    "structure",
    "to_flat_dict",
    "transpose",
    "unflatten",
]
