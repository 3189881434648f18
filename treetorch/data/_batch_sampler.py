"""`BatchSampler`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Literal

from .._arguments import integer
from .._batches.epochs import Epochs
from .._batches.order_options import order_for
from .._batches.plan import Plan
from .._tree.classes import Array, derives_from
from .._tree.errors import verb


class BatchSampler(Epochs):
    """The order of a `BatchLoader` alone, as the `batch_sampler` of a `DataLoader`.

    It yields lists of positions, for datasets that load sample by sample. The arguments that are
    not listed, the methods and the state are those of `BatchLoader`.

    Args:
        rows: The number of rows.
        lengths: The length of each row. Rows of like length then share a batch.
        padded: Whether `max_tokens` limits rows times the longest length, or the sum of lengths.

    Examples:
        >>> list(tt.data.BatchSampler(4, lengths=[1, 3, 1, 2], max_tokens=6))
        [[1, 3], [0, 2]]
    """

    @verb
    def __init__(
        self,
        rows: int,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        lengths: Array | Sequence[int] | None = None,
        max_tokens: int | None = None,
        padded: bool = True,
        weights: Array | Sequence[float] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["pad", "drop", "exact"] = "pad",
    ) -> None:
        order = order_for(
            integer("rows", rows, 1),
            batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            lengths=lengths,
            max_tokens=max_tokens,
            padded=padded,
            weights=weights,
            lengths_option="lengths",
        )
        super().__init__(order, seed, rank, world_size, uneven)

    def __iter__(self) -> Iterator[list[int]]:
        # Accelerate wraps any batch sampler without asking, so only the caller can tell.
        caller = type(sys._getframe(1).f_locals.get("self"))
        if self._current_place()[1] > 1 and derives_from(caller, "accelerate", "BatchSamplerShard"):
            raise ValueError(
                "BatchSampler: Accelerate shares out the batches too, so most would be left out. "
                "Pass rank=0, world_size=1."
            )
        return self._new_pass(_as_lists)


def _as_lists(plan: Plan) -> Iterator[list[int]]:
    order = plan.order if isinstance(plan.order, range) else plan.order.numpy().data
    return (list(order[start:stop]) for start, stop in plan.spans())
