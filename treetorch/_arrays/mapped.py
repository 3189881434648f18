"""Handing a memory-mapped array to a new process as its place in the file, not as its bytes."""

import os
import re
import weakref
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .interop import extent, is_ordinary

# Linux marks a file that no longer has its name, and counts the pages that were written privately.
_MAPPING = re.compile(
    r"^(\w+)-(\w+) .(.).(.) (\w+) \S+ \d+ +(/.*)(?<! \(deleted\))\n"
    r"(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB",
    re.MULTILINE,
)
_FILE = re.compile(r" (/.*)")
_MODES = {"ws": "r+", "wp": "c"}  # by whether it is writable, and shared or private


class _Mapping(NamedTuple):
    addresses: range
    filename: str
    position: int
    mode: str
    inode: int


class _InFile(tuple[Any, ...]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _open, tuple(self)


_mappings_at_start: weakref.WeakKeyDictionary[object, list[_Mapping]] = weakref.WeakKeyDictionary()
# While a process lives, the arrays that it was sent stay mapped, so no new file gets their inode.
_sent: weakref.WeakKeyDictionary[object, list[object]] = weakref.WeakKeyDictionary()


def for_pickling(leaf: Any) -> object:
    """What to pickle for a leaf: its place in a mapped file, or else the leaf itself.

    A place goes only to a process that is being started. A stored pickle must hold the data.
    """
    process = get_spawning_popen()
    if process is None:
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
    for addresses, filename, position, mode, inode in _mappings_at_start[process]:
        if low in addresses and low + size - 1 in addresses and all(leaf.shape):
            _sent.setdefault(process, []).append(leaf)
            in_file = (filename, inode, mode, position + low - addresses.start, size)
            return _InFile([in_file, leaf.dtype, tuple(leaf.shape), strides, first - low])
    return leaf


def _unchanged_mappings() -> list[_Mapping]:
    """The mappings of this process that still show what their file holds."""
    try:
        # The files are looked at first, so one that is replaced meanwhile is marked in the table.
        names = set(_FILE.findall(Path("/proc/self/maps").read_text(errors="surrogateescape")))
        # Pinned memory may be the mapping of a device.
        inodes = {name: os.stat(name).st_ino for name in names if os.path.isfile(name)}
        found = _MAPPING.findall(Path("/proc/self/smaps").read_text(errors="surrogateescape"))
    except OSError:  # only Linux has these tables, and a sandbox may hide them
        return []
    mappings = []
    for start, stop, writes, shares, position, name in found:
        # Torch sends its own shared memory by itself, and removes the file with its last user.
        if name in inodes and not name.startswith("/dev/shm/torch_"):
            addresses, mode = range(int(start, 16), int(stop, 16)), _MODES.get(writes + shares, "r")
            mappings.append(_Mapping(addresses, name, int(position, 16), mode, inodes[name]))
    return mappings


def check_unreplaced(filename: str, found: int, inode: int) -> None:
    """Raise if a new process has found another file under the name that its parent had."""
    if found != inode:
        raise RuntimeError(
            f"{filename!r} was replaced while this process started, so it would give other data "
            "than its parent has. Write new data under a new name, or open the file again."
        )


_open_files: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


def _whole_file(filename: str, inode: int, mode: Any) -> Any:
    """A map of the whole file. All its arrays share it, since each map keeps a descriptor open."""
    if (memory := _open_files.get((filename, inode, mode))) is None:
        with open(filename, "r+b" if mode == "r+" else "rb") as file:
            check_unreplaced(filename, os.fstat(file.fileno()).st_ino, inode)
            memory = _open_files[filename, inode, mode] = np.memmap(file, np.uint8, mode)
    return memory


def _open(
    in_file: tuple[Any, ...], dtype: Any, shape: tuple[int, ...], strides: list[int], offset: int
) -> object:
    filename, inode, mode, position, size = in_file
    if isinstance(dtype, np.dtype):
        memory = _whole_file(filename, inode, mode)[position : position + size]
        return np.ndarray(shape, dtype, memory, offset, strides)
    # Torch has no read-only tensors.
    memory = _whole_file(filename, inode, "r+" if mode == "r+" else "c")[position : position + size]
    steps = [stride // dtype.itemsize for stride in strides]
    return torch.from_numpy(memory).view(dtype).as_strided(shape, steps)
