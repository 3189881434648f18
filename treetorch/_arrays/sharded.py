"""One leaf of several trees, whose rows count as those of one array."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import NumPyArray
from .._tree.torch_private import forward_ad_level
from .basics import is_numeric
from .dtypes import cast, cast_exactly
from .pad import Fill


class Sharded:
    """Part `i` holds the rows from `bounds[i]` up to `bounds[i + 1]`.

    The parts are arrays or `Segments`, which may stand for jagged tensors. `model` has no rows, and
    is otherwise like the parts joined. With a `fill`, arrays that differ in shape are padded. Rows
    get the dtype of `model` if it `promotes`, and otherwise that of the parts that they come from.
    """

    __slots__ = ("bounds", "count", "fill", "is_jagged", "located", "model", "parts", "promotes")

    def __init__(
        self,
        model: Any,
        parts: list[Any],
        bounds: NumPyArray,
        fill: Fill | None = None,
        is_jagged: bool = False,
        promotes: bool = True,
    ) -> None:
        self.promotes = promotes
        self.model, self.bounds, self.count = model, bounds, int(bounds[-1])
        self.parts, self.fill, self.is_jagged = list(map(_own_view, parts)), fill, is_jagged
        # The kernel notes here where the parts lie. False tells it that others can change them.
        are_own = map(operator.is_not, arrays_in(self.parts), arrays_in(parts))
        self.located: object = None if all(are_own) else False

    def promoted(self, rows: Any) -> Any:
        """Rows that were taken from one part, ready to be joined with those of the others."""
        model = self.model[0] if isinstance(self.model, tuple) else self.model
        if not self.promotes or rows.dtype == model.dtype:
            return rows
        if is_numeric(model):
            return cast(rows, model.dtype, "Give all shards the same dtypes.")
        return cast_exactly(rows, model.dtype)

    def by_part(self, positions: Tensor) -> tuple[Iterator[tuple[Any, Tensor]], Tensor]:
        """Each part that has some of those rows, with its own positions for them.

        Also where each of the `positions` has got to, once they are taken part by part.
        """
        wanted = positions.numpy(force=True)
        shards = np.searchsorted(self.bounds, wanted, "right") - 1
        order = np.argsort(shards, kind="stable")
        used, counts = np.unique(shards, return_counts=True)
        own = torch.from_numpy((wanted - self.bounds[shards])[order])
        parts = [self.parts[shard] for shard in used]
        pairs = zip(parts, own.split_with_sizes(counts.tolist()), strict=True)
        return pairs, torch.from_numpy(np.argsort(order))


def _own_view(part: Any) -> Any:
    """One that nobody else can reshape or point elsewhere."""
    if isinstance(part, tuple):
        return type(part)(*map(_own_view, part))
    if isinstance(part, np.ndarray):
        return part.view()
    is_data = type(part) is Tensor and not (part.requires_grad or forward_ad_level() >= 0)
    return part.detach() if is_data else part


def arrays_in(parts: list[Any]) -> list[Any]:
    return [array for part in parts for array in (part if isinstance(part, tuple) else [part])]


def parts_of(leaf: Any) -> list[Any]:
    return leaf.parts if type(leaf) is Sharded else [leaf]


def model_of(leaf: Any) -> Any:
    return leaf.model if type(leaf) is Sharded else leaf
