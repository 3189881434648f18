"""Compiled copying of rows. A kernel takes only plain arrays on the CPU, and declines all else.

The plain torch form of the operation then does the work, or raises the error.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._tree.builds import compiled_module
from ..._tree.classes import NumPyArray
from ..._tree.errors import ARRAY_ERRORS, located
from ..._tree.structure import Group, Structure, leaf_paths
from ..._tree.torch_private import find_dispatch_keys

# A result for each leaf, and the places of the leaves that were declined.
Attempt: TypeAlias = tuple[list[Any], Sequence[int]]
# Gives a contiguous tensor of that shape and dtype, or None to leave it to the kernel.
Allocate = Callable[[tuple[int, ...], torch.dtype], Tensor | None]
# The bytes of the fill, the multiple, the width or else -1, and whether it goes on the left.
SegmentPadding = tuple[bytes, int, int, bool]


class ShardTable:
    """A leaf in shards, of which part `i` holds the rows from `bounds[i]` up to `bounds[i + 1]`.

    A part is one array, or values and offsets. `model` has no rows, and is like the parts joined.
    The kernel notes once where the parts lie, so it takes them only if they `are_private`: views
    that nobody else can reshape or point elsewhere.
    """

    def __init__(self, model: Any, parts: list[Any], bounds: NumPyArray, are_private: bool) -> None:
        self.model, self.bounds, self.count = model, bounds, int(bounds[-1])
        self.arrays = [array for part in parts for array in part]
        self.located: object = None if are_private else False


class Sequences(Protocol):
    """Arrays or lists of numbers that differ at most in their first dimension."""

    lengths: list[int]
    dtype: torch.dtype
    ndim: int

    def padded(self, width: int, fill: float, on_left: bool) -> Tensor | None: ...


def shortcuts() -> tuple[object, object]:
    """The quick ways to read a tensor. Where one is None, the kernels ask its attributes."""
    return find_dispatch_keys(), getattr(Tensor, "__dlpack_c_exchange_api__", None)


_compiled: Any = compiled_module(f"{__package__}.compiled")
if _compiled is not None:
    _compiled.use_shortcuts(*shortcuts())


def declined(leaves: Sequence[object]) -> Attempt:
    return [None] * len(leaves), range(len(leaves))


def gather(leaves: list[Any], idx: object, total: int = -1) -> Attempt:
    """`leaf[idx]` of each leaf that has `total` rows, which are by default the first array's.

    An integer or a slice gives views.
    """
    is_off = is_dynamo_compiling() or _compiled is None
    return declined(leaves) if is_off else _compiled.gather(leaves, idx, total)


def gather_batches(leaves: list[Any], *arguments: object) -> Iterator[Any] | None:
    """An iterator over the trees of many `gather`s, as `Batches` in `gather.pxi` describes it."""
    is_off = is_dynamo_compiling() or _compiled is None
    return None if is_off else _compiled.Batches(leaves, *arguments)


def gather_segments(
    source: object,
    idx: object,
    padding: SegmentPadding | None,
    cuts: NumPyArray | None = None,
    counts: NumPyArray | None = None,
) -> Any:
    """The values and offsets of those rows, or with `padding` one tensor. None if it declines.

    `source` is a pair of values and offsets, or a `ShardTable` of such pairs. For `cuts`, see
    `Segments.spans`. With `counts`, each padded row is a pack of that many of them.
    """
    is_off = is_dynamo_compiling() or _compiled is None
    return None if is_off else _compiled.gather_segments(source, idx, padding, cuts, counts)


def join(groups: Sequence[Group | None], stacks: bool) -> Attempt:
    """Each group of tensors, or of NumPy arrays, stacked or concatenated along dimension 0."""
    is_off = is_dynamo_compiling() or _compiled is None
    return declined(groups) if is_off else _compiled.join(groups, stacks, False, None)


def collate(groups: Sequence[Group | None], allocate: Allocate | None = None) -> Attempt:
    """Each group of arrays or of numbers, stacked as a tensor."""
    is_off = is_dynamo_compiling() or _compiled is None
    return declined(groups) if is_off else _compiled.join(groups, True, True, allocate)


def measure(sequences: Group) -> Sequences | None:
    """The first step of padding."""
    return None if is_dynamo_compiling() or _compiled is None else _compiled.measure(sequences)


def write(pairs: list[Group], idx: object) -> bool:
    """`target[idx] = value` for each `[target, value]`. It writes all of them, or none."""
    return not (is_dynamo_compiling() or _compiled is None) and _compiled.write(pairs, idx)


def shuffle(places: NumPyArray, bounds: NumPyArray, keys: NumPyArray) -> NumPyArray | None:
    """Where the computed shuffle takes each place. All three are vectors of int64."""
    is_off = is_dynamo_compiling() or _compiled is None
    return None if is_off else _compiled.shuffle(places, bounds, keys)


def runs_of(places: NumPyArray, starts: NumPyArray) -> NumPyArray:
    """For each place, the last of the rising `starts` that is not beyond it. The first is 0."""
    runs = None if is_dynamo_compiling() or _compiled is None else _compiled.runs_of(places, starts)
    return starts.searchsorted(places, "right") - 1 if runs is None else runs


def number_pieces(
    cuts: NumPyArray, counts: NumPyArray, length: int
) -> tuple[Tensor, Tensor] | None:
    """The positions and the segments of packs that have those `counts` of pieces."""
    is_off = is_dynamo_compiling() or _compiled is None
    return None if is_off else _compiled.number_pieces(cuts, counts, length)


def interleave(columns: list[NumPyArray], matrix: NumPyArray) -> bool:
    """Write vectors of its dtype into a new matrix, as its columns."""
    is_off = is_dynamo_compiling() or _compiled is None
    return not is_off and _compiled.interleave(columns, matrix)


def advise(starts: NumPyArray, sizes: NumPyArray) -> bool:
    """Tell the system that the pages at those addresses will be read, all without the GIL."""
    return not (is_dynamo_compiling() or _compiled is None) and _compiled.advise(starts, sizes)


def finish(
    structure: Structure, attempt: Attempt, plain: Callable[..., object], *arguments: Sequence[Any]
) -> list[Any]:
    """`each_leaf`, for the leaves that a kernel declined."""
    results, places = attempt
    place = 0
    try:
        for place in places:
            results[place] = plain(*[argument[place] for argument in arguments])
    except ARRAY_ERRORS as error:
        raise located(error, leaf_paths(structure)[place])  # noqa: B904 (it sets the cause)
    return results
