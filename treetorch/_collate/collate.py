"""`collate`."""

import contextlib
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, Literal, TypeVar, overload

import numpy as np
from torch import Tensor
from torch.utils.data import get_worker_info

from .._arguments import choice, inputs, integer
from .._arrays.interop import as_tensor, is_number_sequence
from .._arrays.segments import share_offsets
from .._arrays.shared_memory import share
from .._padding.arrays import Padded
from .._padding.masks import mask_of, wants_masks, with_masks
from .._padding.option import PadOption, Side
from .._padding.spec import Padding, paddings_for
from .._rows.index import index
from .._rows.kinds import leaf_of
from .._rows.ragged import Ragged
from .._tree.builds import flatten_many, unflatten
from .._tree.classes import ARRAY_TYPES, Fields
from .._tree.column import Column
from .._tree.errors import BadArgument, Fault, unnamed, verb
from .._tree.names import is_among
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Structure, count_leaves, leaf_paths
from .guesses import refuse_doubtful_rounding
from .leaf import LeafCollator
from .rules import Join, Rules, added_to_torch_map, is_flag
from .samples import LazySamples
from .uncollate import lengths_of, mask_lengths_of

K = TypeVar("K")


@overload
def collate(
    samples: Iterable[Tensor],
    /,
    *,
    pad: PadOption = ...,
    pad_side: Side = ...,
    pad_to_multiple_of: int | None = ...,
    ragged: Literal[False] = ...,
    using: None = ...,
    return_lengths: Literal[False] = ...,
) -> Tensor: ...
@overload
def collate(
    samples: Iterable[Fields],
    /,
    *,
    pad: PadOption = ...,
    pad_side: Side = ...,
    pad_to_multiple_of: int | None = ...,
    ragged: bool | Iterable[Hashable] = ...,
    using: None = ...,
    return_lengths: Literal[False] = ...,
) -> Fields: ...
@overload
def collate(
    samples: Iterable[Fields],
    /,
    *,
    pad: PadOption = ...,
    pad_side: Side = ...,
    pad_to_multiple_of: int | None = ...,
    ragged: bool | Iterable[Hashable] = ...,
    using: None = ...,
    return_lengths: Literal[True],
) -> tuple[Fields, Fields]: ...
@overload
def collate(
    samples: Iterable[dict[K, Any]],
    /,
    *,
    pad: PadOption = ...,
    pad_side: Side = ...,
    pad_to_multiple_of: int | None = ...,
    ragged: bool | Iterable[Hashable] = ...,
    using: None = ...,
    return_lengths: Literal[False] = ...,
) -> dict[K, Any]: ...
@overload
def collate(
    samples: Iterable[object],
    /,
    *,
    pad: PadOption = ...,
    pad_side: Side = ...,
    pad_to_multiple_of: int | None = ...,
    ragged: bool | Iterable[Hashable] = ...,
    using: Mapping[Any, Join] | None = ...,
    return_lengths: bool = ...,
) -> Any: ...
@verb
def collate(
    samples: Iterable[object],
    /,
    *,
    pad: PadOption = None,
    pad_side: Side = "right",
    pad_to_multiple_of: int | None = None,
    ragged: bool | Iterable[Hashable] = False,
    using: Mapping[Any, Join] | None = None,
    return_lengths: bool = False,
) -> Any:
    """Make a batch of samples: a drop-in `collate_fn` that keeps their classes.

    Arrays and numbers become tensors, lists are transposed, and other leaves are gathered in a
    `Column`. In a DataLoader worker, the tensors go straight into shared memory. Give options
    through `functools.partial`.

    Args:
        samples: At least one sample, all of one structure, or an array whose rows they are.
        pad: A fill value or a `Pad`, or a mapping from field name or path to one. With a fill
            value, every dimension that differs is padded. A list of numbers is then one sequence.
            A fill that could pass for a label or a part of a mask must name that field.
        pad_side: The side on which the fill goes, unless a `Pad` has its own.
        pad_to_multiple_of: Round up the dimensions that differ, and the length of every
            sequence. A field that could be a sequence or have a fixed shape is an error.
        ragged: The names or paths of fields to gather in a `Column`, whole, whatever they hold.
            True gathers arrays whose shapes differ in this batch and that `pad` does not cover,
            and other lists without arrays.
        using: Maps a name, a path or a class to a function from the list of the samples' values to
            the batch's value. Functions that you put in torch's `default_collate_fn_map` count too.
        return_lengths: Return `(batch, lengths)`. `lengths` has the structure of the batch:
            `[B]` for a leaf that `pad` covers, `[B, ndim]` if a later dimension was padded, and
            None for other leaves.

    Examples:
        >>> tt.collate([{"ids": [5, 6], "text": "hi"}, {"ids": [7], "text": "yo"}], pad=0)
        {'ids': tensor([[5, 6], [7, 0]]), 'text': Column(['hi', 'yo'])}
    """
    multiple = _checked_multiple(pad, pad_side, pad_to_multiple_of)
    in_worker = get_worker_info() is not None
    has_rules = using is not None or not is_flag(ragged) or bool(added_to_torch_map())
    is_plain = pad is None and not (has_rules or ragged or return_lengths)
    rejoins, is_empty = {}, False
    if type(samples) is LazySamples:
        # Only a sample can tell what its Python values become, so one stands in for none.
        is_empty = samples.is_untouched and not samples.size and samples.source.count > 0
        samples = samples.first_of_the_source() if is_empty else samples
        if is_plain and samples.is_untouched and not is_empty:
            with contextlib.suppress(Fault):  # the plain path meets it too, and knows its path
                return _collate_gathered(samples, in_worker)
        rejoins = samples.rejoins()
    elif isinstance(samples, ARRAY_TYPES) and samples.ndim:
        samples = list(leaf_of(samples).each_row(len(samples)))
    collator = LeafCollator(pad, is_flag(ragged) and bool(ragged), in_worker)
    rules = collator.rules = Rules(ragged, using, pad) if has_rules or rejoins else None
    is_named = None if rules is None else is_among(rules.names)
    groups, structure = flatten_many(inputs(samples), collator.is_leaf, RESHAPE, is_named)
    if is_plain and not (in_worker or rejoins or is_empty):
        return unflatten(structure, collator.collate(structure, groups))
    paddings = paddings_for(pad, structure, pad_side, multiple)
    ways: list[Any] = paddings
    if rules is not None:
        joins, paths = rules.for_leaves(structure, groups, paddings), leaf_paths(structure)
        ways = [a or b or rejoins.get(path) for a, b, path in zip(joins, ways, paths, strict=True)]
    leaves = collator.collate(structure, groups, ways)
    if multiple > 1:
        refuse_doubtful_rounding(structure, leaves, paddings, multiple)
    result = _built(structure, leaves, paddings, return_lengths, in_worker)
    return unnamed(index)(result, []) if is_empty else result


def _built(
    structure: Structure,
    leaves: list[Any],
    paddings: list[Padding | None],
    return_lengths: bool,
    in_worker: bool,
) -> Any:
    """The batch with its masks, and if asked for, the lengths of both."""
    batch = [leaf.batch if type(leaf) is Padded else leaf for leaf in leaves]
    masks = list(map(_mask_of, leaves, paddings)) if wants_masks(paddings) else []
    parts: list[list[Any]] = [batch, masks]
    if return_lengths:
        lengths = list(map(lengths_of, leaves, paddings))
        parts += [lengths, list(map(mask_lengths_of, lengths, paddings)) if masks else []]
    if in_worker:
        shared = iter(_shared([leaf for part in parts for leaf in part]))
        parts = [list(islice(shared, len(part))) for part in parts]
    tree = with_masks(structure, share_offsets(parts[0], range(len(batch))), paddings, parts[1])
    return (tree, with_masks(structure, parts[2], paddings, parts[3])) if return_lengths else tree


def _mask_of(leaf: object, padding: Padding | None) -> object:
    if type(leaf) is not Padded or padding is None or padding.mask is None:
        return None
    sizes = np.array(leaf.sizes).reshape(len(leaf.sizes), -1)
    return mask_of(leaf.batch, padding, lambda axis: sizes[:, axis])


def _checked_multiple(pad: PadOption, side: str, multiple: int | None) -> int:
    if side == "right" and multiple is None:
        return 1
    choice("pad_side", side, ("right", "left"))
    if pad is None:
        raise BadArgument(ValueError, "pad_side and pad_to_multiple_of need pad=<fill value>.")
    return 1 if multiple is None else integer("pad_to_multiple_of", multiple, 1)


def _shared(leaves: list[Any]) -> list[object]:
    """`share`, for the two tensors of a `Ragged` too."""
    parts = [leaf_of(x).arrays() if type(x) is Ragged else [x] for x in leaves]
    shared = iter(share([array for arrays in parts for array in arrays]))
    return [
        leaf_of(x).of_arrays(*islice(shared, 2)) if type(x) is Ragged else next(shared)
        for x in leaves
    ]


def _collate_gathered(samples: LazySamples, in_worker: bool) -> object:
    """The arrays are stacked already. The other leaves are collated from their values."""
    if not in_worker and {Tensor}.issuperset(map(type, samples.values)):
        return samples.source.build(samples.values)
    collator = LeafCollator(None, ragged=False, shares=in_worker)
    leaves: list[object] = []
    structures: list[Structure] = []
    for leaf in samples.rows.leaves:
        structure = None
        if isinstance(leaf.value, Tensor):
            leaves.append(leaf.value)
        elif (arrays := leaf.arrays()) and is_number_sequence(arrays[0]):
            leaves.append(leaf.of_arrays(*map(as_tensor, arrays)))
        elif not samples.size:
            leaves.append(Column())
        else:
            values = list(leaf.each_row(samples.size))
            groups, structure = flatten_many(values, collator.is_leaf, RESHAPE)
            leaves += collator.collate(structure, groups)
        structures.append(structure)
    remaining = iter(_shared(leaves) if in_worker else leaves)
    fields = [unflatten(s, list(islice(remaining, count_leaves(s)))) for s in structures]
    return samples.source.build(fields)
