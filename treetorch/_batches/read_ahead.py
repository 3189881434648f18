"""Which rows of mapped files to ask the disk for, and when.

Advice costs time, so it is given only while the process is seen to read from a disk.
"""

import contextlib
import mmap
from collections.abc import Iterable, Iterator

import numpy as np

from .._arrays import pages
from .._arrays.memory import MEMORY
from .._orders.shares import Plan
from .._rows.rows import Rows
from .._rows.selection import Index, rows_at
from .._tree.errors import ARRAY_ERRORS
from .._tree.torch_private import is_traced

_SMALL = 2**24  # bytes, which the system reads in a few dozen faults
_PROBES = 8  # pages
_COLD_ROWS, _WARM_ROWS = 32, 2**15  # from one look at the disk to the next
# A disk reads a whole file several times as fast as its rows one by one. So once a 64th of the data
# has been asked for, each further byte brings 32 with it, in one sweep from its start to its end.
_SWEEP_AFTER, _SWEEP_RATE = 64, 32


class ReadAhead:
    """Asks the disk for the coming batches of one pass over `rows`, which are not padded."""

    def __init__(self, rows: Rows, arrays: list[range]) -> None:
        self._rows, self._arrays, self._size = rows, arrays, sum(map(len, arrays))
        self._reads, self._asked = pages.disk_reads(), 0  # the latter in bytes
        pages.ask_for_any(arrays, _PROBES)  # or only the first batch would show a disk

    @classmethod
    def of(cls, rows: Rows) -> "ReadAhead | None":
        arrays = [] if rows.dim or is_traced() else list(dict.fromkeys(rows.mapped_extents))
        return cls(rows, arrays) if sum(map(len, arrays)) >= _SMALL else None

    def __reduce__(self) -> tuple[object, ...]:
        """It is unpickled as None, since its addresses are those of this process."""
        return type(None), ()

    def is_cold(self) -> bool:
        """Whether a disk was read since the last call."""
        earlier, self._reads = self._reads, pages.disk_reads()
        return earlier != self._reads

    def along(self, plans: Iterable[Plan]) -> Iterator[Plan]:
        """The same batches in shorter plans. One that was asked for waits until the next was."""
        waiting: list[Plan] = []
        for part, is_asked in self._parts(plans):
            yield from waiting if is_asked else [*waiting, part]
            waiting = [part] * is_asked
        yield from waiting

    def _parts(self, plans: Iterable[Plan]) -> Iterator[tuple[Plan, bool]]:
        """The plans in parts, each with whether it was asked for. The parts grow while none is."""
        rows = 8 * _COLD_ROWS
        for plan in plans:
            first = 0
            while first < len(plan.starts):
                part = _part_of(plan, first, _COLD_ROWS) if self.is_cold() else None
                if part and self.ask_for(rows_at(part.positions)):
                    rows = _COLD_ROWS
                else:
                    rows = min(8 * rows, _WARM_ROWS)
                    part = _part_of(plan, first, rows)
                yield part, rows == _COLD_ROWS
                first += len(part.starts)

    def ask_for(self, index: Index) -> bool:
        """Whether there was anything to ask for."""
        before = self._asked
        for leaf in self._rows.leaves:
            with contextlib.suppress(*ARRAY_ERRORS):  # the batch raises it, when its turn comes
                self._ask_for_spans(list(leaf.mapped_spans(index)))
        if self._swept(before) < self._swept(self._asked):
            self._sweep(self._swept(before), self._swept(self._asked))
        return self._asked > before

    def _ask_for_spans(self, spans: list[pages.Spans]) -> None:
        if not spans:
            return
        starts, stops = pages.in_runs(*map(np.concatenate, zip(*spans, strict=True)))
        if len(starts) > 1:  # the system sees by itself that a file is read in order
            pages.ask_for(starts, stops)
            self._asked += int(np.maximum(stops - starts, mmap.PAGESIZE).sum())

    def _swept(self, asked: int) -> int:
        """How far the sweep has come by then. There is none for data that would not stay."""
        beyond = max(asked - self._size // _SWEEP_AFTER, 0) if self._size < MEMORY else 0
        return min(beyond * _SWEEP_RATE, self._size)

    def _sweep(self, start: int, stop: int) -> None:
        """Ask for those bytes of all the arrays, counted as if they lay end to end."""
        addresses, sizes = np.array([(array.start, len(array)) for array in self._arrays]).T
        earlier = sizes.cumsum() - sizes
        starts, stops = (addresses + (bound - earlier).clip(0, sizes) for bound in (start, stop))
        pages.ask_for(starts[starts < stops], stops[starts < stops])


def _part_of(plan: Plan, first: int, rows: int) -> Plan:
    """About that many rows of a plan, from its `first` batch on. It has at least one batch."""
    steps = max(rows * len(plan.starts) // len(plan.positions), 1)
    return plan if not first and steps >= len(plan.starts) else plan.part(first, first + steps)
