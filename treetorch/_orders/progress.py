"""Which epoch the next pass takes, and how far the passes under way have come.

A pass that is left at its first batch is a *look*, and changes nothing. So a pass holds its epoch
only loosely at first. It becomes *firm* when it gives a second batch, or runs out.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .._tree.errors import BadArgument, Fault
from .agreement import Agreement
from .shares import Cursor, Share

T = TypeVar("T")

_now = itertools.count(1).__next__  # a clock that orders the events of all threads


class Progress:
    def __init__(self, upcoming: Cursor, left_at: Cursor | None = None) -> None:
        self.upcoming = upcoming  # where the next pass starts, looks aside
        self.left_at = left_at  # where the last firm pass was left, unless it ran out
        self.looks = 0  # since a firm pass last began or ended
        self.chosen_at = 0  # when `set_epoch` or a load last chose the next pass
        self.closed_at = 0  # when a firm pass that is now closed last gave a batch
        self.passes: weakref.WeakSet[Pass] = weakref.WeakSet()
        self.completed: Share | None = None  # of the last pass that gave its last batch
        self.is_completed_firm = False
        self.is_completed_in_doubt = False  # whether a look at an only batch has come since
        # The garbage collector may close a pass in the thread that holds the lock.
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        return Progress, (self.next_start(), self.cursor())  # no iterator or lock goes along

    def go_to(self, cursor: Cursor) -> None:
        with self.lock:
            self.upcoming, self.left_at, self.looks, self.chosen_at = cursor, None, 0, _now()
            self.is_completed_firm = False  # a pass that was chosen is meant

    def set_epoch(self, epoch: int) -> None:
        with self.lock:
            is_kept = self.upcoming.epoch == epoch
            self.go_to(self.upcoming._replace(epochs_skipped=0) if is_kept else Cursor(epoch))

    def complete(self, share: Share, is_firm: bool) -> None:
        """The only batch of a pass may be a look, or all that Lightning asks for."""
        earlier = self.completed if self.is_completed_firm and not is_firm else None
        self.is_completed_in_doubt = earlier is not None and earlier.choice != share.choice
        if earlier is None:
            self.completed, self.is_completed_firm = share, is_firm

    def next_start(self) -> Cursor:
        """Looks in a row go on to new epochs, or a loop of them would get one batch for ever."""
        return self.upcoming.later(self.looks - 1) if self.looks > 1 else self.upcoming

    def cursor(self) -> Cursor:
        """Where a run that resumes from here has to go on."""
        with self.lock:
            if leader := self.leader():
                return leader.cursor(leader.given)
            is_over = any(not one.given and one.made_at > self.closed_at for one in self.passes)
            return self.next_start() if is_over or self.left_at is None else self.left_at

    def leader(self) -> "Pass | None":
        """The open pass that last gave a batch. One that may be a look yields to one under way."""
        begun = [one for one in self.passes if one.given_at > self.chosen_at]
        under_way = [one for one in begun if 1 < one.given < one.share.steps]
        fresh = [one for one in begun if one.given_at > self.closed_at]
        if under_way:
            fresh = [one for one in fresh if one.given > 1]
        return max(under_way + fresh, key=lambda one: one.given_at, default=None)


class Pass:
    """One iteration. It takes its epoch at its first batch: Lightning calls `iter` too early."""

    share: Share

    def __init__(
        self,
        verb: str,
        progress: Progress,
        share_from: Callable[[Cursor], Share],
        agreement_on: Callable[[Share], Agreement | None],
    ) -> None:
        self._progress, self._share_from, self._agreement_on = progress, share_from, agreement_on
        self._verb = verb
        self.made_at, self._begun_at, self._thread = _now(), 0, 0
        self.given = self.given_at = 0  # the batches that the loop has got, and when the last
        self._is_firm = False
        with progress.lock:
            progress.passes.add(self)

    def begin(self) -> Share:
        progress = self._progress
        with progress.lock:
            if self._begun_at:
                return self.share
            start = progress.next_start()
            held = [one.share.start for one in progress.passes if one._holds_epoch_against(self)]
            latest = max([cursor for cursor in held if cursor.epoch >= start.epoch], default=None)
            self.share = self._share_from(start if latest is None else latest.later())
            self._begun_at, self._thread = _now(), threading.get_ident()
            return self.share

    def _holds_epoch_against(self, newer: "Pass") -> bool:
        if self._begun_at <= self._progress.chosen_at:
            return False
        # A look whose iterator is kept cannot be told from a second stream. The rest of a resumed
        # epoch would be lost to it, so there it counts as a look.
        is_kept_look = self.given == 1 and self.given_at < newer.made_at
        is_resumed = self.share.start.position or self.share.start.offset
        return not (is_kept_look and is_resumed and self._thread == threading.get_ident())

    def cursor(self, steps: int) -> Cursor:
        """Where a run would resume after that many steps of this pass."""
        start, following = self.share.start, self._progress.upcoming.epoch
        if not self._is_firm:
            following = max(following, start.later().epoch)
        return self.share.after(steps)._replace(epochs_skipped=max(following - start.epoch - 1, 0))

    def run(self, read: Callable[[Share], Iterable[T]], *, waits: bool = True) -> Iterator[T]:
        """Count the batches that `read` gives. Without `waits`, its end may be that of a look."""
        has_run_out = False
        try:
            self._check_start()
            batches, agreement, due = read(self.begin()), self._agreement_on(self.share), 0
            for batch in batches:
                if self.given >= due:
                    due = self._before_step(self.given + 1, agreement) - 1
                self.given += 1
                self.given_at = _now()
                yield batch
                del batch  # so that the next one can take its memory, which is in the cache
            if agreement and waits:
                agreement.wait()
            self._progress.complete(self.share, is_firm=True)
            has_run_out = True
        except (Fault, BadArgument) as fault:
            raise fault.publish(self._verb) from fault.__cause__
        finally:
            self._close(has_run_out)

    def _check_start(self) -> None:
        """Workers begin a pass before the loop does, and another may have been chosen since."""
        progress = self._progress
        if not 0 < self._begun_at < progress.chosen_at:
            return
        chosen = self._share_from(progress.upcoming)
        if chosen.choice != self.share.choice:
            raise chosen_too_late(chosen.start.epoch)
        self.share, self._begun_at = chosen, _now()

    def _before_step(self, step: int, agreement: Agreement | None) -> int:
        """Returns the next step at which there is something to do."""
        last = self.share.steps
        if agreement and step > 1:
            # Lightning never asks for more than the last batch, so the wait cannot come after it.
            (agreement.wait if step == last else agreement.compare)()
        if step == 2:
            self._make_firm()
        if step == last:
            self._progress.complete(self.share, self._is_firm)
        is_open_question = agreement and not agreement.is_settled
        return min(step + 1 + step // 4, last) if step == 1 or is_open_question else last

    def _make_firm(self) -> None:
        progress, start = self._progress, self.share.start
        with progress.lock:
            if self._begun_at > progress.chosen_at and start.epoch >= progress.upcoming.epoch:
                progress.upcoming = start.later()
            self._is_firm, progress.left_at, progress.looks = True, None, 0

    def _close(self, has_run_out: bool) -> None:
        progress = self._progress
        with progress.lock:
            if has_run_out and not self._is_firm:
                self._make_firm()
            if self._is_firm:
                if has_run_out or progress.leader() is self:
                    progress.left_at = None if has_run_out else self.cursor(self.given)
                progress.closed_at, progress.looks = max(progress.closed_at, self.given_at), 0
            elif self.given_at > progress.chosen_at:
                progress.looks += 1
            progress.passes.discard(self)


def chosen_too_late(epoch: int) -> BadArgument:
    return BadArgument(
        ValueError,
        f"workers had begun another pass before epoch {epoch} was chosen. Call set_epoch or "
        "load_state_dict before iter(loader). In Lightning, use torch's DataLoader, save the "
        "sampler's state_dict() in on_save_checkpoint, and load it in on_load_checkpoint.",
    )
