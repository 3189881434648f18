"""The lengths that `group_by` counts."""

from collections.abc import Hashable
from typing import NamedTuple

from .._rows.leaf import Leaf
from .._rows.rows import PaddedLeaf, Rows
from .._tree.classes import NumPyArray
from .._tree.errors import ARRAY_ERRORS, BadArgument, Fault, brief, located
from .._tree.names import by_name
from .._tree.structure import leaf_paths


class Grouping(NamedTuple):
    lengths: NumPyArray  # that each row takes up in a batch
    is_padded: bool
    # Where a later dimension was found to differ, the size that all rows have in their first.
    shared_size: int | None = None


def grouping_for(rows: Rows, padded: Rows, name: Hashable, *, counts_tokens: bool) -> Grouping:
    if not isinstance(name, Hashable):
        raise BadArgument(TypeError, f"group_by takes one name or path, got {brief(name)}.")
    named = by_name("group_by", {name: True}, rows.structure)
    paths = [path for path, x in zip(leaf_paths(rows.structure), named, strict=True) if x]
    if len(paths) != 1:
        found = [path.dotted() for path in paths]
        raise Fault(f"group_by names {len(paths)} fields", f"{found}. Give the path of one.")
    leaf, as_padded = rows.leaves[named.index(True)], padded.leaves[named.index(True)]
    padding = as_padded.padding if isinstance(as_padded, PaddedLeaf) else None
    try:
        if padding is not None and padding.dim is not None:
            return Grouping(padding.rounded(leaf.lengths(padding.first_dim)), True)
        lengths = leaf.lengths(0)
        if dim := _dim_that_differs(leaf, counts_tokens):
            return Grouping(leaf.lengths(dim), padding is not None, int(lengths.max()))
    except ARRAY_ERRORS as error:
        raise located(error, paths[0])  # noqa: B904 (it sets the cause)
    return Grouping(lengths, padding is not None)


def _dim_that_differs(leaf: Leaf, counts_tokens: bool) -> int:
    """That is the one which a bare fill pads. A budget of tokens needs there to be exactly one."""
    shapes = leaf.shapes() - {(0,)}
    ndims = set(map(len, shapes))
    if len(ndims) != 1 or ndims == {1}:
        return 0
    differing = [dim for dim, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    if counts_tokens and len(differing) != 1:
        raise Fault(
            "max_tokens could count more than one dimension",
            f"the rows differ in {f'dimensions {differing}' if differing else 'none'}. Give this "
            "field a tt.Pad(dim=...), whose first dim counts, or give your own lengths to "
            "tt.data.BatchSampler.",
        )
    return differing[0] if differing else 0
