"""Which rows make which batch."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._arrays.basics import Order


class Plan(NamedTuple):
    """A batch is of the rows in `order` from one of the `starts` up to the next."""

    order: Order
    starts: Sequence[int]

    def spans(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise(itertools.chain(self.starts, [len(self.order)]))

    def sizes(self, step: int) -> Iterator[list[int]]:
        """Those of `step` batches at a time."""
        for first in range(0, len(self.starts), step):
            bounds = [*self.starts[first : first + step + 1], len(self.order)][: step + 1]
            yield list(map(operator.sub, bounds[1:], bounds))


def even_plan(order: Order, batch_size: int) -> Plan:
    return Plan(order, range(0, len(order), batch_size))
