"""`uncollate`, and the lengths with which it takes the padding off."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from .._arguments import choice
from .._arrays.numbers import numbers_to_tensor
from .._arrays.subclasses import rows_in_class_of
from .._padding.arrays import Padded, corner
from .._padding.lengths import LeftLengths
from .._padding.option import PadOption, Side
from .._padding.spec import Padding, paddings_for
from .._rows.dense import Dense
from .._rows.kinds import Classifier
from .._rows.leaf import Leaf
from .._rows.rows import as_rows
from .._tree.builds import flatten_many, unflatten_many
from .._tree.classes import Array
from .._tree.errors import Fault, brief, verb
from .._tree.names import by_name
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Structure, each_leaf


def lengths_of(leaf: object, padding: Padding | None) -> Tensor | None:
    if type(leaf) is not Padded or padding is None:
        return None
    sizes, are_shapes = list(leaf.sizes), type(leaf.sizes[0]) is tuple
    lengths = torch.tensor(sizes, device="cpu") if are_shapes else numbers_to_tensor(sizes)
    return lengths.as_subclass(LeftLengths) if padding.side == "left" else lengths


def mask_lengths_of(lengths: Tensor | None, padding: Padding | None) -> Tensor | None:
    """The lengths of a mask, from those of its field.

    It has only the dimensions that were padded.
    """
    if lengths is None or padding is None or padding.mask is None:
        return None
    return (
        lengths if lengths.ndim == 1 else lengths[:, sorted(padding.axes(lengths.shape[1]))]
    ).clone()


@verb
def uncollate(
    batch: object, /, *, lengths: object = None, pad: PadOption = None, pad_side: Side | None = None
) -> list[Any]:
    """The list of samples in `batch`. Their arrays are views, and numbers come back 0-d.

    Args:
        batch: A tree with rows.
        lengths: What `collate(..., return_lengths=True)` gave, to take the padding off. A mapping
            may also name just some fields, as `pad` does.
        pad: What `collate` or a loader was given. A `Pad` in it tells the side of its fields.
        pad_side: The side of the other fields. By default it is the one on which `collate` padded
            them, or the right for lengths that come from elsewhere.

    Examples:
        >>> batch, lengths = tt.collate([{"ids": [5, 6]}, {"ids": [7]}], pad=0, return_lengths=True)
        >>> tt.uncollate(batch, lengths=lengths)
        [{'ids': tensor([5, 6])}, {'ids': tensor([7])}]
    """
    choice("pad_side", "right" if pad_side is None else pad_side, ("right", "left"))
    if lengths is None:
        return as_rows(batch, any_column=True).unbind()
    rows = as_rows(batch, purpose=RESHAPE, any_column=True)

    def samples_of(leaf: Leaf, sizes: object, padding: Padding | None) -> Sequence[object]:
        samples = leaf.each_row(rows.count)
        if sizes is None or not isinstance(leaf, Dense):
            return samples
        side = (padding and padding.side) or pad_side
        side = side or ("left" if type(sizes) is LeftLengths else "right")
        corners = [corner(x, leaf.value.shape[1:], side) for x in _shapes_in(sizes, leaf.value)]
        return [rows_in_class_of(x, x[part]) for x, part in zip(samples, corners, strict=True)]

    given = _by_leaf(lengths, batch, rows.structure)
    paddings = paddings_for(pad, rows.structure, side="")  # only a `Pad` has a side of its own
    pieces = each_leaf(rows.structure, samples_of, rows.leaves, given, paddings)
    return unflatten_many(rows.structure, pieces, rows.count)


def _by_leaf(lengths: object, batch: object, structure: Structure) -> list[object]:
    is_column = Classifier().is_column
    try:
        pairs, _ = flatten_many([batch, lengths], lambda pair: is_column(pair[0]), RESHAPE)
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


def _shapes_in(lengths: object, array: Array) -> list[list[int]]:
    padded = array.shape[1:]
    sizes = lengths.tolist() if hasattr(lengths, "tolist") else lengths
    if isinstance(sizes, list) and len(sizes) == len(array):
        shapes = [size if isinstance(size, list) else [size] for size in sizes]
        pairs = (pair for shape in shapes for pair in zip_longest(shape, padded[: len(shape)]))
        if all(type(n) is int and full is not None and 0 <= n <= full for n, full in pairs):
            return shapes
    raise Fault(
        "the lengths do not fit the batch",
        f"{brief(lengths)} for {brief(array)}. Each row needs a whole length within its size.",
    )
