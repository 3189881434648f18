"""One rank's share of an epoch: which rows make each of its batches.

The ranks take the rows of an order in turn, or its batches if it makes them itself. After any step,
what they have taken together is the start of the order. So one number says how far they have come,
on any world size.
"""

import abc
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays.indexing import Positions, as_positions
from .._arrays.memory import check_size
from .._arrays.segments import places_in_numpy
from .._tree.classes import NumPyArray
from .._tree.errors import BadArgument
from .order import Epoch, Order, Splits
from .ranks import ALONE, Ranks

# The rows of a plan are looked up together. The first plan is short, so that an epoch starts at
# once, and the later ones are small enough for `malloc` to reuse their memory.
_FIRST_PLAN, _LATER_PLANS = 2**11, 2**13


class Plan(NamedTuple):
    """Some batches. Each is of the rows at `positions`, from one of the `starts` to the next."""

    positions: Positions
    starts: Sequence[int]

    def spans(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise(itertools.chain(self.starts, [len(self.positions)]))

    def part(self, first: int, stop: int) -> "Plan":
        """Its batches from the `first` up to `stop`."""
        starts, end = self.starts, len(self.positions)
        low, high = (starts[step] if step < len(starts) else end for step in (first, stop))
        if isinstance(starts, range):
            return even_plan(self.positions[low:high], starts.step)
        return Plan(self.positions[low:high], [start - low for start in starts[first:stop]])

    def in_parts(self, most_rows: int = _LATER_PLANS) -> Iterator["Plan"]:
        """Short plans, as a view needs them to look up the rows of each together."""
        if not isinstance(self.starts, range):
            yield self
            return
        steps = max(min(most_rows, _LATER_PLANS) // self.starts.step, 1)
        for first in range(0, len(self.starts), steps):
            yield self.part(first, first + steps)


def even_plan(positions: Positions, batch_size: int) -> Plan:
    return Plan(positions, range(0, len(positions), batch_size))


class Batching(NamedTuple):
    batch_size: Any  # None only if the order makes its own batches
    drop_last: bool
    uneven: str | None = None


class Cursor(NamedTuple):
    """A point in a run, the same on all ranks."""

    epoch: int = 0
    position: int = 0  # the rows that are done, or the batches of an order that makes them
    offset: int = 0  # the rows that are done of the next batch, if that was cut into pieces
    epochs_skipped: int = 0  # after this one, because other passes took them meanwhile
    splits: Splits = ()  # of an order that depends on the number of ranks

    def later(self, epochs: int = 1) -> "Cursor":
        return Cursor(self.epoch + self.epochs_skipped + epochs)


class Share(abc.ABC):
    """The batches of one rank, from `start` to the end of that epoch."""

    steps: int

    def __init__(
        self, order: Order, batching: Batching, ranks: Ranks, seed: int, start: Cursor
    ) -> None:
        self.order, splits = order.split(start.splits, start.position, ranks.world_size)
        self.batching, self.ranks, self.seed = batching, ranks, seed
        self.start, self._splits = start, splits
        self._lay_out(batching.uneven or ("drop" if batching.drop_last else None))

    @abc.abstractmethod
    def _lay_out(self, uneven: str | None) -> None:
        """Count the steps, without looking up any row."""

    @abc.abstractmethod
    def plans(self) -> Iterator[Plan]: ...

    @abc.abstractmethod
    def after(self, steps: int) -> Cursor:
        """Where the ranks are when each has taken that many steps."""

    @abc.abstractmethod
    def place(self, step: int) -> int:
        """Where in the epoch's order the first row of that batch is."""

    @property
    def choice(self) -> dict[str, object]:
        """What chooses these batches among those of the loader's other passes."""
        drawn = {"seed": self.seed, "epoch": self.start.epoch, "order": self.order.shuffler}
        place: dict[str, object] = {"position": self.start.position, "offset": self.start.offset}
        return {**drawn, **place} if self.order.is_random else place

    @functools.cached_property
    def _epoch(self) -> Epoch:
        return self.order.epoch(self.seed, self.start.epoch)

    def _pad_or_refuse(self, rows: int) -> str:
        """The rows are too few to give every rank as many steps. Only training may repeat some."""
        if not self.order.is_random:
            raise BadArgument(
                ValueError,
                f"{rows} rows in such small batches cannot give {self.ranks.world_size} ranks as "
                'many steps each. Pass uneven="exact" to let a rank take a step fewer, or "pad" to '
                "repeat rows, which collect() leaves out again.",
            )
        return "pad"


def share_of(
    order: Order,
    batching: Batching,
    ranks: Ranks = ALONE,
    seed: int = 0,
    start: Cursor = Cursor(),  # noqa: B008 (it is immutable)
) -> Share:
    cls = _ShareOfRows if order.batch_count is None else _ShareOfBatches
    return cls(order, batching, ranks, seed, start)


def check_cursor(order: Order, seed: int, cursor: Cursor) -> None:
    """Refuse a cursor that lies outside the epoch.

    It comes from a state, which may have been edited.
    """
    end = order.length if order.batch_count is None else order.batch_count
    if cursor.position > end:
        raise BadArgument(ValueError, f"position {cursor.position} is past the epoch's {end}.")
    positions = [position for position, _ in order.split(cursor.splits, cursor.position, 1)[1]]
    if positions[:1] not in ([], [0]) or positions != sorted(set(positions)):
        raise BadArgument(ValueError, f"the splits {cursor.splits} do not lead to its position.")
    if not cursor.offset:
        return
    batches_at = order.epoch(seed, cursor.epoch).batches_at if cursor.position < end else None
    if batches_at is None or cursor.offset >= np.ptp(batches_at(np.array([cursor.position]))):
        raise BadArgument(ValueError, f"offset {cursor.offset} is past the end of its batch.")


class _ShareOfRows(Share):
    """The ranks take rows in turn.

    Where the last step would leave a rank without a row, the step before it gives up half.
    """

    def _lay_out(self, uneven: str | None) -> None:
        (rank, world_size), size = self.ranks, self.batching.batch_size
        first = self.start.position
        left, self._moved = self.order.length - first, 0
        if uneven is None and 0 < left % (world_size * size) < world_size:
            if size > 1 and left > world_size:
                self._moved = size // 2
            else:
                uneven = self._pad_or_refuse(left)
        left = _evened(left, world_size, uneven)
        places = range(first + rank, first + left, world_size)
        if self.batching.drop_last:
            places = places[: len(places) - len(places) % size]
        self._places = places
        self.steps = -(-left // (world_size * size)) if self._moved else -(-len(places) // size)
        self._is_one_plan = self.order.is_laid_out and world_size == 1
        if not self._is_one_plan:
            check_size(8 * min(size, len(places)), "the positions of a batch", "Lower batch_size.")

    def _taken(self, steps: int) -> int:
        """The places that a rank has taken in that many steps, if it did not run out."""
        return int(steps * self.batching.batch_size - self._moved * (steps == self.steps - 1))

    def after(self, steps: int) -> Cursor:
        position = self.start.position + self._taken(steps) * self.ranks.world_size
        return self.start._replace(position=min(position, self.order.length), splits=self._splits)

    def place(self, step: int) -> int:
        return self._places[self._taken(step)]

    def plans(self) -> Iterator[Plan]:
        size, regular = self.batching.batch_size, self.steps - bool(self._moved)
        if self._is_one_plan and self.steps:
            yield even_plan(self._epoch.rows_at(self._places), size)
            return
        last = [(regular, self.steps)] if self._moved else []
        for first, stop in itertools.chain(_steps_of_plans(regular, size), last):
            places = self._places[self._taken(first) : self._taken(stop)]
            yield even_plan(self._rows_at(places), size)

    def _rows_at(self, places: range) -> Positions:
        """Under "pad", the last place may lie past the end. It is then one of the first."""
        if places[-1] < self.order.length:
            return self._epoch.rows_at(places)
        again = places[-1] % self.order.length
        parts = (part for part in (places[:-1], range(again, again + 1)) if part)
        return torch.cat([as_positions(self._epoch.rows_at(part)) for part in parts])


class _Piece(NamedTuple):
    """Some rows of a batch, counted from its start."""

    first: int
    stop: int


class _ShareOfBatches(Share):
    """Where the batches do not divide among the ranks, the last ones are cut into pieces.

    A *turn* is a batch or a piece. The turns are numbered from 0 at `start`.
    """

    def _lay_out(self, uneven: str | None) -> None:
        (rank, world_size), self._count = self.ranks, self.order.batch_count or 0
        left = self._count - self.start.position
        self._cuts_needed = -left % world_size if uneven is None else 0
        if self.order.length < left + self._cuts_needed:
            self._cuts_needed, uneven = 0, self._pad_or_refuse(self.order.length)
        self._turns = range(rank, _evened(left, world_size, uneven or "pad"), world_size)
        self.steps = len(self._turns)

    def _spans(self, numbers: NumPyArray) -> tuple[NumPyArray, NumPyArray]:
        assert self._epoch.batches_at is not None
        return self._epoch.batches_at(numbers)

    def _last_batches(self) -> Iterator[tuple[int, int]]:
        """The number and size of each batch that is left and has several rows, from the end."""
        for stop in range(self._count, self.start.position, -_FIRST_PLAN):
            numbers = np.arange(max(stop - _FIRST_PLAN, self.start.position), stop)[::-1].copy()
            starts, stops = self._spans(numbers)
            several = np.flatnonzero(stops - starts > 1)
            yield from zip(
                numbers[several].tolist(), (stops - starts)[several].tolist(), strict=True
            )

    @functools.cached_property
    def _pieces(self) -> dict[int, _Piece]:
        """The pieces of the batches that are cut, by their turn.

        The larger come first, so that a resumed run cuts the rest in the same way.
        """
        pieces, needed = {}, self._cuts_needed
        for number, size in self._last_batches() if needed else ():
            turn = number - self.start.position
            first = 0 if turn else self.start.offset
            cuts = min(size - first - 1, needed)
            needed -= cuts
            parts = np.array_split(np.arange(first, size), cuts + 1)
            for later, part in enumerate(parts):
                pieces[turn + needed + later] = _Piece(int(part[0]), int(part[-1]) + 1)
            if not needed:
                break
        if needed:  # only in a resumed epoch, since `_lay_out` has counted the rows of a whole one
            left = self._count - self.start.position + self._cuts_needed - needed
            self._pad_or_refuse(left)
            return {}
        return pieces

    def _numbers(self, turns: NumPyArray) -> NumPyArray:
        """The batch that each turn belongs to. Under "pad" it may lie past the end."""
        later = np.array(sorted(t for t, piece in self._pieces.items() if t and piece.first), int)
        numbers: NumPyArray = self.start.position + turns - later.searchsorted(turns, "right")
        return numbers

    def after(self, steps: int) -> Cursor:
        if not steps:
            return self.start
        turn = steps * self.ranks.world_size
        position = min(int(self._numbers(np.array([turn]))[0]), self._count)
        offset = self._pieces[turn].first if turn in self._pieces else 0
        return self.start._replace(position=position, offset=offset)

    def _spans_of_turns(self, turns: range) -> tuple[NumPyArray, NumPyArray]:
        starts, stops = self._spans(self._numbers(np.array(turns, np.int64)) % self._count)
        for turn, piece in self._pieces.items():
            if turn in turns:
                at = turns.index(turn)
                starts[at], stops[at] = starts[at] + piece.first, starts[at] + piece.stop
        if turns[0] == 0 and 0 not in self._pieces:
            starts[0] += self.start.offset
        return starts, stops

    def place(self, step: int) -> int:
        return int(self._spans_of_turns(self._turns[step : step + 1])[0][0])

    def plans(self) -> Iterator[Plan]:
        for first, stop in _steps_of_plans(self.steps, self.order.length // max(self._count, 1)):
            starts, stops = self._spans_of_turns(self._turns[first:stop])
            sizes = stops - starts
            places = places_in_numpy(starts, sizes)
            yield Plan(self._epoch.rows_at(places), (sizes.cumsum() - sizes).tolist())


def _evened(count: int, world_size: int, uneven: str | None) -> int:
    if uneven == "pad":
        return count + -count % world_size
    return count - count % world_size if uneven == "drop" else count


def _steps_of_plans(
    steps: int, batch_size: int, rows: int = _FIRST_PLAN
) -> Iterator[tuple[int, int]]:
    """The first step and the stop of each plan. The first plan has about that many `rows`."""
    first = 0
    while first < steps:
        stop = min(first + max(rows // batch_size, 1), steps)
        yield first, stop
        first, rows = stop, _LATER_PLANS
