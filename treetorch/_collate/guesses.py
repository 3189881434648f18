"""Refusing a field that `pad_to_multiple_of` could round up or leave as it is."""

from typing import Any

from .._padding.arrays import Padded
from .._tree.errors import Fault
from .._tree.structure import Structure, leaf_paths

# What tokenizers call their tokens. That is a sequence even in a batch of one.
_TOKENS = "input_ids"


def refuse_doubtful_rounding(
    structure: Structure, leaves: list[Any], paddings: list[Any], multiple: int
) -> None:
    """A field that is as long in every sample may be a sequence, or have a fixed shape."""
    lengths = {place: _only_length(x) for place, x in enumerate(leaves) if type(x) is Padded}
    doubtful = {place: n for place, n in lengths.items() if n is not None and n % multiple}
    if not doubtful:
        return
    paths = leaf_paths(structure)
    grown = {place for place, n in doubtful.items() if leaves[place].batch.shape[1] > n}
    grown_lengths = {doubtful[place] for place in grown}
    of_sequences = {
        doubtful[place]
        for place in grown
        if paddings[place].is_own
        or paddings[place].dim is not None
        or paths[place].dotted().endswith(_TOKENS)
    }
    candidates = {
        n for place, n in lengths.items() if place in grown or _may_grow(leaves[place], n)
    }
    if len(candidates) == 1:  # there is nothing else that the rounding could be for
        of_sequences = grown_lengths
    for place, length in doubtful.items():
        is_unclear = length not in of_sequences if place in grown else length in grown_lengths
        if is_unclear and paddings[place].dim is None:
            side = ', side="left"' * (paddings[place].side == "left")
            raise Fault(
                f"a field of length {length} in every sample",
                "it could be a sequence to round up, or have a fixed shape. In pad={(): ..., name: "
                f"...}}, give it tt.Pad({paddings[place].fill!r}, multiple_of={multiple}{side}) "
                "if it is a sequence, or None if its shape is fixed.",
                paths[place],
            )


def _may_grow(leaf: Padded, length: int | None) -> bool:
    """An array of several dimensions is rounded up only in those that differ."""
    return length is None or leaf.batch.ndim == 2 or isinstance(leaf.sizes[0], tuple)


def _only_length(leaf: Padded) -> int | None:
    """The first dimension of the samples, unless they differ in it."""
    sizes = {size[0] if isinstance(size, tuple) else size for size in leaf.sizes}
    return sizes.pop() if len(sizes) == 1 else None
