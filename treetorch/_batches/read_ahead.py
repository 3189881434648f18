"""Which rows of mapped files to ask the disk for, and when.

Advice costs time, so it is given only while the process is seen to read from a disk.
"""

import contextlib
import mmap
from collections import Counter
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
# A disk reads a whole file several times as fast as its rows one by one. So once a 64th of an array
# has been asked for, each further byte brings 32 with it, from the start of the array to its end.
_SWEEP_AFTER, _SWEEP_RATE = 64, 32


class ReadAhead:
    """For one pass over `rows`, which are not padded."""

    def __init__(self, rows: Rows, size: int) -> None:
        self._rows, self._reads = rows, pages.disk_reads()
        self._sweeps = size < MEMORY  # or the pages would be gone before their use
        self._asked: Counter[range] = Counter()  # the bytes of each array
        pages.ask_for_any(rows.mapped_extents, _PROBES)  # or only the first batch would show a disk

    @classmethod
    def of(cls, rows: Rows) -> "ReadAhead | None":
        size = 0 if rows.dim or is_traced() else sum(map(len, set(rows.mapped_extents)))
        return cls(rows, size) if size >= _SMALL else None

    def is_cold(self) -> bool:
        """Whether a disk was read since the last call."""
        earlier, self._reads = self._reads, pages.disk_reads()
        return earlier != self._reads

    def along(self, plans: Iterable[Plan]) -> Iterator[Plan]:
        """The same batches in shorter plans. A cold one waits until the next has been asked for."""
        waiting: list[Plan] = []
        for part, is_cold in self._parts(plans):
            if is_cold:
                self.ask_for(rows_at(part.positions))
            yield from waiting if is_cold else [*waiting, part]
            waiting = [part] * is_cold
        yield from waiting

    def _parts(self, plans: Iterable[Plan]) -> Iterator[tuple[Plan, bool]]:
        """Each with whether the disk was busy. While it is not, they grow."""
        rows = 8 * _COLD_ROWS
        for plan in plans:
            first, steps = 0, len(plan.starts)
            while first < steps:
                is_cold = self.is_cold()
                rows = _COLD_ROWS if is_cold else min(8 * rows, _WARM_ROWS)
                stop = first + max(rows * steps // len(plan.positions), 1)
                yield plan.part(first, stop), is_cold
                first = stop

    def ask_for(self, index: Index) -> None:
        for leaf in self._rows.leaves:
            with contextlib.suppress(*ARRAY_ERRORS):  # the batch raises it, when its turn comes
                self._ask_for_spans(list(leaf.mapped_spans(index)))

    def _ask_for_spans(self, spans: list[pages.Spans]) -> None:
        if not spans:
            return
        _, *bounds = zip(*spans, strict=True)
        starts, stops = pages.in_runs(*map(np.concatenate, bounds))
        if len(starts) < 2:  # the system sees by itself that a file is read in order
            return
        pages.ask_for(starts, stops)
        for array, starts, stops in spans if self._sweeps else ():
            swept = self._swept(array)
            self._asked[array] += int(np.maximum(stops - starts, mmap.PAGESIZE).sum())
            if swept < (end := self._swept(array)):
                pages.ask_for(np.array([swept]), np.array([end]))

    def _swept(self, array: range) -> int:
        """The address up to which the whole array has been asked for."""
        beyond = max(self._asked[array] - len(array) // _SWEEP_AFTER, 0)
        return min(array.start + beyond * _SWEEP_RATE, array.stop)
