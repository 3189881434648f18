"""The way of each batch of a pass: it is read, transformed and delivered, perhaps on a thread."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._arguments import integer
from .._orders.order import epoch_seed
from .._orders.shares import Share
from .._rows.rows import Rows
from .._tree.errors import BadArgument, brief
from .._tree.torch_private import uncompiled
from .delivery import Receive, send_rows, send_tree
from .read_ahead import ReadAhead
from .reading import read_batches, reads_of
from .threads import results_ahead

_MOST_THREADS = 256


class Feed:
    """What a loader was asked to do to its batches, and on how many threads."""

    def __init__(self, transform: Callable[..., Any] | None, threads: int) -> None:
        if not (transform is None or callable(transform)):
            raise BadArgument(TypeError, f"transform must be a function, got {brief(transform)}.")
        self.transform, self.threads = transform, integer("threads", threads, 0)
        if self.threads > _MOST_THREADS:
            raise BadArgument(
                ValueError, f"threads must be at most {_MOST_THREADS}, got {threads}."
            )
        self.is_random = transform is not None and _takes_generator(transform)

    def batches(
        self,
        rows: Rows,
        padded: Rows,
        share: Share,
        device: torch.device | None,
        copies: bool = True,
    ) -> Iterator[Any]:
        """`padded` is what `rows.padded` gave."""
        plans = share.plans()
        if rows.blocks is not None:  # the blocks of a plan are all in memory at once
            most = rows.blocks.rows_at_once
            plans = (part for plan in plans for part in plan.in_parts(most))
        if copies and (read_ahead := ReadAhead.of(rows)):
            plans = read_ahead.along(plans)
        if self.transform is None and device is None and not self.threads:
            return read_batches(padded, plans, copies)
        send, steps = functools.partial(self._send, share, device), itertools.count()
        if not self.threads:
            return read_batches(padded, plans, copies, lambda *taken: send(next(steps), *taken)())

        def job(step: int, read: Callable[[], tuple[Rows, list[Any]]]) -> Callable[[], Receive]:
            return lambda: send(step, *read())

        jobs = map(job, steps, reads_of(padded, plans, copies))
        return _received(results_ahead(jobs, share.steps, self.threads))

    def _send(
        self, share: Share, device: torch.device | None, step: int, rows: Rows, values: list[Any]
    ) -> Receive:
        if self.transform is None:
            return send_rows(rows, values, device)
        options = {"generator": _generator_for(share, step)} if self.is_random else {}
        try:
            batch = self.transform(rows.build(values), **options)
        except StopIteration as error:  # it would end the epoch without a word
            raise RuntimeError("the transform raised StopIteration") from error
        if batch is None:
            raise BadArgument(TypeError, "the transform returned None. Return the batch.")
        return send_tree(batch, device)


def _received(sent: Any) -> Iterator[Any]:
    with contextlib.closing(sent):  # a traceback would keep its threads
        for receive in sent:
            yield receive()


def _takes_generator(transform: Callable[..., Any]) -> bool:
    function = transform
    if isinstance(transform, torch.nn.Module):  # a compiled one hides its parameters
        function = uncompiled(transform).forward
    try:
        return "generator" in inspect.signature(function).parameters
    except ValueError:  # one that is written in C need not have a signature
        return False


def _generator_for(share: Share, step: int) -> torch.Generator:
    """A resumed run must draw the same numbers, so this seed must never change."""
    seed = epoch_seed(epoch_seed(share.seed, share.start.epoch), share.place(step))
    return torch.Generator("cpu").manual_seed(seed)
