"""Imports point one way."""

import ast
import graphlib
import importlib.util

from helpers import ROOT

# A module may import from its own layer, and from those before it.
LAYERS = [
    "_pickles _tree _arguments",
    "_arrays",
    "_padding",
    "_move",
    "_rows",
    "_views",
    "_collate _describe _distributed _mixin _tables",
    "_orders",
    "_batches",
    "compat data distributed func tree types utils",
    "_old_pickles",
    "__init__",
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names.split()}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


def imports():
    """For each module of the package, the others that it imports, also inside functions."""
    paths = {module_of(path): path for path in (ROOT / "treetorch").rglob("*.py")}
    found = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                for alias in node.names:
                    inner = f"{base}.{alias.name}"
                    choices = (inner, f"{inner}.__init__", base, f"{base}.__init__")
                    found[name].update([x for x in choices if x in paths][:1])
    return found


def test_no_module_imports_from_a_later_layer():
    def layer(name):
        return LAYER_OF[name.split(".")[1]]

    pairs = [(name, other) for name, others in imports().items() for other in others]
    assert len(pairs) > 500
    assert [(name, other) for name, other in pairs if layer(other) > layer(name)] == []


def test_no_modules_import_each_other():
    found = imports()
    assert len(list(graphlib.TopologicalSorter(found).static_order())) == len(found)
