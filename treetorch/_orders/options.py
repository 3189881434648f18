"""From the options of a loader or a sampler to its order, and from a pickle."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .._arguments import integer
from .._arrays.interop import numbers_on_host, refuse_masked
from .._rows.blocks import Blocks
from .._tree.classes import NumPyArray
from .._tree.errors import BadArgument, brief
from .grouped import Grouped
from .local import Local
from .mix import Mixed
from .order import Order, Sequential, Shuffled, Weighted, check_epoch_size

# What a pickle calls each order.
_KINDS: dict[str, type[Order]] = {
    "sequential": Sequential,
    "shuffled": Shuffled,
    "weighted": Weighted,
    "grouped": Grouped,
    "mixed": Mixed,
    "local": Local,
}


def order_for(
    count: int,
    batch_size: int | None,
    *,
    shuffle: bool,
    drop_last: bool,
    lengths: Sequence[object],
    max_tokens: int | None,
    padded: bool,
    weights: object,
    lengths_option: str,
    mix: Order | None = None,
    blocks: Blocks | None = None,
) -> Order:
    """`lengths` has a vector for each field to group by, in the caller's `lengths_option`."""
    shuffle, drop_last = bool(shuffle), bool(drop_last)
    check_epoch_size(count)
    if batch_size is not None:
        batch_size = integer("batch_size", batch_size, 1)
    elif max_tokens is None:
        raise BadArgument(TypeError, f"pass batch_size, or max_tokens with {lengths_option}.")
    if mix is not None and (lengths or weights is not None):
        raise BadArgument(
            ValueError,
            "a Mix is an order of its own, so it takes neither group_by nor weights. Against "
            "padding, mix Packs. To weight some rows, make them a source: tt.data.Subset.",
        )
    if not lengths:
        if max_tokens is not None or batch_size is None:
            raise BadArgument(ValueError, f"max_tokens needs {lengths_option}, to count them by.")
        if weights is not None:
            return Weighted.of(_weights(weights, count))
        if blocks is not None:
            return Local.of(blocks, shuffle)
        return mix or (Shuffled(count) if shuffle else Sequential(count))
    if weights is not None:
        raise BadArgument(
            ValueError,
            f"weights and {lengths_option} exclude each other: grouping gives each row once.",
        )
    fields = [_vector("lengths", field, count, np.int64) for field in lengths]
    if max_tokens is not None:
        max_tokens = integer("max_tokens", max_tokens, 1)
        if drop_last:
            raise BadArgument(
                ValueError, "max_tokens and drop_last exclude each other: no batch size is full."
            )
        sizes = functools.reduce(np.add, fields)
        if sizes[row := sizes.argmax()] > max_tokens:
            raise BadArgument(
                ValueError,
                f"row {row} takes {sizes[row]} tokens, more than max_tokens={max_tokens}. "
                "Cut or leave out such rows, or raise max_tokens.",
            )
    return Grouped.of(fields, batch_size, max_tokens, bool(padded), shuffle, drop_last)


def stored_order(order: Order) -> tuple[str, dict[str, Any]]:
    kind = next(name for name, cls in _KINDS.items() if type(order) is cls)
    return kind, order.fields


def restored_order(kind: str, fields: dict[str, Any]) -> Order:
    return _KINDS[kind](**fields)


def _weights(given: object, count: int) -> NumPyArray:
    weights = _vector("weights", given, count, np.float64)
    if not weights.any():
        raise BadArgument(ValueError, "all weights are 0, so no row can be drawn.")
    return weights


def _vector(name: str, given: object, count: int, dtype: type) -> NumPyArray:
    """A finite number for each row, from 0 up."""
    if isinstance(given, Tensor):
        given = numbers_on_host(given)
    refuse_masked([given])
    try:
        array = np.asarray(given)
    except ValueError:  # nested unevenly
        array = np.empty(0, object)
    if array.dtype.kind not in ("iu" if dtype is np.int64 else "biuf"):
        sort = "integers" if dtype is np.int64 else "numbers"
        raise BadArgument(TypeError, f"{name} must be {sort}, one a row. Got {brief(given)}.")
    if array.shape != (count,):
        raise BadArgument(ValueError, f"{name} has shape {array.shape}, for {count} rows.")
    array = array.astype(dtype, copy=False)
    if not (is_fine := (array >= 0) & (array < np.inf)).all():
        row = is_fine.argmin()
        raise BadArgument(
            ValueError, f"{name} must be finite and not negative, but row {row} has {array[row]}."
        )
    return array
