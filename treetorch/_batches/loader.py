"""`BatchLoader`."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Literal, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._arguments import choice, integer, usable_device
from .._distributed.collectives import has_process_group
from .._pickles import upgrade_loader
from .._tree.errors import BadArgument, named_lazily, verb
from .batches import nonempty_rows, permutation
from .source import BatchSource

T = TypeVar("T")

_STATE_VERSION = 1


@dataclasses.dataclass
class _Cursor:
    epoch: int
    position: int = 0  # rows of the epoch's order that all ranks together have handed out
    is_taken: bool = False  # by an iterator, so that the next one starts a new epoch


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
        world_size: By default that of `torch.distributed`, or 1.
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
        self._shuffle, self._drop_last, self._uneven = bool(shuffle), drop_last, uneven
        self._rows = nonempty_rows(data)
        self._count = self._rows.count
        self._device = usable_device(device)
        self._cursor = _Cursor(epoch=0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_loader(state))

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one after an epoch has run out. It starts at 0."""
        return self._cursor.epoch

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        return -(-len(self._share(0)) // self._batch_size)

    def __iter__(self) -> Iterator[T]:
        if self._cursor.is_taken:
            self._cursor = _Cursor(self._cursor.epoch + 1)
        cursor = self._cursor
        cursor.is_taken = True
        step = self._batch_size * self._world_size
        source = BatchSource(self._rows, self._batch_size, self._device)
        for batch in named_lazily("BatchLoader", source.batches(self._order(cursor))):
            cursor.position += step
            yield batch
        if self._cursor is cursor:
            self._cursor = _Cursor(cursor.epoch + 1)

    def state_dict(self) -> dict[str, Any]:
        """Plain data, the same on every rank after the same step. It counts batches handed out."""
        return {
            "version": _STATE_VERSION,
            "rows": self._count,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "epoch": self._cursor.epoch,
            "position": min(self._cursor.position, self._count),
        }

    @verb
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`, with its seed."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise BadArgument(ValueError, f"expected what state_dict() returned, got {state!r}.")
        if state["version"] != _STATE_VERSION:
            raise BadArgument(
                ValueError, f"version {state['version']!r} is unknown. Upgrade treetorch."
            )
        for name, own in self.state_dict().items():
            if name not in state:
                raise BadArgument(ValueError, f"the state lacks {name!r}.")
            if name in ("rows", "shuffle") and state[name] != own:
                raise BadArgument(
                    ValueError,
                    f"the state has {name}={state[name]!r}, but this loader has {own!r}. "
                    "Resume with the data and shuffle of the run that saved it.",
                )
        seed = integer("seed", state["seed"])
        epoch, position = (integer(name, state[name], 0) for name in ("epoch", "position"))
        if position > self._count:
            raise BadArgument(ValueError, f"position {position} is past the {self._count} rows.")
        self._seed, self._cursor = seed, _Cursor(epoch, position)

    def _share(self, start: int) -> range:
        """This rank's places in the epoch's order, from `start` on. Padding lies past its end."""
        left = self._count - start
        if self._uneven == "pad":
            left += -left % self._world_size
        elif self._uneven == "drop":
            left -= left % self._world_size
        share = range(start + self._rank, start + left, self._world_size)
        return share[: len(share) - len(share) % self._batch_size] if self._drop_last else share

    def _order(self, cursor: _Cursor) -> Tensor | range:
        share = self._share(cursor.position)
        if not share or (self._world_size == 1 and not self._shuffle):
            return share
        if self._shuffle:
            # Saved states depend on this recipe. Hashing keeps nearby seeds from sharing epochs.
            digest = hashlib.sha256(f"{self._seed}:{cursor.epoch}".encode()).digest()
            generator = torch.Generator().manual_seed(int.from_bytes(digest[:8], "little"))
            order = permutation(self._count, generator)
        else:
            order = torch.arange(self._count, device="cpu")
        own = order[share.start : share.stop : share.step].contiguous()
        if len(own) == len(share):
            return own
        return torch.cat([own, order[share[-1] % self._count, None]])


def _place(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if has_process_group():
        world_size = dist.get_world_size() if world_size is None else world_size
        if rank is None:
            rank = 0 if world_size == 1 else dist.get_rank()
    world_size = integer("world_size", 1 if world_size is None else world_size, 1)
    if rank is None and world_size > 1:
        raise BadArgument(ValueError, "without a process group, world_size needs rank too.")
    rank = integer("rank", 0 if rank is None else rank, 0)
    if rank >= world_size:
        raise BadArgument(ValueError, f"rank {rank} must be below world_size {world_size}.")
    return rank, world_size
