"""`collate`."""

from collections.abc import Iterable
from typing import Any, Literal

from torch.utils.data import get_worker_info

from .._engine.errors import Fault, reports_paths
from .._engine.flatten import flatten_many
from .._engine.nodes.base import RESHAPE
from .._engine.treedef import LEAF, each_leaf, unflatten
from .arguments import choice, inputs, integer
from .arrays import as_tensor, is_numeric
from .collate_leaf import LeafCollator
from .leaves import ARRAY, COLUMN
from .pad import Pad, fills_for
from .pad_samples import Padded, Padding
from .rows import Rows
from .samples import LazySamples
from .shared_memory import share


@reports_paths
def collate(
    samples: Iterable[Any],
    /,
    *,
    pad: Pad = None,
    pad_side: Literal["right", "left"] = "right",
    pad_to_multiple_of: int | None = None,
    ragged: bool = False,
    return_lengths: bool = False,
) -> Any:
    """Make a batch of samples: a drop-in `collate_fn` that keeps their classes.

    Arrays and numbers become tensors, lists are transposed, and other leaves are gathered in a
    `Column`. In a DataLoader worker, the tensors go straight into shared memory. Give options
    through `functools.partial`.

    Args:
        samples: At least one sample, all of one structure.
        pad: A fill value, or a mapping from field name or path to one. Every dimension that
            differs is padded, and a list of numbers is then one sequence.
        pad_side: The side on which the fill goes.
        pad_to_multiple_of: Round up the dimensions that differ, and the length of every
            sequence or vector that `pad` covers.
        ragged: Gather arrays whose shapes differ and that `pad` does not cover, and other lists
            without arrays, in a `Column`.
        return_lengths: Return `(batch, lengths)`. `lengths` has the structure of the batch:
            `[B]` for a leaf that `pad` covers, `[B, ndim]` if a later dimension was padded, and
            None for other leaves.

    Examples:
        >>> tt.collate([{"ids": [5, 6], "text": "hi"}, {"ids": [7], "text": "yo"}], pad=0)
        {'ids': tensor([[5, 6], [7, 0]]), 'text': Column(['hi', 'yo'])}
    """
    padding = _padding(pad, pad_side, pad_to_multiple_of)
    in_worker = get_worker_info() is not None
    is_plain = padding is None and not (ragged or return_lengths)
    if type(samples) is LazySamples and samples.is_untouched and is_plain:
        try:
            return _collate_gathered(samples.rows, in_worker)
        except Fault:  # the plain path meets the same fault, and knows its whole path
            pass
    collator = LeafCollator(padding, ragged=ragged, defers=in_worker)
    columns, treedef = flatten_many(inputs("collate", samples), collator.is_leaf, RESHAPE)
    leaves = each_leaf(treedef, collator.collate, columns, fills_for(pad, treedef))
    lengths = [x.lengths if type(x) is Padded else None for x in leaves] if return_lengths else []
    if padding is not None:
        leaves = [leaf.batch if type(leaf) is Padded else leaf for leaf in leaves]
    if in_worker:
        shared = share(leaves + lengths)
        leaves, lengths = shared[: len(leaves)], shared[len(leaves) :]
    batch = unflatten(treedef, leaves)
    return (batch, unflatten(treedef, lengths)) if return_lengths else batch


def _padding(pad: Pad, side: str, multiple: int | None) -> Padding | None:
    if pad is None and side == "right" and multiple is None:
        return None
    choice("collate", "pad_side", side, ("right", "left"))
    if pad is None:
        raise ValueError("collate: pad_side and pad_to_multiple_of need pad=<fill value>.")
    if multiple is None:
        return Padding(side, 1)
    return Padding(side, integer("collate", "pad_to_multiple_of", multiple, 1))


def _collate_gathered(rows: Rows, in_worker: bool) -> Any:
    """The arrays are stacked already. The other leaves are collated from their values."""
    collator = LeafCollator(None, ragged=False, defers=False)
    leaves, treedefs = [], []
    for leaf, kind in zip(rows.leaves, rows.kinds, strict=True):
        if kind == ARRAY and is_numeric(leaf):
            leaves.append(as_tensor(leaf))
            treedefs.append(LEAF)
            continue
        values = list(leaf) if kind in (ARRAY, COLUMN) else [leaf] * rows.count
        columns, treedef = flatten_many(values, collator.is_leaf, RESHAPE)
        leaves += each_leaf(treedef, collator.collate, columns, fills_for(None, treedef))
        treedefs.append(treedef)
    remaining = iter(share(leaves) if in_worker else leaves)
    return rows.build([unflatten(treedef, remaining) for treedef in treedefs])
