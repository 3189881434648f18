"""Loading the pickles of versions 1 to 7, which name private modules and classes.

Nothing else knows of those versions. The package calls `keep_loading` once, as it is imported.
"""

import sys
import types
from collections.abc import Callable
from typing import Any

from ._arrays.segments import Segments
from ._arrays.sharded import Sharded
from ._batches.loader import BatchLoader
from ._batches.orders import RowOrder
from ._batches.progress import Cursor, Progress
from ._rows.kinds import ARRAY, COLUMN, CONSTANT
from ._rows.rows import Rows
from ._tree.column import CopiedColumn
from ._tree.treedef import TreeDef, structure_in

State = dict[str, Any]

# The private modules that those pickles name. One stand-in serves for all that no longer exist.
_MODULES = {
    "": "_describe _engine _mixin _ops",
    "_arrays.": "segments sharded",
    "_batches.": "batches loader orders progress readers rebatch",
    "_collate.": "allocate collate uncollate",
    "_distributed.": "all_gather all_reduce",
    "_engine.": "column errors metadata nodes nodes.tensordicts paths registration treedef",
    "_move.": "convert move",
    "_ops.": "all_gather all_reduce assign batches collate convert describe index join loader "
    "move readers rows uncollate",
    "_rows.": "assign index join ragged rows",
    "_tables.": "verbs",
    "_tree.": "column errors metadata nodes.tensordicts paths registration treedef",
    "data.": "_sampling _splitting _tree_dataset",
    "func.": "_gradients _jacobians _products _scan _vmap",
    "tree.": "_compare _core _edit _flat",
    "utils.": "_devices _models _objects _tensors",
}
# The names that a module which still exists has lost.
_LOST_NAMES = {
    "_batches.loader": ["_Cursor"],
    "_rows.rows": ["num_rows"],
    "_tree.treedef": ["_restore"],
}
# Up to version 2, a loader kept its rows in a `batches.BatchSource`, with a reader for each leaf.
_READER_KINDS = {
    "Reader": CONSTANT,
    "_TensorReader": ARRAY,
    "_NumpyReader": ARRAY,
    "_ColumnReader": COLUMN,
}
# Versions 4 to 6 may hold a warning of this class.
_RETIRED_WARNING = type("AmbiguityWarning", (UserWarning,), {"__module__": __package__})


def keep_loading() -> None:
    stand_in = _stand_in()
    for prefix, names in _MODULES.items():
        for name in names.split():
            sys.modules.setdefault(f"{__package__}.{prefix}{name}", stand_in)
    for module, lost in _LOST_NAMES.items():
        for name in lost:
            setattr(sys.modules[f"{__package__}.{module}"], name, getattr(stand_in, name))
    vars(sys.modules[str(__package__)])["__getattr__"] = _retired_class
    _upgrade_states(Rows, _upgrade_rows)
    _upgrade_states(BatchLoader, _upgrade_loader)


def _stand_in() -> types.ModuleType:
    """A module with every name that an old pickle may ask for."""
    stand_in = types.ModuleType(f"{__package__}._retired")
    names = vars(stand_in)
    for suffix in ("", ".data", ".distributed", ".func", ".tree", ".utils"):
        public = vars(sys.modules[f"{__package__}{suffix}"])
        names.update({name: public[name] for name in public["__all__"]})
    names.update({cls.__name__: cls for cls in (CopiedColumn, Rows, Segments, Sharded)})
    # Pickle fills these with the attributes that they had, for the upgrades below to read.
    names.update({name: type(name, (), {}) for name in (*_READER_KINDS, "BatchSource", "_Cursor")})
    names.update(__file__=__file__, _Layout=_Layout, _restore=_restore)
    return stand_in


def _upgrade_states(cls: Any, upgrade: Callable[[State], State]) -> None:
    """Pickle hands an old state to today's class, so the upgrade goes before its `__setstate__`."""
    set_state = getattr(cls, "__setstate__", lambda self, state: vars(self).update(state))
    cls.__setstate__ = lambda self, state: set_state(self, upgrade(state))


def _retired_class(name: str) -> type:
    """Pickle asks the package itself for this one, which nothing raises or exports any more."""
    if name != _RETIRED_WARNING.__name__:
        raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
    return _RETIRED_WARNING


class _Layout:
    """That of a `TensorDict`, which is now stored as a plain tuple."""

    def __new__(cls, *fields: object) -> Any:
        return fields


def _restore(*state_and_count: Any) -> TreeDef:
    treedef = TreeDef(None)
    treedef.__setstate__(state_and_count[:3])
    return treedef


def _upgrade_rows(state: State) -> State:
    structure = structure_in(state.pop("treedef"))
    return {**state, "structure": structure}


def _upgrade_loader(state: State) -> State:
    """The attributes of a `BatchLoader`, from those of any version."""
    if "_source" in state:
        state = _with_rows(state)
    if "_cursor" in state:
        state = _with_progress(state)
    return state if "_order" in state else _with_order(state)


def _with_order(state: dict[str, Any]) -> dict[str, Any]:
    """Up to version 4, there was one kind of order, and no padding."""
    order = RowOrder(*map(state.pop, ("_count", "_batch_size", "_shuffle", "_drop_last")))
    return {**state, "_order": order, "_pad": None}


def _with_progress(state: dict[str, Any]) -> dict[str, Any]:
    """Up to version 3, one cursor said whether a pass had taken it, and the rank was fixed."""
    old = state.pop("_cursor")
    cursor = Cursor(old.epoch, old.position)
    progress = Progress(Cursor(old.epoch + 1), cursor) if old.is_taken else Progress(cursor)
    return {**state, "_progress": progress, "_follows_group": False}


def _with_rows(state: dict[str, Any]) -> dict[str, Any]:
    source = state.pop("_source")
    rows: Any = object.__new__(Rows)
    rows.__setstate__(
        {
            "leaves": [reader.leaf for reader in source.readers],
            "kinds": [_READER_KINDS[type(reader).__name__] for reader in source.readers],
            "treedef": source.treedef,
            "dim": 0,
            "count": state["_count"],
        }
    )
    return {**state, "_rows": rows, "_device": source.device}
