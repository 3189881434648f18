"""Whether an array shares memory with any of several others."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

import numpy as np
import torch

from .._tree.classes import Array


class Footprint:
    """The buffers behind some tensors and NumPy arrays."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self._spans = sorted(map(_span, arrays))
        self._furthest = list(accumulate([stop for _, stop in self._spans], max))

    def overlaps(self, array: Array) -> bool:
        start, stop = _span(array)
        earlier = bisect_left(self._spans, (stop,))
        return earlier > 0 and self._furthest[earlier - 1] > start


def _span(array: Array) -> tuple[int, int]:
    if isinstance(array, np.ndarray):
        while isinstance(array.base, np.ndarray):
            array = array.base
        return array.ctypes.data, array.ctypes.data + array.nbytes
    if array.layout is not torch.strided:
        return 0, 0
    storage = array.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()
