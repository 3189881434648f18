"""The lengths that `group_by` counts."""

from collections.abc import Hashable
from typing import NamedTuple

from .._padding.spec import Padding
from .._rows.leaf import Leaf
from .._rows.rows import Rows
from .._rows.selection import rows_at
from .._tree.classes import NumPyArray
from .._tree.errors import ARRAY_ERRORS, BadArgument, Fault, brief, located
from .._tree.names import by_name
from .._tree.paths import Path
from .._tree.structure import leaf_paths


class Grouping(NamedTuple):
    lengths: NumPyArray  # that each row takes up in a batch
    is_padded: bool
    # Where a later dimension was found to differ, the size that all rows have in their first.
    shared_size: int | None = None


def groupings_for(
    rows: Rows, padded: Rows, names: object, *, counts_tokens: bool
) -> list[Grouping]:
    """A `Grouping` for each field that `group_by` names."""
    if names is None:
        return []
    paths = leaf_paths(rows.structure)
    places = [_place_of(name, rows, paths) for name in (names if type(names) is list else [names])]
    if not places or len(set(places)) < len(places):
        raise BadArgument(ValueError, f"group_by must name each field once, got {brief(names)}.")
    groupings = []
    for place in places:
        padding = padded.paddings[place] if padded.paddings else None
        try:
            groupings.append(_grouping_of(rows.leaves[place], rows.count, padding, counts_tokens))
        except ARRAY_ERRORS as error:
            raise located(error, paths[place])  # noqa: B904 (it sets the cause)
    return groupings


def _place_of(name: object, rows: Rows, paths: list[Path]) -> int:
    if not isinstance(name, Hashable):
        raise BadArgument(
            TypeError, f"group_by takes one name or path, or a list of them. Got {brief(name)}."
        )
    named = by_name("group_by", {name: True}, rows.structure)
    found = [path.dotted() for path, is_named in zip(paths, named, strict=True) if is_named]
    if len(found) != 1:
        raise Fault(f"group_by names {len(found)} fields", f"{found}. Give the path of each.")
    return named.index(True)


def _grouping_of(leaf: Leaf, count: int, padding: Padding | None, counts_tokens: bool) -> Grouping:
    leaf.model.lengths(0, rows_at(range(0)))  # a kind without lengths objects before any is read
    every_row = rows_at(range(count))
    if padding is not None and padding.dim is not None:
        lengths = leaf.lengths(padding.first_dim, every_row)
        # The length of a `Ragged` counts even where `truncate` is for a later dimension.
        if leaf.model.fixed_size(padding.first_dim) is None:
            lengths = padding.truncated(lengths)
        return Grouping(padding.rounded(lengths), True)
    lengths = leaf.lengths(0, every_row)
    if dim := _dim_that_differs(leaf, counts_tokens):
        return Grouping(leaf.lengths(dim, every_row), padding is not None, int(lengths.max()))
    return Grouping(lengths, padding is not None)


def _dim_that_differs(leaf: Leaf, counts_tokens: bool) -> int:
    """The first dimension in which the rows differ, which a bare fill pads.

    A budget of tokens needs there to be exactly one.
    """
    shapes = leaf.model.shapes(leaf) - {(0,)}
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
