"""Pickles name a class or function by its module, so a module that moves keeps its old name."""

import importlib
import sys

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
    "_ops.readers": "_batches.readers",
    "_ops.rows": "_rows.rows",
    "_ops.uncollate": "_collate.uncollate",
}


def keep_old_module_names() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = importlib.import_module(f"{__package__}.{new}")
