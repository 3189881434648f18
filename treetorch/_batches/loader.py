"""`BatchLoader`."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, overload

import numpy as np
import torch

from .._arguments import check_device, usable_device
from .._orders.epochs import Epochs
from .._orders.grouped import Grouped
from .._orders.mix import Mix
from .._orders.options import order_for
from .._orders.order import Order
from .._orders.shares import Share
from .._padding.option import PadOption
from .._rows.blocks import at_random
from .._rows.rows import TreeOrView
from .._tree.classes import Array
from .._tree.errors import verb
from .._views.view import restored_rows
from .batches import nonempty_rows
from .digest import digest_of
from .feed import Feed
from .grouping import groupings_for

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class _Options(TypedDict, total=False):
    """The options that do not change the class of the batches, for a type checker."""

    shuffle: bool
    seed: int | None
    drop_last: bool
    device: torch.device | str | int | None
    rank: int | None
    world_size: int | None
    uneven: Literal["pad", "drop", "exact"] | None
    pad: PadOption
    group_by: Hashable | list[Hashable] | None
    max_tokens: int | None
    weights: Array | Sequence[float] | None
    threads: int


class BatchLoader(Epochs, Generic[T]):
    """Batches of `data`, epoch after epoch, resumable and shared between processes.

    Each iteration is a new epoch with its own order, which depends on `seed` and `epoch` alone. A
    look at one batch, as by `next(iter(loader))`, changes nothing. The ranks take the rows in turn,
    or with `group_by` the batches, so a state resumes on any world size.

    Args:
        data: A tree or a view, as for `iter_batches`, or a `Mix`. Every rank passes all of it.
        batch_size: Rows in a batch, on each rank. With `max_tokens`, the most rows.
        shuffle: Reshuffle each epoch.
        seed: The same on every rank. By default it is drawn from torch's generator when the loader
            is built. In a process group, or with a `rank`, the default is 0.
        drop_last: Leave out a last step in which not every rank would get a full batch. With
            `group_by`, also leave out the rows that do not fill a batch.
        device: Deliver the tensors there. `"cuda"` is the one that is current when a pass starts.
        rank: By default that of `torch.distributed`, or 0. The ranks then check that they all run
            the same pass.
        world_size: By default that of `torch.distributed`, or 1. If you pass neither, both are
            read when they are needed, so the process group may be made after the loader. With 1,
            this process gets every row.
        uneven: For rows, or with `group_by` batches, that do not divide among the ranks. By default
            the last batches get smaller, so that each row comes once and all ranks take as many
            steps. `"pad"` repeats the epoch's first few, `"drop"` leaves out its last few, and
            `"exact"` lets a rank take a step fewer.
        pad: As for `iter_batches`.
        group_by: The name or path of a `Ragged` or a column of sequences. Rows of like length in
            it share a batch. That is their size in the dimension that is padded, or that differs.
            A list of names groups by the sum. Without `shuffle`, the longest come first.
        max_tokens: The most that a batch may hold of those fields: rows times padded length, or the
            sum of the lengths if `pad` does not cover it.
        weights: A number for each row. An epoch draws as many rows as there are, with replacement
            and in proportion to these, whatever `shuffle` says.
        transform: As for `iter_batches`. Its `generator` depends on the seed, the epoch and the
            batch's place in it alone, so a resumed run draws the same numbers.
        threads: As for `iter_batches`. The state counts only the batches that the loop has got.

    Examples:
        >>> data = {"ids": tt.Ragged.from_rows([[1], [2, 2, 2], [3], [4, 4]])}
        >>> list(tt.BatchLoader(data, pad=0, group_by="ids", max_tokens=6))
        [{'ids': tensor([[2, 2, 2], [4, 4, 0]])}, {'ids': tensor([[1], [3]])}]
        >>> loader = tt.BatchLoader(torch.arange(6), 2)
        >>> epoch = iter(loader)
        >>> next(epoch)
        tensor([0, 1])
        >>> resumed = tt.BatchLoader(torch.arange(6), 2)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [tensor([2, 3]), tensor([4, 5])]
    """

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`
    _name = "BatchLoader"
    _shared_size: int | None = None
    _own_attributes = (*Epochs._own_attributes, "_rows", "_pad", "_device", "_shared_size", "_feed")

    @overload
    def __init__(
        self,
        data: TreeOrView[T] | Mix[T],
        batch_size: int | None = None,
        **options: "Unpack[_Options]",
    ) -> None: ...
    @overload
    def __init__(
        self,
        data: object,
        batch_size: int | None = None,
        *,
        transform: Callable[..., T] | None,
        **options: "Unpack[_Options]",
    ) -> None: ...
    @verb
    def __init__(
        self,
        data: object,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["pad", "drop", "exact"] | None = None,
        pad: PadOption = None,
        group_by: Hashable | list[Hashable] | None = None,
        max_tokens: int | None = None,
        weights: Array | Sequence[float] | None = None,
        transform: Callable[..., Any] | None = None,
        threads: int = 0,
    ) -> None:
        self._feed = Feed(transform, threads)
        self._rows = data._rows if isinstance(data, Mix) else nonempty_rows(data)
        self._pad = copy.copy(pad)
        check_device(device)
        self._device = device
        if self._rows.blocks is not None and not (group_by is None and weights is None):
            raise at_random(
                "weights" if group_by is None else "group_by",
                "Leave it out, or load the rows: tt.index(data, slice(None)). Against padding, "
                "use tt.data.Packs.",
            )
        with_padding = self._rows.padded(pad)
        fields = groupings_for(self._rows, with_padding, group_by, counts_tokens=bool(max_tokens))
        self._shared_size = fields[0].shared_size if len(fields) == 1 else None
        order = order_for(
            self._rows.count,
            batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            lengths=[field.lengths for field in fields],
            max_tokens=max_tokens,
            padded=any(field.is_padded for field in fields),
            weights=weights,
            lengths_option="group_by",
            mix=data._order if isinstance(data, Mix) else None,
            blocks=self._rows.blocks,
        )
        super().__init__(
            order,
            batch_size,
            drop_last,
            uneven,
            seed,
            rank,
            world_size,
            needs_seed=self._feed.is_random,
        )

    def __iter__(self) -> Iterator[T]:
        return self._new_pass().run(self._read)

    def _read(self, share: Share) -> Iterator[T]:
        padded, device = self._rows.padded(self._pad), usable_device(self._device)
        return self._feed.batches(self._rows, padded, share, device)

    def _data_digest(self) -> str:
        # A view of files has their digests, and a few rows of it would cost a row group each.
        return str(self._view) if self._files else f"{digest_of(self._rows)} {self._view}"

    @property
    def _files(self) -> list[tuple[str, str]]:
        return [] if self._rows.blocks is None else self._rows.blocks.files

    @property
    def _view(self) -> str | None:
        return self._rows.identity

    def _order_of(self, state: Mapping[str, Any]) -> Order:
        """A stored run may have grouped these rows by their first dimension. It goes on so."""
        own = self._built_order.identity
        if self._shared_size is None or own["lengths"] == state.get("lengths"):
            return self._built_order
        options = {**own["budget"], "shuffle": own["shuffle"]}
        earlier = Grouped.of([np.full(own["rows"], self._shared_size, np.int64)], **options)
        return earlier if earlier.lengths_digest == state.get("lengths") else self._built_order

    def _stored(self) -> dict[str, Any]:
        options: dict[str, Any] = {"pad": self._pad, "device": self._device}
        options["shared_size"] = self._shared_size
        options.update(transform=self._feed.transform, threads=self._feed.threads)
        return {**super()._stored(), **options, "data": self._rows.stored()}

    def _restore(self, stored: dict[str, Any]) -> None:
        self._rows, self._pad = restored_rows(stored["data"]), stored["pad"]
        self._device, self._shared_size = stored["device"], stored["shared_size"]
        self._feed = Feed(stored.get("transform"), stored.get("threads", 0))
        super()._restore(stored)

    def __repr__(self) -> str:
        # Lightning's refusal of `overfit_batches` shows this, and nothing else of the cause.
        order = ", in a new order each epoch unless shuffle=False" * self._order.is_random
        return f"<BatchLoader of {self._rows.count} rows{order}>"

    if not TYPE_CHECKING:

        @property
        def dataset(self):
            # To overfit, Lightning turns off the shuffling of whatever has a `dataset`, or raises
            # if it cannot. Anything else it lets go on shuffling, though it says that it does not.
            if not self._order.is_random:
                raise AttributeError("dataset")
