"""Bringing chunks of rows to a device."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import is_ordinary
from .._move.move import to_leaving_input
from .._rows.ragged import Ragged
from .._tree.column import Column

_MOVED_TYPES = (Tensor, Ragged, Column, np.ndarray)


class Chunk:
    """The leaves of some batches, on their way to the device."""

    def __init__(self, leaves: list[object]) -> None:
        self.leaves = leaves
        self._written: torch.cuda.Event | None = None
        self._waiting: torch.cuda.Stream | None = None

    def mark_written(self, stream: torch.cuda.Stream) -> None:
        self._written, self._waiting = stream.record_event(), stream

    def hand_over(self) -> None:
        """Before each batch, since the consumer may have changed streams since the last."""
        if self._written is None or self._waiting is None:
            return
        consumer = torch.cuda.current_stream(self._waiting.device)
        if consumer == self._waiting:
            return
        consumer.wait_event(self._written)
        self._waiting = consumer
        for leaf in self.leaves:
            if isinstance(leaf, Tensor) and leaf.is_cuda:
                # Or the writer could reuse the memory while the consumer still reads it.
                leaf.record_stream(consumer)


def deliver(reads: Iterable[list[object]], device: torch.device, *, ahead: bool) -> Iterator[Chunk]:
    chunks: Iterable[Chunk] = map(Chunk, reads)
    is_streamed = ahead and device.type == "cuda"
    for chunk in _copy_ahead(chunks, device) if is_streamed else chunks:
        chunk.hand_over()
        chunk.leaves = [
            to_leaving_input(x, device) if isinstance(x, _MOVED_TYPES) else x for x in chunk.leaves
        ]
        if is_streamed:
            chunk.mark_written(torch.cuda.current_stream(device))
        yield chunk


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each device, since each stream has a memory pool of its own."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _copy_ahead(chunks: Iterable[Chunk], device: torch.device) -> Iterator[Chunk]:
    """Copy each chunk on a side stream while the one before it is in use."""
    stream = _side_stream(device)
    previous = None
    for chunk in chunks:
        with torch.cuda.stream(stream):
            for position, leaf in enumerate(chunk.leaves):
                if isinstance(leaf, Tensor) and leaf.is_cpu and is_ordinary(leaf):
                    # Pinning a view takes all that its strides span. Torch keeps the pinned block
                    # from reuse until the copy has run.
                    pinned = leaf.contiguous().pin_memory()
                    chunk.leaves[position] = pinned.to(device, non_blocking=True)
        # Leaves that were on the device already were read on the consumer's stream.
        stream.wait_stream(torch.cuda.current_stream(device))
        chunk.mark_written(stream)
        if previous is not None:
            yield previous
        previous = chunk
    if previous is not None:
        yield previous
