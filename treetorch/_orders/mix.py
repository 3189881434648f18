"""`Mix`, and its order. Stored states refer to the order, so its numbers must never change."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeVar, final

import numpy as np
import torch

from .._arguments import integer
from .._arrays.indexing import Positions, as_vector
from .._arrays.segments import by_run
from .._rows.blocks import at_random
from .._rows.rows import TreeOrView
from .._tree.classes import Array, NumPyArray
from .._tree.errors import BadArgument, brief, verb
from .._views.shards import rows_end_to_end
from .._views.view import HoldsRows, refuse_as_tree
from .order import Epoch, Order, Places, check_epoch_size
from .shuffle import Shuffle

T = TypeVar("T")


@final
class Mix(HoldsRows, Generic[T]):
    """Sources in fixed proportions, for a `BatchLoader`, which always shuffles them.

    Each source is read in passes that go on from one epoch to the next. After any number of whole
    epochs, its rows have come equally often, to within one.

    Args:
        sources: Trees or views of one structure.
        weights: A positive number for each. Its share of an epoch is exact to one row, so that of
            `Packs` of one length is a share of the tokens.
        rows: Rows in an epoch. By default, as many as the sources have together.

    Examples:
        >>> mix = tt.data.Mix([torch.zeros(100), torch.ones(3)], [3, 1], rows=8)
        >>> tt.cat(tt.BatchLoader(mix, 4)).sum()
        tensor(2.)
    """

    _own_attributes = ("_rows", "_order")

    @verb
    def __init__(
        self,
        sources: Iterable[TreeOrView[T]],
        weights: Array | Sequence[float],
        *,
        rows: int | None = None,
    ) -> None:
        self._rows, sizes = rows_end_to_end(sources)
        if self._rows.blocks is not None:
            raise at_random("a Mix", "Join the sources with tt.data.Shards, or load them first.")
        if 0 in sizes:
            raise BadArgument(ValueError, f"source {sizes.index(0)} has no rows. Leave it out.")
        count = self._rows.count if rows is None else integer("rows", rows, 1)
        check_epoch_size(count)
        shares = _shares_of(_checked(weights, len(sizes)), count)
        self._order = Mixed(self._rows.count, sizes, shares)

    def __len__(self) -> int:
        """The rows in an epoch."""
        return self._order.length

    def __repr__(self) -> str:
        return f"<Mix of {self._order.shares} rows an epoch, from {self._order.sizes}>"

    def _stored(self) -> dict[str, Any]:
        return {"data": super()._stored(), "order": self._order.fields}

    def _restore(self, stored: dict[str, Any]) -> None:
        super()._restore(stored["data"])
        self._order = Mixed(**stored["order"])


refuse_as_tree(Mix, "BatchLoader")


def _checked(given: Any, count: int) -> list[Fraction]:
    weights = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(weights, list | tuple) or len(weights) != count:
        raise BadArgument(
            ValueError,
            f"weights must have a number for each of {count} sources. Got {brief(given)}.",
        )
    for source, weight in enumerate(weights):
        if not (isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
            raise BadArgument(
                ValueError,
                f"weights must be positive and finite, but source {source} has {brief(weight)}. "
                "Leave out a source that is not wanted.",
            )
    return [Fraction(float(weight)) for weight in weights]


def _shares_of(weights: list[Fraction], count: int) -> list[int]:
    """Each is rounded down. The rows that are left go to those that lost most, the first first."""
    total = sum(weights)
    exact = [weight * count / total for weight in weights]
    shares = list(map(math.floor, exact))
    by_loss = sorted(range(len(shares)), key=lambda source: shares[source] - exact[source])
    for source in by_loss[: count - sum(shares)]:
        shares[source] += 1
    if 0 in shares:
        raise BadArgument(
            ValueError,
            f"the share of source {shares.index(0)} rounds to none of the {count} rows of an "
            "epoch. Raise its weight or rows, or leave it out.",
        )
    return shares


@dataclasses.dataclass(eq=False)
class Mixed(Order):
    """The rows are those of the sources, end to end. An epoch takes each source's next share.

    The places are shuffled, and then cut by the shares. A pattern that repeats would instead give
    each rank its own source.
    """

    sizes: list[int]
    shares: list[int]
    is_random, gives_each_row_once = True, False

    @property
    def length(self) -> int:
        return sum(self.shares)

    @property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "mix": {"sizes": [*self.sizes], "shares": [*self.shares]}}

    def epoch(self, seed: int, number: int) -> Epoch:
        shuffle = Shuffle([0, self.length], "mix", seed, number)
        spans = list(self._spans(seed, number))
        starts = np.array([span.start for span in spans], np.int64)

        def rows_at(places: Places) -> Positions:
            drawn = shuffle(as_vector(places))
            for span, own in by_run(drawn, starts):
                drawn[own] = spans[span].rows(drawn[own])
            return torch.from_numpy(drawn)

        return Epoch(rows_at)

    def _spans(self, seed: int, number: int) -> Iterator["_Span"]:
        """A share is the end of the pass under way, then whole passes, then the start of one."""
        start = first_row = 0
        for source, (size, share) in enumerate(zip(self.sizes, self.shares, strict=True)):
            done = number * share
            head = min(-done % size, share)
            tail = (share - head) % size
            for count, is_whole in ((head, False), (share - head - tail, True), (tail, False)):
                if count:
                    key = ("pass", seed, source, done // size)
                    shuffle = None if is_whole else Shuffle([0, size], *key)
                    yield _Span(start, done % size, shuffle, size, first_row)
                    start, done = start + count, done + count
            first_row += size


class _Span(NamedTuple):
    """Consecutive draws from one source."""

    start: int  # among the draws of the epoch
    done: int  # the rows of its first pass that earlier epochs took
    # The shuffle of a pass that the end of an epoch divides. A whole pass gives every row.
    shuffle: Shuffle | None
    size: int  # of the source
    first_row: int

    def rows(self, draws: NumPyArray) -> NumPyArray:
        draws += self.done - self.start
        if self.shuffle is None:  # NumPy divides by one number much faster than it takes a rest
            draws -= draws // self.size * self.size
        return (self.shuffle(draws) if self.shuffle else draws) + self.first_row
