"""`uncollate`."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal

from .._arguments import choice
from .._arrays.pad import corner
from .._rows.kinds import ARRAY, CONSTANT, Classifier, Kind
from .._rows.rows import as_rows
from .._tree.builds import flatten_many
from .._tree.classes import Array
from .._tree.errors import Fault, brief, verb
from .._tree.names import by_name
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Structure, each_leaf
from .samples import unbind_rows


@verb
def uncollate(
    batch: object, /, *, lengths: object = None, pad_side: Literal["right", "left"] = "right"
) -> list[Any]:
    """The list of samples in `batch`. Their arrays are views, and numbers come back 0-d.

    Args:
        batch: A tree with rows.
        lengths: What `collate(..., return_lengths=True)` gave, to take the padding off. A mapping
            may also name just some fields, as `pad` does.
        pad_side: The side on which the padding was put.

    Examples:
        >>> batch, lengths = tt.collate([{"ids": [5, 6]}, {"ids": [7]}], pad=0, return_lengths=True)
        >>> tt.uncollate(batch, lengths=lengths)
        [{'ids': tensor([5, 6])}, {'ids': tensor([7])}]
    """
    choice("pad_side", pad_side, ("right", "left"))
    if lengths is None:
        return unbind_rows(as_rows(batch, any_column=True))
    rows = as_rows(batch, purpose=RESHAPE, any_column=True)

    def samples_of(leaf: Any, kind: Kind, sizes: object) -> object:
        if kind == CONSTANT:
            return leaf
        return _trim(leaf, sizes, pad_side) if kind == ARRAY and sizes is not None else list(leaf)

    given = _by_leaf(lengths, batch, rows.structure)
    pieces = each_leaf(rows.structure, samples_of, rows.leaves, rows.kinds, given)
    return rows.build_many(pieces, rows.count)


def _by_leaf(lengths: object, batch: object, structure: Structure) -> list[object]:
    try:
        pairs, _ = flatten_many([batch, lengths], Classifier().starts_with_column, RESHAPE)
    except Fault:
        if not isinstance(lengths, Mapping):
            raise
        return by_name("lengths", dict(_named(lengths, ())), structure)
    return [sizes for _, sizes in pairs]


def _named(
    lengths: Mapping[Any, object], path: tuple[Hashable, ...]
) -> Iterator[tuple[Any, object]]:
    for key, value in lengths.items():
        if isinstance(value, Mapping):
            yield from _named(value, (*path, key))
        else:
            yield (*path, key) if path else key, value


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
