"""Asking the system for the pages of a mapped file before they are read.

Left to itself, it reads them one fault at a time, with some hundred pages around each.
"""

import ctypes
import mmap
import random
import sys
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .._tree.classes import ARRAY_TYPES, NumPyArray
from . import kernels
from .interop import extent, has_values, is_ordinary
from .segments import places_in_numpy

_PIECE = 2**17  # by default, Linux reads no more than this for one piece of advice
_NEAR = 2**15  # to read a gap of this size costs less than a second request
_LONGEST = 2**20  # of a longer row, the system reads the rest ahead by itself

_random = random.Random()  # so that the program's own numbers do not depend on it

if sys.platform == "win32":

    def disk_reads() -> int:
        return 0

    def _advise(start: int, size: int) -> None:
        """Windows takes no such advice."""

else:
    import resource

    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def disk_reads() -> int:
        """A number that grows when this process reads from a disk, or asks to."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_majflt + usage.ru_inblock

    def _advise(start: int, size: int) -> None:
        _madvise(start, size, mmap.MADV_WILLNEED)


def mapped_extents(array: Any) -> list[range]:
    """The addresses of an array that may be a mapped file: torch and NumPy did not allocate it."""
    owner = array
    while isinstance(owner, np.ndarray):
        if owner.flags.owndata:
            return []
        owner = owner.base
    if isinstance(owner, Tensor):
        is_plain = type(owner) is Tensor and owner.is_cpu and is_ordinary(owner)
        if not is_plain or owner.untyped_storage().resizable():
            return []
    return [extent(array)] if isinstance(array, ARRAY_TYPES) and has_values(array) else []


def ask_for_any(extents: Sequence[range], count: int) -> None:
    """Ask for a few random pages of those arrays. The same ones would be in memory next time."""
    for array in islice(cycle(extents[:: len(extents) // count + 1]), count):
        address = _random.choice(array)
        _advise(address - address % mmap.PAGESIZE, 1)


class Spans(NamedTuple):
    """Some bytes, by their addresses."""

    starts: NumPyArray
    stops: NumPyArray


def mapped_spans(array: Any, firsts: Tensor, counts: Tensor | None = None) -> Iterator[Spans]:
    """If it may be mapped, the bytes of those rows, or of `counts` rows from each of them on."""
    for whole in mapped_extents(array):
        step = array.stride(0) * array.itemsize if isinstance(array, Tensor) else array.strides[0]
        rows, later = firsts.numpy(), 0 if counts is None else counts.numpy() - 1
        last, row_bytes = len(array) - 1, len(whole) - abs(step) * (len(array) - 1)
        starts = whole.start + (rows if step >= 0 else last - later - rows) * abs(step)
        yield Spans(starts, starts + np.minimum(later * abs(step) + row_bytes, _LONGEST))


def in_runs(starts: NumPyArray, stops: NumPyArray) -> Spans:
    """The same bytes in rising order, with the spans joined that lie near each other."""
    order = starts.argsort()
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    is_first = np.ones(len(starts), bool)
    is_first[1:] = starts[1:] > stops[:-1] + _NEAR
    return Spans(starts[is_first], stops[np.roll(is_first, -1)])


def ask_for(starts: NumPyArray, stops: NumPyArray) -> None:
    """Ask the system to read those bytes, without waiting for them.

    A stale address does no harm.
    """
    starts = starts - starts % mmap.PAGESIZE
    counts = -((starts - stops) // _PIECE)
    starts = starts.repeat(counts) + places_in_numpy(0, counts) * _PIECE
    sizes = np.minimum(stops.repeat(counts) - starts, _PIECE)
    if not kernels.advise(starts, sizes):
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            _advise(start, size)
