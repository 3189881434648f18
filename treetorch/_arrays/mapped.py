"""Handing a memory-mapped array to a new process as its place in the file, not as its bytes."""

import re
import sys
import weakref
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .basics import extent, is_ordinary

# Linux marks a file that no longer has its name, and counts the pages that were written privately.
_MAPPING = re.compile(
    r"^(\w+)-(\w+) .(.).(.) (\w+) \S+ \d+ +(/.*)(?<! \(deleted\))\n"
    r"(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB",
    re.MULTILINE,
)


class _Mapping(NamedTuple):
    addresses: range
    filename: str
    position: int
    mode: str


class _InFile(tuple[Any, ...]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _open, tuple(self)


_mappings_at_start: weakref.WeakKeyDictionary[object, list[_Mapping]] = weakref.WeakKeyDictionary()


def for_pickling(leaf: Any) -> object:
    """Only while a process is being started: a pickle that is stored must hold the data."""
    process = get_spawning_popen()
    if process is None or sys.platform != "linux":
        return leaf
    is_lazy = type(leaf) is Tensor and (leaf.is_conj() or leaf.is_neg())
    if type(leaf) is Tensor and leaf.is_cpu and is_ordinary(leaf) and not is_lazy:
        first, strides = leaf.data_ptr(), [stride * leaf.itemsize for stride in leaf.stride()]
    elif type(leaf) in (np.ndarray, np.memmap) and not leaf.dtype.hasobject:
        first, strides = leaf.ctypes.data, list(leaf.strides)
    else:
        return leaf
    span = extent(leaf)
    low, size = span.start, len(span)
    if process not in _mappings_at_start:
        _mappings_at_start[process] = _unchanged_mappings()
    for addresses, filename, position, mode in _mappings_at_start[process]:
        if low in addresses and low + size - 1 in addresses and all(leaf.shape):
            in_file = (filename, mode, position + low - addresses.start, size)
            return _InFile([in_file, leaf.dtype, tuple(leaf.shape), strides, first - low])
    return leaf


def _unchanged_mappings() -> list[_Mapping]:
    """Those that show what their file holds."""
    found = _MAPPING.findall(Path("/proc/self/smaps").read_text(errors="surrogateescape"))
    modes = {"ws": "r+", "wp": "c"}
    return [
        _Mapping(range(int(start, 16), int(stop, 16)), name, int(at, 16), modes.get(w + s, "r"))
        for start, stop, w, s, at, name in found
        if Path(name).is_file()  # pinned memory may be the mapping of a device
    ]


_open_files: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


def _whole_file(filename: str, mode: Any) -> Any:
    """One map serves all arrays in a file, since each map keeps a descriptor open."""
    if (memory := _open_files.get((filename, mode))) is None:
        memory = _open_files[filename, mode] = np.memmap(filename, np.uint8, mode)
    return memory


def _open(
    in_file: tuple[Any, ...], dtype: Any, shape: tuple[int, ...], strides: list[int], offset: int
) -> object:
    filename, mode, position, size = in_file
    if isinstance(dtype, np.dtype):
        memory = _whole_file(filename, mode)[position : position + size]
        return np.ndarray(shape, dtype, memory, offset, strides)
    # Torch has no read-only tensors.
    memory = _whole_file(filename, "r+" if mode == "r+" else "c")[position : position + size]
    steps = [stride // dtype.itemsize for stride in strides]
    return torch.from_numpy(memory).view(dtype).as_strided(shape, steps)
