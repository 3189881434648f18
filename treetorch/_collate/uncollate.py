"""`uncollate`."""

from collections.abc import Sequence
from typing import Any, Literal

from .._arguments import choice
from .._arrays.pad import corner
from .._rows.kinds import ARRAY, CONSTANT, Classifier, Kind
from .._rows.rows import as_rows
from .._tree.builds import flatten_many
from .._tree.classes import Array
from .._tree.errors import Fault, brief, verb
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Group, each_leaf
from .samples import unbind_rows


@verb
def uncollate(
    batch: object, /, *, lengths: object = None, pad_side: Literal["right", "left"] = "right"
) -> list[Any]:
    """The list of samples in `batch`. Their arrays are views, and numbers come back 0-d.

    Args:
        batch: A tree with rows.
        lengths: What `collate(..., return_lengths=True)` gave, to take the padding off.
        pad_side: The side on which the padding was put.

    Examples:
        >>> batch, lengths = tt.collate([{"ids": [5, 6]}, {"ids": [7]}], pad=0, return_lengths=True)
        >>> tt.uncollate(batch, lengths=lengths)
        [{'ids': tensor([5, 6])}, {'ids': tensor([7])}]
    """
    choice("pad_side", pad_side, ("right", "left"))
    if lengths is None:
        return unbind_rows(as_rows(batch, needs_array=False))
    rows = as_rows(batch, view=RESHAPE, needs_array=False)
    pairs, _ = flatten_many([batch, lengths], Classifier().starts_with_column, RESHAPE)

    def samples_of(pair: Group, kind: Kind) -> object:
        leaf, sizes = pair
        if kind == CONSTANT:
            return leaf
        return _trim(leaf, sizes, pad_side) if kind == ARRAY and sizes is not None else list(leaf)

    return rows.build_many(each_leaf(rows.structure, samples_of, pairs, rows.kinds), rows.count)


def _trim(array: Array, lengths: object, side: str) -> list[Array]:
    padded = array.shape[1:]
    sizes = lengths.tolist() if hasattr(lengths, "tolist") else lengths
    if isinstance(sizes, list) and len(sizes) == len(array):
        shapes = [size if isinstance(size, list) else [size] for size in sizes]
        if all(_lies_within(shape, padded) for shape in shapes):
            return [row[corner(s, padded, side)] for row, s in zip(array, shapes, strict=True)]
    raise Fault(
        "the lengths do not fit the batch",
        f"{brief(lengths)} for {brief(array)}. Each row needs a whole length within its size.",
    )


def _lies_within(shape: list[object], padded: Sequence[int]) -> bool:
    return len(shape) <= len(padded) and all(
        type(size) is int and 0 <= size <= full for size, full in zip(shape, padded, strict=False)
    )
