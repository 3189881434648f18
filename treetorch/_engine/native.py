"""The fast path: optree's own traversal, for the structures that it is known to get right.

optree drops the attributes of an `OrderedDict`, takes unregistered named tuples apart by itself,
and has not met a new class. So the first tree of each structure is also flattened in Python, and
the verdict is kept under the hash of optree's spec, which covers node types and dict keys.
"""

from operator import is_
from typing import Any

import optree
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .flatten import flatten
from .registry import NAMESPACE, leaf_types, vetted_structures
from .treedef import subtrees

_MAX_VETTED = 4096

# A C function that spares optree its slower search of the registry for every tensor.
_is_tensor = type.__instancecheck__.__get__(Tensor)


def flatten_natively(tree: Any) -> tuple[list[Any], optree.PyTreeSpec] | None:
    """The leaves and optree's spec, or None if the tree must take the plain path."""
    if is_dynamo_compiling():  # it would recompile whenever optree's registry grows
        return None
    try:
        leaves, spec = optree.tree_flatten(tree, _is_tensor, namespace=NAMESPACE)
        key = hash(spec)
    except Exception:  # the plain path meets the same fault, and knows where it is
        return None
    if not leaf_types.issuperset(map(type, leaves)):
        return None
    verdict = vetted_structures.get(key)
    if verdict is None:
        if len(vetted_structures) >= _MAX_VETTED:
            vetted_structures.clear()
        verdict = vetted_structures[key] = _agrees_with_plain_path(tree, leaves)
    return (leaves, spec) if verdict else None


def flatten_natively_up_to(spec: optree.PyTreeSpec, trees: tuple[Any, ...]) -> list[Any] | None:
    try:
        return [spec.flatten_up_to(tree) for tree in trees]
    except Exception:  # as above
        return None


def _agrees_with_plain_path(tree: Any, leaves: list[Any]) -> bool:
    expected, treedef = flatten(tree)
    return (
        len(expected) == len(leaves)
        and all(map(is_, expected, leaves))
        and all(
            subtree._node is None or subtree._node.suits_optree(subtree._metadata)
            for _, subtree in subtrees(treedef)
        )
    )
