"""`BatchSampler`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from .._arguments import integer
from .._orders.epochs import Epochs
from .._orders.options import order_for
from .._orders.progress import chosen_too_late
from .._orders.shares import Share
from .._tree.classes import Array
from .._tree.errors import BadArgument, named_lazily, verb
from ._consumers import Workers, accelerate_loader_over, workers_of_caller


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

    _name = "BatchSampler"
    _workers: Workers | None = None  # that drew the last pass
    _own_attributes = (*Epochs._own_attributes, "_workers")

    @verb
    def __init__(
        self,
        rows: int,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool = False,
        lengths: Array | Sequence[int] | None = None,
        max_tokens: int | None = None,
        padded: bool = True,
        weights: Array | Sequence[float] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["pad", "drop", "exact"] | None = None,
    ) -> None:
        order = order_for(
            integer("rows", rows, 1),
            batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            lengths=[] if lengths is None else [lengths],
            max_tokens=max_tokens,
            padded=padded,
            weights=weights,
            lengths_option="lengths",
        )
        super().__init__(order, batch_size, drop_last, uneven, seed, rank, world_size)

    @property
    def drop_last(self) -> bool:
        """As given. Accelerate reads it, and would otherwise repeat batches to fill a last step."""
        return self._batching.drop_last

    def __iter__(self) -> Iterator[list[int]]:
        self._workers = workers = workers_of_caller()
        if workers and workers.lead:
            return _DrawnAhead(self, workers)
        return self._new_pass().run(_as_lists)

    def _check_choice(self, epoch: int) -> None:
        """A pass without batches gets no further call, in which it could object by itself."""
        self._check_use()
        workers = self._workers
        if workers and workers.empty_epoch not in (None, epoch) and workers.await_the_loop:
            raise chosen_too_late(epoch)

    def _check_use(self) -> None:
        if self._ranks.world_size > 1 and accelerate_loader_over(self) is not None:
            raise BadArgument(
                ValueError,
                "Accelerate shares out the batches too, so most would be left out. "
                "Pass rank=0, world_size=1.",
            )

    def _check_state(self) -> None:
        prepared = accelerate_loader_over(self)
        if prepared is not None and not getattr(prepared, "use_stateful_dataloader", False):
            raise BadArgument(
                ValueError,
                "Accelerate draws batches ahead of the loop, so its place is not known. "
                "Count the steps, and resume with skip_first_batches.",
            )
        workers = self._workers
        if workers is None or workers.have_own_state or (workers.lead and workers.keep_order):
            return
        if workers.are_ahead or self._progress.cursor().position:
            hidden = "through a wrapper or an unknown DataLoader"
            cause = hidden if workers.keep_order else "with in_order=False"
            raise BadArgument(
                ValueError,
                f"workers draw batches {cause}, so the loop's place is not known. Give the sampler "
                "to a DataLoader as it is, and in order, or take the state between epochs.",
            )

    def _completed_pass(self) -> Share:
        if self._workers and not self._workers.keep_order:
            raise BadArgument(
                ValueError, "with in_order=False, the batches come in any order. Leave it out."
            )
        return super()._completed_pass()


def _as_lists(share: Share) -> Iterator[list[int]]:
    for plan in share.plans():
        rows = plan.positions if isinstance(plan.positions, range) else plan.positions.numpy().data
        for start, stop in plan.spans():
            yield list(rows[start:stop])


class _DrawnAhead(Iterator[list[int]]):
    """A pass for a `DataLoader` with workers, which counts only the batches that its loop gets.

    The loader first draws a few batches. After that it asks for one more each time that it gives
    one to the loop, even when there are none left.
    """

    def __init__(self, sampler: BatchSampler, workers: Workers) -> None:
        self._sampler, self._workers, self._calls = sampler, workers, 0
        self._pass = sampler._new_pass()

    def __next__(self) -> list[int]:
        if not self._calls:
            self._begin()
        self._calls += 1
        if self._calls > self._workers.lead:
            next(self._steps, None)
        if self._pass.given == self._pass.share.steps:
            next(self._steps, None)  # the end of the loop will bring no further call
        return next(self._batches)

    def _begin(self) -> None:
        share = verb(self._pass.begin, BatchSampler._name)()
        if share.start.position and not share.steps:
            self._workers.empty_epoch = share.start.epoch
        self._batches = named_lazily(BatchSampler._name, _as_lists(share))
        self._steps = self._pass.run(lambda _: itertools.repeat(None, share.steps), waits=False)

    def state_dict(self) -> dict[str, Any]:
        """The state as of the latest draw, which `StatefulDataLoader` keeps with each batch."""
        if not self._calls:
            return self._sampler.state_dict()
        return self._sampler._state_at(self._pass.cursor(min(self._calls, self._pass.share.steps)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.load_state_dict(state)
