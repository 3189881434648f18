"""Which epoch comes next, and how far the pass under way has got."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


@dataclasses.dataclass
class Cursor:
    epoch: int
    position: int = 0  # rows of the epoch's order that all ranks together have handed out
    epochs_skipped: int = 0  # after this one, because other passes took them meanwhile


# The batches from a cursor on, and how far each of them moves it.
Start = Callable[[Cursor], tuple[Iterator[T], int]]


class Progress:
    """A pass takes its epoch at its first batch: Lightning calls `iter` before `set_epoch`."""

    def __init__(self, upcoming: Cursor, current: Cursor | None = None) -> None:
        self.upcoming = upcoming
        self.current = current  # of the pass that handed out the last batch, until it runs out
        self.open_passes: list[int] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress, (self.upcoming, self.current)  # no iterator goes along

    def cursor(self) -> Cursor:
        """Where a run that resumes from here has to go on."""
        if self.current is None:
            return self.upcoming
        skipped = max(self.upcoming.epoch - self.current.epoch - 1, 0)
        return Cursor(self.current.epoch, self.current.position, skipped)

    def go_to(self, cursor: Cursor) -> None:
        self.upcoming, self.current = cursor, None

    def set_epoch(self, epoch: int) -> None:
        self.go_to(Cursor(epoch, self.upcoming.position if self.upcoming.epoch == epoch else 0))

    def new_pass(self, start: Start[T]) -> Iterator[T]:
        interrupted, self.current = self.current, None
        return self._run(start, interrupted)

    def _run(self, start: Start[T], interrupted: Cursor | None) -> Iterator[T]:
        cursor, first = self.upcoming, self.upcoming.position
        batches, step = start(cursor)
        self.upcoming, self.current = Cursor(cursor.epoch + 1 + cursor.epochs_skipped), cursor
        self.open_passes.append(id(cursor))
        try:
            for batch in batches:
                cursor.position += step
                self.current = cursor
                yield batch
            if self.current is cursor:
                self.current = None
        finally:
            self.open_passes.remove(id(cursor))
            was_a_peek = self.current is cursor and cursor.position == first + step
            if was_a_peek and id(interrupted) in self.open_passes:
                self.current = interrupted
