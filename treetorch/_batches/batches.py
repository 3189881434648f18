"""`iter_batches`."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, overload

import torch
from torch import Tensor

from .._arguments import check_generator, integer, usable_device
from .._orders.local import Local
from .._orders.order import Given, Order, Sequential, Shuffled, drawn_seed
from .._orders.shares import Batching, share_of
from .._orders.torch_shuffle import permutation
from .._padding.option import PadOption
from .._rows.rows import Rows, TreeOrView, View, rows_of_data
from .._rows.selection import as_index_tensor, chosen_rows
from .._tree.classes import Array
from .._tree.errors import BadArgument, Fault, named_lazily, verb
from .._tree.structure import each_leaf
from .feed import Feed

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

_LAYOUTS_WITH_ROWS = (torch.strided, torch.sparse_coo, torch.jagged)


class Batches(itertools.chain[T], Generic[T]):
    """What `iter_batches` returns: an iterator over one epoch, whose `len()` is that of the whole.

    Examples:
        >>> batches: tt.Batches[torch.Tensor] = tt.iter_batches(torch.arange(5), 2)
        >>> next(batches), len(batches)
        (tensor([0, 1]), 3)
    """

    _total: int

    def __len__(self) -> int:
        return self._total


class _Options(TypedDict, total=False):
    """The options that do not change the class of the batches, for a type checker."""

    shuffle: bool
    generator: torch.Generator | None
    drop_last: bool
    dim: int
    copy: bool
    device: torch.device | str | int | None
    pad: PadOption
    indices: Array | Sequence[int] | None
    threads: int


@overload
def iter_batches(
    data: TreeOrView[T], /, batch_size: int, **options: "Unpack[_Options]"
) -> Batches[T]: ...
@overload
def iter_batches(
    data: object,
    /,
    batch_size: int,
    *,
    transform: Callable[..., T] | None,
    **options: "Unpack[_Options]",
) -> Batches[T]: ...
@verb
def iter_batches(
    data: object,
    /,
    batch_size: int,
    *,
    shuffle: bool = False,
    generator: torch.Generator | None = None,
    drop_last: bool = False,
    dim: int = 0,
    copy: bool = True,
    device: torch.device | str | int | None = None,
    pad: PadOption = None,
    indices: Array | Sequence[int] | None = None,
    transform: Callable[..., Any] | None = None,
    threads: int = 0,
) -> Batches[Any]:
    """One epoch over the rows of `data`, as an iterator with `len()`.

    Each batch has the structure and classes of `data`. It is read into memory of its own, and
    without `threads` only when it is asked for.

    Args:
        data: A tree whose arrays and columns have the same number of rows, or a view of `tt.data`.
        batch_size: Rows in a batch.
        shuffle: Take the rows in the order of `torch.randperm(n, generator=generator)`. A
            `Subset`, `Windows` or `Packs` gets an order that is computed as it is needed, and
            `Parquet` a local one.
        generator: The source of that order, and of the numbers that `transform` draws. A CPU
            generator works with data on any device.
        drop_last: Leave out a last batch that is not full.
        dim: The dimension that holds the rows.
        copy: False gives views of `data`, which cannot be shuffled.
        device: Deliver the tensors there. On CUDA they are copied on a side stream.
        pad: A fill value or a `Pad`, or a mapping from field name or path to one. Each batch has a
            dense tensor for the `Ragged`s and the columns of sequences that it covers.
        indices: The positions of the rows to take, in their order, or a mask.
        transform: A function from each batch to any tree, which runs after `pad` and before
            `device`. If it has a parameter `generator`, it gets a new CPU generator for each batch.
        threads: Read and transform two batches ahead on each of that many threads. The batches and
            their order stay the same, and an error comes at its batch's turn.

    Examples:
        >>> data = {"x": torch.arange(5), "name": list("abcde")}
        >>> for batch in tt.iter_batches(data, 3):
        ...     print(batch)
        {'x': tensor([0, 1, 2]), 'name': ['a', 'b', 'c']}
        {'x': tensor([3, 4]), 'name': ['d', 'e']}
    """
    batch_size = integer("batch_size", batch_size, 1)
    check_generator(generator)
    feed = Feed(transform, threads)
    if generator is not None and not (shuffle or feed.is_random):
        raise BadArgument(
            ValueError,
            "a generator has no effect without shuffle=True, or a transform that takes one.",
        )
    if shuffle and indices is not None:
        raise BadArgument(ValueError, "indices give the order, so shuffle them instead.")
    if not copy and (shuffle or indices is not None or isinstance(data, View)):
        raise BadArgument(
            ValueError,
            "shuffled rows, indices, and the rows of Shards or another view are copies. Leave "
            "copy=True.",
        )
    source = nonempty_rows(data, integer("dim", dim))
    rows, device = source.padded(pad), usable_device(device)
    if source.blocks is not None and indices is None:
        order: Order = Local.of(source.blocks, bool(shuffle))
    elif shuffle and source.is_rearranged:
        order = Shuffled(rows.count)
    elif shuffle:
        order = Given(rows.count, permutation(rows.count, generator))
    elif indices is not None:
        order = Given(rows.count, as_index_tensor(chosen_rows("indices", indices, rows.count)))
        if source.blocks is not None:
            source.blocks.at(order.positions).refuse_if_scattered()
    else:
        order = Sequential(rows.count)
    seed = drawn_seed(generator) if order.is_random or feed.is_random else 0
    share = share_of(order, Batching(batch_size, bool(drop_last)), seed=seed)
    steps = feed.batches(source, rows, share, device, copy)
    batches: Any = Batches(named_lazily("iter_batches", steps))
    batches._total = share.steps
    return batches  # type: ignore[no-any-return]


def nonempty_rows(data: object, dim: int = 0) -> Rows:
    rows = rows_of_data(data, dim)
    if not rows.count:
        name = type(data).__name__
        cause = f"the {name} has none" if rows.is_rearranged else "the arrays are empty"
        raise Fault("no rows", f"{cause}, so there is nothing to batch.")
    each_leaf(rows.structure, _refuse_compressed, rows.values)
    return rows


def _refuse_compressed(leaf: object) -> None:
    if isinstance(leaf, Tensor) and leaf.layout not in _LAYOUTS_WITH_ROWS:
        raise Fault(
            f"a tensor with the layout {leaf.layout}",
            "torch cannot take rows of it. Convert it with to_sparse() or to_dense().",
        )
