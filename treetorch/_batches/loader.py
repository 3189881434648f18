"""`BatchLoader`."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Literal, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._arguments import choice, integer, usable_device
from .._distributed.collectives import has_process_group
from .._pickles import upgrade_loader
from .._tree.errors import BadArgument, named_lazily, verb
from .batches import nonempty_rows
from .progress import Cursor, Progress
from .shuffling import check_fingerprint, fingerprint, shuffled
from .source import BatchSource

T = TypeVar("T")

_STATE_KEYS: dict[int, tuple[str, ...]] = {1: ("rows", "shuffle", "seed", "epoch", "position")}
_STATE_KEYS[2] = (*_STATE_KEYS[1], "epochs_skipped", "order")


class BatchLoader(Generic[T]):
    """Batches of `data`, epoch after epoch, resumable and shared between processes.

    Each iteration is a new epoch with its own order, which depends on `seed` and `epoch` alone.
    The ranks take its rows in turn, so a state resumes on any world size and batch size.

    Args:
        data: A tree, as for `iter_batches`. Every rank passes all of it.
        batch_size: Rows in a batch, on each rank.
        shuffle: Reshuffle each epoch.
        seed: The same on every rank.
        drop_last: Leave out each rank's last batch if it is not full.
        device: Deliver the tensors there.
        rank: By default that of `torch.distributed`, or 0.
        world_size: By default that of `torch.distributed`, or 1. If you pass neither, both are
            read when they are needed, so the process group may be made after the loader.
        uneven: If the rows do not divide among the ranks, `"pad"` repeats the epoch's first few
            and `"drop"` leaves out its last few, so that all ranks take as many steps. `"exact"`
            yields each row exactly once.

    Examples:
        >>> loader = tt.BatchLoader(torch.arange(6), 2)
        >>> next(iter(loader))
        tensor([0, 1])
        >>> resumed = tt.BatchLoader(torch.arange(6), 2)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [tensor([2, 3]), tensor([4, 5])]
    """

    @verb
    def __init__(
        self,
        data: T,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["pad", "drop", "exact"] = "pad",
    ) -> None:
        choice("uneven", uneven, ("pad", "drop", "exact"))
        self._batch_size = integer("batch_size", batch_size, 1)
        self._seed = integer("seed", seed)
        self._rank, self._world_size = _place(rank, world_size)
        self._follows_group = rank is None and world_size is None
        self._shuffle, self._drop_last, self._uneven = bool(shuffle), drop_last, uneven
        self._rows = nonempty_rows(data)
        self._count = self._rows.count
        self._device = usable_device(device)
        self._progress = Progress(Cursor(epoch=0))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        state = dict(vars(self))
        state["_rank"], state["_world_size"] = self._current_place()
        state.pop("_fingerprint", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_loader(state))

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one after an epoch has run out. It starts at 0."""
        return self._progress.cursor().epoch

    @verb
    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch. A loaded position stays, if it is in that epoch."""
        self._progress.set_epoch(integer("epoch", epoch, 0))

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, for the frameworks that call it there. Rely on nothing else of it."""
        return self

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        return -(-len(self._share(0)) // self._batch_size)

    def __iter__(self) -> Iterator[T]:
        return self._progress.new_pass(self._start)

    def state_dict(self) -> dict[str, Any]:
        """Plain data, the same on every rank after the same step. It counts batches handed out."""
        cursor = self._progress.cursor()
        return {
            "version": max(_STATE_KEYS),
            "rows": self._count,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "epoch": cursor.epoch,
            "position": min(cursor.position, self._count),
            "epochs_skipped": cursor.epochs_skipped,
            "order": self._fingerprint if self._shuffle else None,
        }

    @verb
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`, with its seed."""
        _check_keys(state)
        for name, own in (("rows", self._count), ("shuffle", self._shuffle)):
            if state[name] != own:
                raise BadArgument(
                    ValueError,
                    f"the state has {name}={state[name]!r}, but this loader has {own!r}. "
                    "Resume with the data and shuffle of the run that saved it.",
                )
        seed = integer("seed", state["seed"])
        names = ("epoch", "position", "epochs_skipped")
        cursor = Cursor(*(integer(name, state.get(name, 0), 0) for name in names))
        if cursor.position > self._count:
            raise BadArgument(
                ValueError, f"position {cursor.position} is past the {self._count} rows."
            )
        if self._shuffle:
            check_fingerprint(self._count, state.get("order"))
        self._seed = seed
        self._progress.go_to(cursor)

    @functools.cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._count)

    def _current_place(self) -> tuple[int, int]:
        if self._follows_group and has_process_group():
            return dist.get_rank(), dist.get_world_size()
        return self._rank, self._world_size

    def _start(self, cursor: Cursor) -> tuple[Iterator[T], int]:
        source = BatchSource(self._rows, self._batch_size, self._device)
        batches = named_lazily("BatchLoader", source.batches(self._order(cursor)))
        return batches, self._batch_size * self._current_place()[1]

    def _share(self, start: int) -> range:
        """This rank's places in the epoch's order, from `start` on. Padding lies past its end."""
        rank, world_size = self._current_place()
        left = self._count - start
        if self._uneven == "pad":
            left += -left % world_size
        elif self._uneven == "drop":
            left -= left % world_size
        share = range(start + rank, start + left, world_size)
        return share[: len(share) - len(share) % self._batch_size] if self._drop_last else share

    def _order(self, cursor: Cursor) -> Tensor | range:
        share = self._share(cursor.position)
        if not share or (share.step == 1 and not self._shuffle):
            return share
        if self._shuffle:
            order = shuffled(self._count, self._seed, cursor.epoch)
        else:
            order = torch.arange(self._count, device="cpu")
        own = order[share.start : share.stop : share.step].contiguous()
        if len(own) == len(share):
            return own
        return torch.cat([own, order[share[-1] % self._count, None]])


def _check_keys(state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping) or "version" not in state:
        raise BadArgument(ValueError, f"expected what state_dict() returned, got {state!r}.")
    if state["version"] not in list(_STATE_KEYS):
        raise BadArgument(
            ValueError, f"version {state['version']!r} is unknown. Upgrade treetorch."
        )
    for name in _STATE_KEYS[state["version"]]:
        if name not in state:
            raise BadArgument(ValueError, f"the state lacks {name!r}.")


def _place(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if has_process_group():
        world_size = dist.get_world_size() if world_size is None else world_size
        if rank is None:
            rank = 0 if world_size == 1 else dist.get_rank()
    world_size = integer("world_size", 1 if world_size is None else world_size, 1)
    if rank is None and world_size > 1:
        raise BadArgument(ValueError, "without a process group, pass rank too, or neither.")
    rank = integer("rank", 0 if rank is None else rank, 0)
    if rank >= world_size:
        raise BadArgument(ValueError, f"rank {rank} must be below world_size {world_size}.")
    return rank, world_size
