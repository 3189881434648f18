"""`Lazy`, and how its source is asked for rows."""

import contextlib
import os
import sys
import threading
from collections.abc import Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any, NamedTuple, final

import numpy as np
import torch

from .._tree.classes import ARRAY_TYPES, LAZY_ADVICE, NumPyArray, package_of
from .._tree.errors import BadArgument, Fault, brief, verb
from .copying import own_entries
from .indexing import gather
from .interop import numpy_copy
from .mapped import check_unreplaced
from .subclasses import rows_in_class_of

_LONG_RUN = 4  # from this mean length on, HDF5 reads each run faster than a vector of them all

# There is one for all sources, since two may share an open file, and seek in it.
_one_at_a_time = threading.RLock()


def _unlock_after_fork() -> None:
    """The thread that held the lock does not exist in the new process."""
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unlock_after_fork)


@final
class Lazy:
    """An array that is read batch by batch, such as one in an HDF5 file or a zarr store.

    It is a leaf for the loaders, `TreeDataset`, `index`, `num_rows` and every view, and may be the
    values of a `Ragged`. A batch has the arrays that `source` gives, in memory of its own.

    Args:
        source: Has a `len()` or a `shape`, and gives a NumPy array or a tensor for `source[rows]`,
            where `rows` is a NumPy vector of increasing, distinct positions.
        thread_safe: Let several of a loader's `threads` read it at once. By default they take
            turns, since a source may seek in a file or reuse a buffer.

    Examples:
        >>> class Squares:
        ...     def __len__(self):
        ...         return 10**9
        ...
        ...     def __getitem__(self, rows):
        ...         return rows**2
        >>> tt.index({"x": tt.data.Lazy(Squares())}, [7, 2, 7])
        {'x': array([49,  4, 49])}
    """

    @verb
    def __init__(self, source: Any, *, thread_safe: bool = False) -> None:
        if hasattr(source, "shape"):  # HDF5's null dataset has None for one
            has_rows = source.shape is not None and len(source.shape) > 0
        else:
            has_rows = hasattr(source, "__len__")
        is_container = isinstance(source, Mapping | list | tuple | str)
        if is_container or not (has_rows and hasattr(source, "__getitem__")):
            raise BadArgument(
                TypeError,
                f"expected one array with rows, such as an h5py dataset, got {brief(source)}. "
                "For several, make a tree with a Lazy of each.",
            )
        self.__setstate__({"source": source, "thread_safe": bool(thread_safe)})

    def __len__(self) -> int:
        source = self._source
        return len(source) if hasattr(source, "__len__") else int(source.shape[0])  # zarr has none

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumPyArray:
        """All rows. To have this method also makes it an array to every search of a tree."""
        rows = self._read(np.arange(len(self)))
        return np.asarray(numpy_copy(rows) if isinstance(rows, torch.Tensor) else rows, dtype)

    def __repr__(self) -> str:
        return f"<Lazy {type(self._source).__name__}>"

    def __getstate__(self) -> dict[str, Any]:
        source = self._source
        if get_spawning_popen() and self._is_hdf5 and source.file.driver in ("sec2", "windows"):
            # h5py refuses to be pickled, so a process that is being started opens the file again.
            source = _Reopened(source)
        return {"source": source, "thread_safe": self._thread_safe}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._source, self._thread_safe = state["source"], state["thread_safe"]
        self._blank: Any = None
        self._is_hdf5 = _is_hdf5(source := self._source)
        # The rows in a chunk of it. In a vector, HDF5 finds its chunks quickly enough by itself.
        self._chunk_rows = (
            source.chunks[0] if self._is_hdf5 and source.chunks and source.ndim > 1 else 0
        )

    def _read(self, positions: NumPyArray) -> Any:
        """A copy of those rows, which may repeat and come in any order."""
        if not len(positions):
            self._blank = self._without_rows() if self._blank is None else self._blank
            return _copy_of(self._blank, positions)
        rows = _by_slices(self._source, positions, self._chunk_rows) if self._is_hdf5 else None
        if rows is None or len(rows) != len(positions):  # a slice past the end raises no error
            rows = self._copy(*np.unique(positions, return_inverse=True))
        return rows

    def _copy(self, distinct: NumPyArray, order: NumPyArray) -> Any:
        source, count, chunk = self._source, len(distinct), self._chunk_rows
        with contextlib.nullcontext() if self._thread_safe else _one_at_a_time:
            try:
                rows = _by_chunks(source, distinct, chunk) if chunk else source[distinct]
            except (IndexError, StopIteration) as error:  # either would end a loop without a word
                raise RuntimeError(f"the source raised {error!r}") from error
            if not (isinstance(rows, ARRAY_TYPES) and rows.shape[:1] == (count,)):
                raise Fault(
                    "the source of a Lazy did not give its rows",
                    f"{brief(rows)} for {count} positions. It must give one array, with a row for "
                    "each position.",
                )
            return _copy_of(rows, order)

    def _without_rows(self) -> Any:
        """An array that shows the dtype and the shape of the rows."""
        nothing = np.empty(0, np.int64)
        if not len(self):
            return self._copy(nothing, nothing)
        # A source that stacks its rows fails to give none. Nor need it have a shape or a dtype.
        with contextlib.suppress(Exception):
            blank = self._copy(nothing, nothing)
            # Any list without entries makes a vector of floats, whatever it would have held.
            source = self._source
            if blank.ndim > 1 or (len(source.shape), source.dtype) == (1, blank.dtype):
                return blank
        return self._copy(np.zeros(1, np.int64), nothing)


def not_in_memory() -> Fault:
    """The error of a verb that would have to read all of a `Lazy`, or to change it."""
    return Fault("a Lazy", f"it is only read batch by batch. {LAZY_ADVICE}")


def _copy_of(rows: Any, order: NumPyArray) -> Any:
    return rows_in_class_of(rows, own_entries(gather(rows, torch.from_numpy(order))))


class _Reopened(NamedTuple):
    """Stands for a dataset of h5py in a pickle, and opens its file again when it is unpickled."""

    dataset: Any

    def __reduce__(self) -> tuple[Any, ...]:
        file = self.dataset.file
        return _open_hdf5, (type(file), file.filename, _inode_of(file), self.dataset.name)


def _inode_of(file: Any) -> int:
    return os.fstat(file.id.get_vfd_handle()).st_ino


def _open_hdf5(open_file: Any, filename: str, inode: int, name: str) -> Any:
    file = open_file(filename, "r")
    check_unreplaced(filename, _inode_of(file), inode)
    return file[name]


def _is_hdf5(source: object) -> bool:
    return type(source).__name__ == "Dataset" and package_of(type(source)) == "h5py"


def _by_slices(dataset: Any, rows: NumPyArray, chunk_rows: int) -> Any:
    """Those rows of an HDF5 dataset, unless its runs are so short that a vector is faster."""
    ends = np.flatnonzero(rows[1:] - rows[:-1] != 1)
    if chunk_rows != 1 and _LONG_RUN * (len(ends) + 1) > len(rows):
        return None
    firsts, lasts = [rows[0], *rows[ends + 1].tolist()], [*rows[ends].tolist(), rows[-1]]
    return _joined([dataset[a : b + 1] for a, b in zip(firsts, lasts, strict=True)])


def _by_chunks(dataset: Any, rows: NumPyArray, chunk_rows: int) -> Any:
    """`dataset[rows]`, for which HDF5 would visit every chunk between the first and the last."""
    chunks = rows // chunk_rows
    pieces = np.split(rows, np.flatnonzero(chunks[1:] != chunks[:-1]) + 1)
    return _joined([dataset[x if len(x) != 1 else slice(x[0], x[0] + 1)] for x in pieces])


def _joined(pieces: list[NumPyArray]) -> NumPyArray:
    return np.concatenate(pieces, dtype=pieces[0].dtype)  # which keeps the order of the bytes
