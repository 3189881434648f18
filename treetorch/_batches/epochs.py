"""What `BatchLoader` and `BatchSampler` share: an order, a rank's part of it, and the state."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch.distributed as dist

from .._arguments import choice, integer
from .._distributed.collectives import has_process_group
from .._tree.errors import BadArgument, verb
from .orders import EpochOrder
from .plan import Plan
from .progress import Cursor, Progress
from .shuffling import check_fingerprint, fingerprint

T = TypeVar("T")

_STATE_KEYS: dict[int, tuple[str, ...]] = {1: ("rows", "shuffle", "seed", "epoch", "position")}
_STATE_KEYS[2] = (*_STATE_KEYS[1], "epochs_skipped", "order")
_STATE_KEYS[3] = (*_STATE_KEYS[2], "lengths", "weights", "budget")


class Epochs:
    def __init__(
        self, order: EpochOrder, seed: int, rank: int | None, world_size: int | None, uneven: str
    ) -> None:
        choice("uneven", uneven, ("pad", "drop", "exact"))
        self._order, self._seed, self._uneven = order, integer("seed", seed), uneven
        self._rank, self._world_size = _place(rank, world_size)
        self._follows_group = rank is None and world_size is None
        self._progress = Progress(Cursor(epoch=0))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        state = dict(vars(self))
        state["_rank"], state["_world_size"] = self._current_place()
        state.pop("_fingerprint", None)
        return state

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one after an epoch has run out. It starts at 0."""
        return self._progress.cursor().epoch

    @functools.partial(verb, name="set_epoch")
    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch. A loaded position stays, if it is in that epoch."""
        self._progress.set_epoch(integer("epoch", epoch, 0))

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, for the frameworks that call it there. Rely on nothing else of it."""
        return self

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        return -(-len(self._share(0)) // self._order.step)

    def state_dict(self) -> dict[str, Any]:
        """Plain data, the same on every rank after the same step. It counts batches handed out."""
        cursor = self._progress.cursor()
        return {
            "version": max(_STATE_KEYS),
            **copy.deepcopy(self._order.identity),
            "seed": self._seed,
            "epoch": cursor.epoch,
            "position": min(cursor.position, self._order.length),
            "epochs_skipped": cursor.epochs_skipped,
            "order": self._fingerprint,
        }

    @functools.partial(verb, name="load_state_dict")
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`, with its seed."""
        _check_keys(state)
        order = self._order_of(state)
        for name, own in order.identity.items():
            if state.get(name) != own:
                raise BadArgument(
                    ValueError,
                    f"the state has {name}={state.get(name)!r}, but this loader has {own!r}. "
                    "Resume with the data and the order of the run that saved it.",
                )
        seed = integer("seed", state["seed"])
        names = ("epoch", "position", "epochs_skipped")
        cursor = Cursor(*(integer(name, state.get(name, 0), 0) for name in names))
        if cursor.position > order.length:
            raise BadArgument(
                ValueError, f"position {cursor.position} is past the epoch's {order.length}."
            )
        if self._fingerprint is not None:
            check_fingerprint(self._fingerprint, state.get("order"))
        self._order, self._seed = order, seed
        self._progress.go_to(cursor)

    def _order_of(self, state: Mapping[str, Any]) -> EpochOrder:
        return self._order

    @functools.cached_property
    def _fingerprint(self) -> str | None:
        return fingerprint(self._order.torch_shuffles) if self._order.torch_shuffles else None

    def _current_place(self) -> tuple[int, int]:
        if self._follows_group and has_process_group():
            return dist.get_rank(), dist.get_world_size()
        return self._rank, self._world_size

    def _new_pass(self, read: Callable[[Plan], Iterator[T]]) -> Iterator[T]:
        def start(cursor: Cursor) -> tuple[Iterator[T], int]:
            plan = self._order.plan(self._share(cursor.position), self._seed, cursor.epoch)
            return read(plan), self._order.step * self._current_place()[1]

        return self._progress.new_pass(start)

    def _share(self, start: int) -> range:
        """This rank's places in the epoch's order, from `start` on. Padding lies past its end."""
        rank, world_size = self._current_place()
        left = self._order.length - start
        if self._uneven == "pad":
            left += -left % world_size
        elif self._uneven == "drop":
            left -= left % world_size
        share = range(start + rank, start + left, world_size)
        return (
            share[: len(share) - len(share) % self._order.step] if self._order.drop_last else share
        )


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
