"""Making the next few batches on other threads, as the loop's own thread would have."""

import contextlib
import contextvars
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch

from .._tree.errors import BadArgument
from .._tree.torch_private import is_traced

R = TypeVar("R")

_AHEAD = 2  # batches for each thread
_IDLE_SECONDS = 1.0  # after which a thread ends, since the loop may have left an iterator behind
_LAST_WAIT = 5.0  # seconds for the jobs under way, since one that hangs must not hang the program
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")


def results_ahead(jobs: Iterator[Callable[[], R]], count: int, threads: int) -> Iterator[R]:
    """What each of the `count` jobs returns or raises, in turn."""
    crew, process = _Crew(jobs, threads), os.getpid()
    # This also runs as the interpreter exits, which torch does not survive on another thread.
    dismiss = weakref.finalize(crew, crew.dismiss)
    waiting: deque[_Ticket] = deque()
    try:
        for left in range(count, 0, -1):
            if os.getpid() != process:
                raise BadArgument(
                    RuntimeError,
                    "the threads of this pass stayed in the process that began it. Begin the pass "
                    "after the fork.",
                )
            modes = _Modes.current()
            while len(waiting) < min(1 + _AHEAD * threads, left):
                waiting.append(crew.submit(modes))
            yield waiting.popleft().result(modes)
    finally:
        dismiss()


class _Modes(NamedTuple):
    """What torch keeps for each thread."""

    has_grad: bool
    is_inference: bool
    autocasts: dict[str, torch.dtype]
    default_device: torch.device
    stream: torch.cuda.Stream | None
    is_traced: bool  # which another thread cannot be

    @classmethod
    def current(cls) -> "_Modes":
        casting = filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES)
        return cls(
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            {name: torch.get_autocast_dtype(name) for name in casting},
            torch.empty(0).device,
            torch.cuda.current_stream() if torch.cuda.is_initialized() else None,  # type: ignore[no-untyped-call]
            is_traced(),
        )

    def run(self, job: Callable[[], R]) -> R:
        """Do a job on one of our threads, in these modes."""
        if self.stream is not None:
            # It is not set back, which would give every rank a context on the first GPU.
            torch.cuda.set_device(self.stream.device)
            torch.cuda.set_stream(self.stream)
        with contextlib.ExitStack() as modes:
            if self.is_inference:
                modes.enter_context(torch.inference_mode())
            torch.set_grad_enabled(self.has_grad)
            for name, dtype in self.autocasts.items():
                modes.enter_context(torch.autocast(name, dtype))
            if self.default_device.type != "cpu":  # under any such mode, the kernels decline
                modes.enter_context(self.default_device)
            return job()


class _Ticket:
    """Gets the result of one job, which a thread draws later."""

    def __init__(self, modes: _Modes) -> None:
        self.modes, self.context = modes, contextvars.copy_context()
        self.job: Callable[[], Any] | None = None
        # It gets one result or error. A `Future` would take several times as long.
        self.outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def result(self, modes: _Modes) -> Any:
        """If the loop has changed its modes since, it does the job again itself."""
        result, error = self.outcome.get()
        if self.job is not None and (modes.is_traced or modes != self.modes):
            return self.job()
        if error is not None:
            raise error
        return result


class _Crew:
    """Threads that are started as they are needed. They are daemons, unlike those of a pool."""

    def __init__(self, jobs: Iterator[Callable[[], Any]], size: int) -> None:
        self._jobs, self._size, self._is_dismissed = jobs, size, False
        self._threads: list[threading.Thread] = []
        self._tickets: deque[_Ticket] = deque()
        self._unclaimed = 0  # tickets that no thread has yet set out to do
        self._hiring, self._drawing = threading.Lock(), threading.Lock()
        # Releasing it wakes one thread. A `SimpleQueue` can overrun its timeout for ever, and a
        # `Semaphore` would deadlock if the garbage collector dismissed the crew from within it.
        self._bell = threading.Lock()

    def submit(self, modes: _Modes) -> _Ticket:
        self._tickets.append(ticket := _Ticket(modes))
        with self._hiring:
            self._unclaimed += 1
            self._ring()
            if len(self._threads) < self._size:
                thread = threading.Thread(target=self._work, name="treetorch", daemon=True)
                self._threads.append(thread)
                thread.start()
        return ticket

    def dismiss(self) -> None:
        self._is_dismissed, threads = True, self._threads.copy()
        self._ring()
        deadline = time.monotonic() + _LAST_WAIT
        for thread in threads:
            # The garbage collector may close a pass on one of its own threads.
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(deadline - time.monotonic())

    def _ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is ringing already
            self._bell.release()

    def _work(self) -> None:
        while self._is_called():
            self._do_next_job()

    def _is_called(self) -> bool:
        """Wait for a ticket, and claim it. A thread rings on for whatever it leaves to others."""
        is_idle = False
        while not self._is_dismissed:
            with self._hiring:
                if self._unclaimed:
                    self._unclaimed -= 1
                    if self._unclaimed:
                        self._ring()
                    return True
                if is_idle:
                    self._threads.remove(threading.current_thread())
                    return False
            is_idle = not self._bell.acquire(timeout=_IDLE_SECONDS)
        self._ring()
        return False

    def _do_next_job(self) -> None:
        try:
            with self._drawing:  # so that the tickets get the jobs in turn
                ticket = self._tickets.popleft()
                ticket.job = job = next(self._jobs)
            result = None if ticket.modes.is_traced else ticket.context.run(ticket.modes.run, job)
        except BaseException as error:
            ticket.outcome.put((None, error))
        else:
            ticket.outcome.put((result, None))
