"""Loading the pickles of earlier releases, which name each class by the module that it was in."""

import importlib
import sys
import types
from typing import Any

from ._batches.orders import RowOrder
from ._batches.progress import Cursor, Progress
from ._rows.index import num_rows
from ._rows.kinds import ARRAY, COLUMN, CONSTANT
from ._rows.rows import Rows

_MOVED = {
    "_engine": "_tree",
    "_engine.column": "_tree.column",
    "_engine.errors": "_tree.errors",
    "_engine.metadata": "_tree.metadata",
    "_engine.nodes": "_tree.nodes",
    "_engine.nodes.tensordicts": "_tree.nodes.tensordicts",
    "_engine.paths": "_tree.paths",
    "_engine.registration": "_tree.registration",
    "_engine.treedef": "_tree.treedef",
    "_ops": "_rows",
    "_ops.all_gather": "_distributed.all_gather",
    "_ops.all_reduce": "_distributed.all_reduce",
    "_ops.assign": "_rows.assign",
    "_ops.batches": "_batches.batches",
    "_ops.collate": "_collate.collate",
    "_ops.convert": "_move.convert",
    "_ops.describe": "_describe",
    "_ops.index": "_rows.index",
    "_ops.join": "_rows.join",
    "_ops.loader": "_batches.loader",
    "_ops.move": "_move.move",
    "_ops.rows": "_rows.rows",
    "_ops.uncollate": "_collate.uncollate",
}
# Up to version 2, a loader kept its rows in a `batches.BatchSource`, with a reader for each leaf.
_RETIRED_MODULES = ("_ops.readers", "_batches.readers")
_READER_KINDS = {
    "Reader": CONSTANT,
    "_TensorReader": ARRAY,
    "_NumpyReader": ARRAY,
    "_ColumnReader": COLUMN,
}
# Versions 4 to 6 may hold a warning of this class.
_RETIRED_WARNING = type("AmbiguityWarning", (UserWarning,), {"__module__": __package__})


def keep_old_names() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = importlib.import_module(f"{__package__}.{new}")
    vars(sys.modules[f"{__package__}._rows.rows"])["num_rows"] = num_rows
    retired = types.ModuleType(f"{__package__}._retired")
    retired.__file__ = __file__
    for name in _READER_KINDS:
        setattr(retired, name, type(name, (), {}))
    for old in _RETIRED_MODULES:
        sys.modules[f"{__package__}.{old}"] = retired
    vars(sys.modules[f"{__package__}._batches.loader"])["_Cursor"] = type("_Cursor", (), {})
    vars(sys.modules[str(__package__)])["__getattr__"] = _retired_class


def _retired_class(name: str) -> type:
    """Pickle asks the package itself for this one, which nothing raises or exports any more."""
    if name != _RETIRED_WARNING.__name__:
        raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
    return _RETIRED_WARNING


def upgrade_loader(state: dict[str, Any]) -> dict[str, Any]:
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
    rows = object.__new__(Rows)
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
