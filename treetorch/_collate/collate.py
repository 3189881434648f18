"""`collate`."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, Literal, TypeVar, overload

from torch import Tensor
from torch.utils.data import get_worker_info

from .._arguments import choice, inputs, integer
from .._arrays.basics import as_tensor, is_numeric
from .._arrays.pad import fills_for
from .._arrays.pad_samples import Padded, Padding
from .._arrays.pad_spec import PadOption
from .._arrays.segments import Segments
from .._arrays.shared_memory import share
from .._rows.kinds import ARRAY, CONSTANT, RAGGED
from .._rows.ragged import Ragged, ragged_of, segments_in
from .._rows.rows import Rows
from .._tree.builds import flatten_many, unflatten
from .._tree.errors import BadArgument, Fault, verb
from .._tree.names import is_among
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Group, Structure, count_leaves, leaf_paths
from .._types import Fields
from .guesses import refuse_doubtful_rounding
from .leaf import LeafCollator
from .rules import Join, Rules, added_to_torch_map, is_flag
from .samples import LazySamples, of_tensors

K = TypeVar("K")

Side = Literal["right", "left"]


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
        samples: At least one sample, all of one structure.
        pad: A fill value or a `Pad`, or a mapping from field name or path to one. With a fill
            value, every dimension that differs is padded. A list of numbers is then one sequence.
            A fill that could pass for a label or a part of a mask must name that field.
        pad_side: The side on which the fill goes.
        pad_to_multiple_of: Round up the dimensions that differ, and the length of every
            sequence. A field that could be a sequence or have a fixed shape is an error.
        ragged: The names or paths of fields to gather in a `Column`, whole, whatever they hold.
            True gathers arrays whose shapes differ in this batch and that `pad` does not cover,
            and other lists without arrays.
        using: Maps a name, a path or a class to a function from the list of the samples' values to
            the batch's value. Classes that you add to torch's `default_collate_fn_map` count too.
        return_lengths: Return `(batch, lengths)`. `lengths` has the structure of the batch:
            `[B]` for a leaf that `pad` covers, `[B, ndim]` if a later dimension was padded, and
            None for other leaves.

    Examples:
        >>> tt.collate([{"ids": [5, 6], "text": "hi"}, {"ids": [7], "text": "yo"}], pad=0)
        {'ids': tensor([[5, 6], [7, 0]]), 'text': Column(['hi', 'yo'])}
    """
    padding = _padding(pad, pad_side, pad_to_multiple_of)
    in_worker = get_worker_info() is not None
    has_rules = using is not None or not is_flag(ragged) or bool(added_to_torch_map())
    is_plain = padding is None and not (has_rules or ragged or return_lengths)
    if type(samples) is LazySamples and is_plain and samples.is_untouched:
        try:
            return _collate_gathered(samples.rows, in_worker)
        except Fault:  # the plain path meets the same fault, and knows its whole path
            pass
    collator = LeafCollator(padding, is_flag(ragged) and bool(ragged), in_worker)
    if has_rules or (type(samples) is LazySamples and RAGGED in samples.rows.kinds):
        leaves, structure = _collate_by_rules(samples, collator, Rules(ragged, using, pad), pad)
    else:
        groups, structure = flatten_many(inputs(samples), collator.is_leaf, RESHAPE)
        leaves = collator.collate(structure, groups, pad)
    if is_plain and not in_worker:
        return unflatten(structure, leaves)
    if padding is not None and padding.multiple > 1:
        refuse_doubtful_rounding(structure, leaves, pad, padding)
    count = len(leaves)
    lengths = [x.lengths() if type(x) is Padded else None for x in leaves] if return_lengths else []
    leaves = [leaf.batch if type(leaf) is Padded else leaf for leaf in leaves] + lengths
    if in_worker:
        leaves = _shared(leaves)
    batch = unflatten(structure, leaves[:count])
    return (batch, unflatten(structure, leaves[count:])) if return_lengths else batch


def _padding(pad: PadOption, side: str, multiple: int | None) -> Padding | None:
    if pad is None and side == "right" and multiple is None:
        return None
    choice("pad_side", side, ("right", "left"))
    if pad is None:
        raise BadArgument(ValueError, "pad_side and pad_to_multiple_of need pad=<fill value>.")
    if multiple is None:
        return Padding(side, 1)
    return Padding(side, integer("pad_to_multiple_of", multiple, 1))


def _collate_by_rules(
    samples: Iterable[object], collator: LeafCollator, rules: Rules, pad: PadOption
) -> tuple[list[Any], Structure]:
    def is_leaf(values: Group) -> bool:
        return rules.takes_whole(values) or collator.is_leaf(values)

    groups, structure = flatten_many(inputs(samples), is_leaf, RESHAPE, is_among(rules.names))
    fills = fills_for(pad, structure)
    joins = rules.for_leaves(structure, groups, fills)
    rejoins = samples.ragged_fields() if type(samples) is LazySamples else {}
    paths = leaf_paths(structure)
    ways = [a or b or rejoins.get(path) for a, b, path in zip(joins, fills, paths, strict=True)]
    return collator.collate_as_told(structure, groups, ways), structure


def _shared(leaves: list[Any]) -> list[object]:
    """`share`, for the two tensors of a `Ragged` too."""
    arrays = iter(
        share([a for x in leaves for a in (segments_in(x) if type(x) is Ragged else [x])])
    )
    return [
        ragged_of(Segments(next(arrays), next(arrays))) if type(x) is Ragged else next(arrays)
        for x in leaves
    ]


def _collate_gathered(rows: Rows, in_worker: bool) -> object:
    """The arrays are stacked already. The other leaves are collated from their values."""
    collator = LeafCollator(None, ragged=False, shares=in_worker)
    leaves: list[object] = []
    structures: list[Structure] = []
    for leaf, kind in zip(rows.leaves, rows.kinds, strict=True):
        if kind == RAGGED or (kind == ARRAY and is_numeric(leaf)):
            leaves.append(as_tensor(leaf) if kind == ARRAY else of_tensors(leaf, segments_in(leaf)))
            structures.append(None)
            continue
        values = [leaf] * rows.count if kind == CONSTANT else list(leaf)
        groups, structure = flatten_many(values, collator.is_leaf, RESHAPE)
        leaves += collator.collate(structure, groups, None)
        structures.append(structure)
    remaining = iter(_shared(leaves) if in_worker else leaves)
    return rows.build([unflatten(s, list(islice(remaining, count_leaves(s)))) for s in structures])
