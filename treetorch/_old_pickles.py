"""Loading the pickles of versions 1 to 7, which name private modules and classes.

Nothing else knows of those versions. The package calls `keep_loading` once, as it is imported.
"""

import sys
import types
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from ._arrays.segments import Segments
from ._batches.loader import BatchLoader
from ._rows.ragged import ragged_of
from ._rows.rows import Rows
from ._tree.column import Column, CopiedColumn
from ._tree.treedef import TreeDef
from ._views.view import restored_rows
from .data import BatchSampler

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
    "_rows.": "assign index join pickling ragged rows shards",
    "_tables.": "verbs",
    "_tree.": "column errors metadata nodes.tensordicts paths registration treedef",
    "data.": "_sampling _splitting _tree_dataset",
    "func.": "_gradients _jacobians _products _scan _vmap",
    "tree.": "_compare _core _edit _flat",
    "utils.": "_devices _models _objects _tensors",
}
# The names that a module which still exists has lost.
_LOST_NAMES = {
    "_batches.batches": ["BatchSource"],
    "_batches.loader": ["_Cursor"],
    "_rows.rows": ["num_rows"],
    "_tree.nodes.tensordicts": ["_Layout"],
    "_tree.treedef": ["_restore"],
}
# Up to version 2, a loader kept its rows in a `batches.BatchSource`, with a reader for each leaf.
_READERS = ("Reader", "_TensorReader", "_NumpyReader", "_ColumnReader")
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
    Rows.__setstate__ = _become_rows  # type: ignore[attr-defined]
    _upgrade_states(BatchLoader, _upgrade_loader)
    _upgrade_states(BatchSampler, _upgrade_loader)


def _stand_in() -> types.ModuleType:
    """A module with every name that an old pickle may ask for."""
    names: State = {}
    for suffix in ("", ".data", ".distributed", ".func", ".tree", ".utils"):
        public: State = vars(sys.modules[f"{__package__}{suffix}"])
        names.update({name: public[name] for name in public["__all__"]})
    names.update({cls.__name__: cls for cls in (CopiedColumn, Rows, Segments, restored_rows)})
    # Pickle fills these with the attributes that they had, for the upgrades below to read.
    retired = (*_READERS, "BatchSource", "Cursor", "GroupedOrder", "RowOrder", "_Cursor")
    names.update({name: type(name, (), {}) for name in retired})
    names.update(__file__=__file__, Progress=_progress, _Layout=_Layout, _restore=_restore)
    names.update(Sharded=_Sharded)
    stand_in = types.ModuleType(f"{__package__}._retired")
    stand_in.__dict__.update(names)
    return stand_in


def _upgrade_states(cls: Any, upgrade: Callable[[State], State]) -> None:
    """Pickle hands an old state to today's class, so the upgrade goes before its `__setstate__`."""
    set_state = getattr(cls, "__setstate__", lambda self, state: self.__dict__.update(state))
    cls.__setstate__ = lambda self, state: set_state(self, upgrade(state))


def _retired_class(name: str) -> type:
    """Pickle asks the package itself for this one, which nothing raises or exports any more."""
    if name != _RETIRED_WARNING.__name__:
        raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
    return _RETIRED_WARNING


class _Layout:
    """The layout of a `TensorDict`, which is now stored as a plain tuple."""

    def __new__(cls, *fields: object) -> Any:
        return fields


def _restore(cls: type | None, metadata: Any, children: list[TreeDef], _leaves: int) -> TreeDef:
    treedef = TreeDef(None)
    treedef.__setstate__((Column if cls is CopiedColumn else cls, metadata, children))
    return treedef


class _Sharded:
    """One leaf of `Shards`, in versions 5 to 7."""

    def __init__(self, _: object, parts: list[Any], bounds: Any, *flags: object) -> None:
        self.parts = [ragged_of(part) if type(part) is Segments else part for part in parts]
        self.spans, self.is_jagged = list(pairwise(bounds.tolist())), flags[1]


def _become_rows(rows: Any, old: State) -> None:
    """Up to version 7, `Rows` were pickled by their attributes."""
    stored = {"treedef": old["treedef"], "rows": old["count"], "leaves": old["leaves"]}
    if sharded := {n: x for n, x in enumerate(old["leaves"]) if type(x) is _Sharded}:
        spans = next(iter(sharded.values())).spans
        stored["jagged"] = [place for place, leaf in sharded.items() if leaf.is_jagged]
        stored["shards"] = [
            x.parts if n in sharded else [x[a:b] if isinstance(x, list) else x for a, b in spans]
            for n, x in enumerate(stored.pop("leaves"))
        ]
    restored = restored_rows(stored)
    rows.__class__, rows.__dict__ = type(restored), vars(restored)


def _upgrade_loader(old: State) -> State:
    """Today's state of a `BatchLoader` or `BatchSampler`.

    The rest of `old` belongs to a subclass.
    """
    if "_seed" not in old:
        return old
    stored: State = {"seed_is_drawn": False, "follows_group": old.pop("_follows_group", False)}
    stored.update({name: old.pop(f"_{name}") for name in ("rank", "world_size", "uneven")})
    if "_source" in old:
        source = old.pop("_source")
        leaves = [reader.leaf for reader in source.readers]
        data = {"treedef": source.treedef, "rows": old["_count"], "leaves": leaves}
        old.update(_rows=restored_rows(data), _device=source.device)
    if "_rows" in old:
        stored["data"] = old.pop("_rows").stored()
        stored.update(
            {name: old.pop(f"_{name}", None) for name in ("pad", "device", "shared_size")}
        )
    order = old.pop("_order", None) or _only_order(old)
    stored.update(order=_plain_order(order), **_batching_of(order))
    upcoming, stored["left_at"] = old.pop("_progress", None) or _progress_of(old.pop("_cursor"))
    if stored["left_at"]:  # its position counted a short last step as a full one
        end = getattr(order, "length", order.identity["rows"])
        stored["left_at"]["position"] = min(stored["left_at"]["position"], end)
    # No fingerprint of torch's shuffling was kept, as in a state of version 1.
    stored["state"] = {"version": 3, **order.identity, **upcoming, "order": None}
    stored["state"]["seed"] = old.pop("_seed")
    return {**old, "treetorch": stored}


def _plain_order(order: Any) -> tuple[str, State]:
    identity = order.identity
    fields = {"rows": identity["rows"]}
    if identity["lengths"] is not None:
        fields.update(buckets=order.buckets, cuts=order.cuts, budget=identity["budget"])
        fields.update(shuffle=identity["shuffle"], lengths_digest=identity["lengths"])
        return "grouped", fields
    if identity["weights"] is not None:
        fields.update(thresholds=order.thresholds, weights_digest=identity["weights"])
        return "weighted", fields
    return "shuffled" if identity["shuffle"] else "sequential", fields


def _batching_of(order: Any) -> State:
    if budget := order.identity["budget"]:
        return {"batch_size": budget["batch_size"], "drop_last": budget["drop_last"]}
    return {"batch_size": order.step, "drop_last": order.drop_last}


def _only_order(old: State) -> Any:
    """Up to version 4, there was one kind of order."""
    identity = dict.fromkeys(("lengths", "weights", "budget"))
    identity.update(rows=old.pop("_count"), shuffle=old.pop("_shuffle"))
    step, drop_last = old.pop("_batch_size"), old.pop("_drop_last")
    return types.SimpleNamespace(identity=identity, step=step, drop_last=drop_last)


def _progress(upcoming: object, current: object) -> tuple[State, State | None]:
    """The cursors of the next pass, and of one that was left."""
    if current is None:
        return vars(upcoming), None
    skipped = max(vars(upcoming)["epoch"] - vars(current)["epoch"] - 1, 0)
    return vars(upcoming), {**vars(current), "epochs_skipped": skipped}


def _progress_of(cursor: Any) -> tuple[State, State | None]:
    """Up to version 3, one cursor said whether a pass had taken it."""
    place = {"epoch": cursor.epoch, "position": cursor.position, "epochs_skipped": 0}
    return (
        ({**place, "epoch": cursor.epoch + 1, "position": 0}, place)
        if cursor.is_taken
        else (place, None)
    )
