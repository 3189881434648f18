"""What `BatchLoader` and `BatchSampler` share: an order, a rank's share of it, and the state."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any, TypeVar

from .._arguments import check_trees, choice, integer
from .._distributed.collectives import has_process_group
from .._padding.option import PadOption
from .._pickles import PickledPlainly
from .._tree.errors import BadArgument, Fault, verb
from .agreement import Agreement, can_agree
from .collect import collect
from .options import restored_order, stored_order
from .order import Order, drawn_seed
from .progress import Pass, Progress
from .ranks import ALONE, Ranks, given_ranks, group_ranks, refuse_shared_models
from .shares import Batching, Cursor, Share, check_cursor, share_of
from .torch_shuffle import shuffled_as_in

R = TypeVar("R")

_STATE_KEYS: dict[int, tuple[str, ...]] = {1: ("rows", "shuffle", "seed", "epoch", "position")}
_STATE_KEYS[2] = (*_STATE_KEYS[1], "epochs_skipped", "order")
_STATE_KEYS[3] = (*_STATE_KEYS[2], "lengths", "weights", "budget")
_STATE_KEYS[4] = (*_STATE_KEYS[3], "offset")
_STATE_KEYS[5] = (*_STATE_KEYS[4], "mix", "view")
_STATE_KEYS[6] = (*_STATE_KEYS[5], "splits", "files")


class Epochs(PickledPlainly):
    _name: str  # what its errors start with
    _own_attributes: tuple[str, ...] = (
        *("_built_order", "_order", "_batching", "_progress"),
        *("_own_ranks", "_follows_group", "_own_seed", "_seed_is_drawn"),
    )

    def __init__(
        self,
        order: Order,
        batch_size: int | None,
        drop_last: bool,
        uneven: str | None,
        seed: int | None,
        rank: int | None,
        world_size: int | None,
        *,
        needs_seed: bool = False,
    ) -> None:
        """It `needs_seed` if something other than the order is random."""
        choice("uneven", uneven, (None, "pad", "drop", "exact"))
        size = None if batch_size is None else integer("batch_size", batch_size)
        self._batching = Batching(size, bool(drop_last), uneven)
        self._built_order = self._order = order  # a state may bring an earlier form of it
        given = given_ranks(rank, world_size)
        self._follows_group, self._own_ranks = given is None, given or ALONE
        self._own_seed = 0 if seed is None else integer("seed", seed)
        self._progress = Progress(Cursor())
        len(self)  # what the ranks cannot share is refused at once
        is_alone = rank is None and not has_process_group()
        self._seed_is_drawn = seed is None and (order.is_random or needs_seed) and is_alone
        if self._seed_is_drawn:
            self._own_seed = drawn_seed()

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one after an epoch has run out. It starts at 0."""
        return self._progress.cursor().epoch

    @functools.partial(verb, name="set_epoch")
    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch. A loaded position stays, if it is in that epoch."""
        epoch = integer("epoch", epoch, 0)
        self._check_choice(epoch)
        self._progress.set_epoch(epoch)

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, for the frameworks that call it there. Rely on nothing else of it."""
        return self

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        try:
            return share_of(self._order, self._batching, self._ranks).steps
        except (BadArgument, Fault) as fault:
            raise fault.publish(self._name) from None

    @functools.partial(verb, name="state_dict")
    def state_dict(self) -> dict[str, Any]:
        """Plain data, the same on every rank after the same step.

        It counts the batches that the loop has got, except for a look at one.
        """
        self._check_state()
        return self._state_at(self._progress.cursor())

    @functools.partial(verb, name="load_state_dict")
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`, with its seed."""
        _check_keys(state)
        _check_files(state.get("files"), self._files)
        order = self._order_of(state)
        for name, own in {**order.identity, "view": self._view}.items():
            if state.get(name) != own:
                raise BadArgument(
                    ValueError,
                    f"the state has {name}={state.get(name)!r}, but this loader has {own!r}. "
                    "Resume with the data and the order of the run that saved it.",
                )
        seed = integer("seed", state["seed"])
        cursor = _cursor_in(state)
        order = shuffled_as_in(state, order)
        check_cursor(order, seed, cursor)
        self._order, self._own_seed, self._seed_is_drawn = order, seed, False
        self._progress.go_to(cursor)

    @functools.partial(verb, name="collect")
    def collect(
        self,
        outputs: Iterable[R],
        *,
        pad: PadOption = None,
        ragged: Iterable[Hashable] | None = None,
    ) -> R:
        """One tree of the outputs of all ranks, with each row once, in the order of the data.

        If the ranks share the rows, every process calls it, and each gets the result. That has no
        gradient. It is refused where rows were drawn by weight, or dropped.

        Args:
            outputs: A tree for each batch that this rank got in the last whole pass, with a row
                for each of the batch's. It may be a generator that runs the pass.
            pad: As in `cat`, for other dimensions that differ between batches.
            ragged: As in `cat`, for lists with one entry a row.

        Examples:
            >>> loader = tt.BatchLoader(torch.arange(5), 2, shuffle=True)
            >>> loader.collect({"square": batch**2} for batch in loader)
            {'square': tensor([ 0,  1,  4,  9, 16])}
        """
        check_trees(outputs)
        trees = list(outputs)
        return collect(trees, self._completed_pass, self._ranks.world_size > 1, pad, ragged)  # type: ignore[no-any-return]

    def _completed_pass(self) -> Share:
        share = self._progress.completed
        if self._progress.is_completed_in_doubt:
            raise BadArgument(
                ValueError,
                "the outputs may be of the last whole pass, or of the look at an epoch's only "
                "batch that followed it. Run a pass to its end, and collect that.",
            )
        if share is None or share.start.position or share.start.offset:
            raise BadArgument(
                ValueError,
                f"{'no pass has reached its end' if share is None else 'the last pass was resumed'}"
                ", so some rows have no output. Run a whole pass first.",
            )
        return share

    def _new_pass(self) -> Pass:
        return Pass(self._name, self._progress, self._share_from, self._agreement_on)

    def _share_from(self, start: Cursor) -> Share:
        self._check_use()
        return share_of(self._order, self._batching, self._ranks, self._seed, start)

    def _agreement_on(self, share: Share) -> Agreement | None:
        if not (self._follows_group and can_agree()):
            return None
        refuse_shared_models()
        return Agreement(share, self._data_digest())

    @property
    def _ranks(self) -> Ranks:
        return (self._follows_group and group_ranks()) or self._own_ranks

    @property
    def _seed(self) -> int:
        # Lightning builds loaders before its process group, and each rank has drawn another seed.
        if self._seed_is_drawn and has_process_group():
            self._own_seed, self._seed_is_drawn = 0, False
        return self._own_seed

    def _state_at(self, cursor: Cursor) -> dict[str, Any]:
        order = self._order
        head = {"version": max(_STATE_KEYS), **order.identity, "view": self._view}
        head["seed"] = self._seed
        lists = {"splits": list(map(list, cursor.splits)), "files": list(map(list, self._files))}
        return {**head, **cursor._asdict(), "order": order.shuffler, **lists}

    @property
    def _files(self) -> list[tuple[str, str]]:
        """The name and a digest of each file that the rows are decoded from."""
        return []

    @property
    def _view(self) -> str | None:
        """What a state must agree on of the view that the rows come through."""
        return None

    def _order_of(self, state: Mapping[str, Any]) -> Order:
        return self._built_order

    def _data_digest(self) -> str | None:
        """What the ranks compare of their data, if it is known."""
        return None

    def _check_use(self) -> None:
        """Raise if what is about to run a pass would misuse it."""

    def _check_choice(self, epoch: int) -> None:
        """Raise if the next batches cannot be those of that epoch."""

    def _check_state(self) -> None:
        """Raise if it is not known how far the loop has come."""

    def _stored(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        ranks = self._own_ranks if get_spawning_popen() is None else self._ranks
        upcoming, cursor = self._progress.next_start(), self._progress.cursor()
        return {
            # Lengths and weights are not kept, and a later release may count lengths otherwise.
            "order": stored_order(self._built_order),
            **self._batching._asdict(),
            **ranks._asdict(),
            "follows_group": self._follows_group,
            "state": self._state_at(upcoming),
            "seed_is_drawn": self._seed_is_drawn,
            "left_at": None if cursor == upcoming else cursor._asdict(),
        }

    def _restore(self, stored: dict[str, Any]) -> None:
        self._built_order = restored_order(*stored["order"])
        self._batching = Batching(stored["batch_size"], stored["drop_last"], stored["uneven"])
        self._own_ranks = Ranks(stored["rank"], stored["world_size"])
        self._follows_group, self._progress = stored["follows_group"], Progress(Cursor())
        Epochs.load_state_dict(self, stored["state"])
        self._seed_is_drawn = stored["seed_is_drawn"]
        self._progress.left_at = stored["left_at"] and Cursor(**stored["left_at"])


def _cursor_in(state: Mapping[str, Any]) -> Cursor:
    epoch, position, offset, skipped = (integer(x, state.get(x, 0), 0) for x in Cursor._fields[:4])
    splits = [
        (integer("splits", at, 0), integer("splits", n, 1)) for at, n in state.get("splits", ())
    ]
    return Cursor(epoch, position, offset, skipped, tuple(splits))


def _check_files(stored: Any, own: list[tuple[str, str]]) -> None:
    """Raise unless the files have the stored digests. They may have moved, or got other names."""
    if not (stored and own) or [digest for _, digest in stored] == [digest for _, digest in own]:
        return
    then, now = dict(stored), dict(own)
    changes = [f"{name!r} has changed" for name in now if then.get(name, now[name]) != now[name]]
    changes += [f"{name!r} is gone" for name in then if name not in now]
    changes += [f"{name!r} is new" for name in now if name not in then]
    found = ", ".join(changes[:5]) or "the order of the files has changed"
    raise BadArgument(
        ValueError,
        f"since the state was saved, {found}. Resume with the files of the run that saved it, or "
        'start the epoch anew: set_epoch(state["epoch"]).',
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
