"""`BatchLoader`."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch

from .._arguments import usable_device
from .._arrays.pad_spec import PadOption
from .._rows.shards import Shards
from .._tree.classes import Array
from .._tree.errors import named_lazily, verb
from .batches import nonempty_rows
from .epochs import Epochs
from .order_options import order_for
from .orders import EpochOrder, GroupedOrder
from .padding import grouping_for, padders_for
from .plan import Plan
from .source import BatchSource

T = TypeVar("T")


class BatchLoader(Epochs, Generic[T]):
    """Batches of `data`, epoch after epoch, resumable and shared between processes.

    Each iteration is a new epoch with its own order, which depends on `seed` and `epoch` alone.
    The ranks take its rows in turn, or with `group_by` its batches, so a state resumes on any
    world size.

    Args:
        data: A tree or `Shards`, as for `iter_batches`. Every rank passes all of it.
        batch_size: Rows in a batch, on each rank. With `max_tokens`, the most rows.
        shuffle: Reshuffle each epoch.
        seed: The same on every rank.
        drop_last: Leave out each rank's last batch if it is not full. With `group_by`, leave out
            the rows that do not fill a batch.
        device: Deliver the tensors there.
        rank: By default that of `torch.distributed`, or 0.
        world_size: By default that of `torch.distributed`, or 1. If you pass neither, both are
            read when they are needed, so the process group may be made after the loader.
        uneven: If the rows, or with `group_by` the batches, do not divide among the ranks, `"pad"`
            repeats the epoch's first few and `"drop"` leaves out its last few, so that all ranks
            take as many steps. `"exact"` yields each exactly once.
        pad: As for `iter_batches`.
        group_by: The name or path of a `Ragged` or a column of sequences. Rows of like length in
            it share a batch. That is their size in the dimension that is padded, or that differs.
            Without `shuffle`, the longest come first.
        max_tokens: The most that a batch may hold of that field: rows times padded length, or the
            sum of the lengths if `pad` does not cover it.
        weights: A number for each row. An epoch draws as many rows as there are, with replacement
            and in proportion to these, whatever `shuffle` says.

    Examples:
        >>> data = {"ids": tt.Ragged.from_rows([[1], [2, 2, 2], [3], [4, 4]])}
        >>> list(tt.BatchLoader(data, pad=0, group_by="ids", max_tokens=6))
        [{'ids': tensor([[2, 2, 2], [4, 4, 0]])}, {'ids': tensor([[1], [3]])}]
        >>> loader = tt.BatchLoader(torch.arange(6), 2)
        >>> next(iter(loader))
        tensor([0, 1])
        >>> resumed = tt.BatchLoader(torch.arange(6), 2)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [tensor([2, 3]), tensor([4, 5])]
    """

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`
    _shared_size: int | None = None

    @verb
    def __init__(
        self,
        data: T | Shards[T],
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["pad", "drop", "exact"] = "pad",
        pad: PadOption = None,
        group_by: Hashable | None = None,
        max_tokens: int | None = None,
        weights: Array | Sequence[float] | None = None,
    ) -> None:
        self._rows, self._pad = nonempty_rows(data), copy.copy(pad)
        self._device = usable_device(device)
        padders = padders_for(self._rows, pad)
        lengths, padded = None, False
        if group_by is not None:
            grouping = grouping_for(self._rows, group_by, padders, counts_tokens=bool(max_tokens))
            lengths, padded, self._shared_size = grouping
        order = order_for(
            self._rows.count,
            batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            lengths=lengths,
            max_tokens=max_tokens,
            padded=padded,
            weights=weights,
            lengths_option="group_by",
        )
        super().__init__(order, seed, rank, world_size, uneven)

    def _order_of(self, state: Mapping[str, Any]) -> EpochOrder:
        """A stored run may have grouped these rows by their first dimension. It goes on so."""
        own = self._order.identity
        if self._shared_size is None or own["lengths"] == state.get("lengths"):
            return self._order
        options = {**own["budget"], "shuffle": own["shuffle"]}
        earlier = GroupedOrder(np.full(self._rows.count, self._shared_size, np.int64), **options)
        return earlier if earlier.identity["lengths"] == state.get("lengths") else self._order

    def __iter__(self) -> Iterator[T]:
        return self._new_pass(lambda plan: named_lazily("BatchLoader", self._read(plan)))

    def _read(self, plan: Plan) -> Iterator[T]:
        source = BatchSource(self._rows, self._device, padders_for(self._rows, self._pad))
        return source.batches(plan)
