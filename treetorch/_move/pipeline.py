"""The three steps that `to` and the conversions share."""

from typing import TypeVar

from .._tree.builds import convert_distinct, flatten_unshared, unflatten
from .._tree.conversion import Conversion
from .._tree.graph import Graph

T = TypeVar("T")


def convert_tree(tree: T, conversion: Conversion) -> T:
    flat = flatten_unshared(tree, conversion.enters)
    if flat is None:
        return Graph(conversion, in_place=False).run(tree)
    leaves, structure = flat
    convert_distinct(structure, leaves, conversion.convert, conversion.rule())
    converted: T = unflatten(structure, leaves)
    conversion.finish()
    return converted
